"""Which statements of a document run under a check, and what they take from outside themselves."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from .dataflow import names_assigned, names_read, targets_of


@dataclass
class Reads:
    """The names that some code takes from outside itself."""

    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)


def statements_under_check(tree: ast.Module, block_line: int | None) -> list[ast.stmt] | None:
    """The statements of a cell or of a `with check()` block, without the one that starts the check.

    None if no `with` is at that line.
    """
    if block_line is None:
        return [each for each in tree.body if _magic_called_by(getattr(each, "value", None)) != "autograd_check"]
    block = _with_at(tree, block_line)
    if block is None:
        return None
    checks = (number for number, item in enumerate(block.items) if "verify" in ast.unparse(item.context_expr))
    inner_items = block.items[next(checks, 0) + 1 :]
    return [ast.copy_location(ast.With(inner_items, block.body), block)] if inner_items else block.body


def _with_at(tree: ast.Module, line: int) -> ast.With | None:
    """The `with` statement whose header holds a line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and node.lineno <= line < max(node.body[0].lineno, node.lineno + 1):
            return node
    return None


def taken_from_outside(statements: list[ast.stmt]) -> Reads:
    """What the statements need. A variable is left out only if they are certain to assign it before they read it."""
    reads = Reads()
    renewed: set[str] = set()
    for statement in statements:
        needed = names_read(statement)
        for node in ast.walk(statement):
            match node:
                case ast.Name(name, ast.Del()):
                    needed.add(name)
                case ast.Call() if _magic_called_by(node):  # its argument may be code, as for `%time`
                    needed.update(re.findall(r"\w+", ast.unparse(node)))
                case ast.Attribute():
                    reads.attributes.add(node.attr)
                case ast.Import():
                    reads.modules.update(alias.name for alias in node.names)
                case ast.ImportFrom():
                    reads.modules.add(node.module or "")
                    reads.attributes.update(alias.name for alias in node.names)
        reads.variables |= needed - renewed
        if isinstance(statement, ast.Assign):
            renewed |= names_assigned(*targets_of(statement))
    return reads


def _magic_called_by(node: ast.AST | None) -> str | None:
    """The name of the magic, for a call that IPython has made of a `%` line."""
    match node:
        case ast.Call(ast.Attribute(attr="run_line_magic" | "run_cell_magic"), [ast.Constant(str(name)), *_]):
            return name
    return None
