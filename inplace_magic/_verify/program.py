"""The checked code, as something that can be run again: a cell, a script, or the block of a `with check()`."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from .obstacles import Obstacle

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass
class Reads:
    """The names that some code takes from outside itself."""

    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Program:
    """Where the checked code is, and the variables that it runs with."""

    namespace: dict[str, Any]
    source: str
    find_file: Callable[[], str | None]  # a cell gets its file name only once it runs
    block_line: int | None = None  # of the `with check()` statement, where only its block is checked
    local_variables: dict[str, Any] | None = None  # of the function around that block

    @classmethod
    def of_block(cls, frame: FrameType) -> Program:
        filename = frame.f_code.co_filename
        variables = None if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        return cls(frame.f_globals, "".join(linecache.getlines(filename)), lambda: filename, frame.f_lineno, variables)

    def reads(self) -> Reads:
        """A variable that the code assigns before it reads it is left out, since its old value does not matter."""
        reads, assigned = Reads(), set[str]()
        for statement in checked_statements(self.source, self.block_line):
            reads.variables |= _variables_read(statement) - assigned
            if isinstance(statement, ast.Assign):
                assigned |= _variables_assigned(statement)
            for node in ast.walk(statement):
                if isinstance(node, ast.Attribute):
                    reads.attributes.add(node.attr)
                elif isinstance(node, ast.Import):
                    reads.modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    reads.modules.add(node.module or "")
                    reads.attributes.update(alias.name for alias in node.names)
        return reads


def _variables_read(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Call) and _magic_called_by(node):  # its argument may be code, as for `%time`
            names.update(re.findall(r"\w+", ast.unparse(node)))
    return names


def _variables_assigned(statement: ast.Assign) -> set[str]:
    parts = [part for target in statement.targets for part in getattr(target, "elts", [target])]
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _magic_called_by(node: ast.AST | None) -> str | None:
    """The name of the magic, for a call that IPython has made of a `%` line."""
    match node:
        case ast.Call(ast.Attribute(attr="run_line_magic" | "run_cell_magic"), [ast.Constant(str(name)), *_]):
            return name
    return None


def checked_statements(source: str, block_line: int | None) -> list[ast.stmt]:
    """The statements that run under the check, without the one that starts it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        raise Obstacle("the source of the checked code could not be read") from None
    if block_line is None:
        return [each for each in tree.body if _magic_called_by(getattr(each, "value", None)) != "autograd_check"]
    block = _block_at(tree, block_line)
    checks = [number for number, item in enumerate(block.items) if "verify" in ast.unparse(item.context_expr)]
    inner_items = block.items[checks[0] + 1 if checks else 1 :]
    return [ast.copy_location(ast.With(inner_items, block.body), block)] if inner_items else block.body


def _block_at(tree: ast.Module, line: int) -> ast.With:
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and node.lineno <= line < max(node.body[0].lineno, node.lineno + 1):
            return node
    raise Obstacle("the `with check()` block was not found in the source")


def is_in_function(tree: ast.Module, line: int, not_around: int | None = None) -> bool:
    """Whether the line is in some function, other than those that hold the line `not_around`."""
    functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    return any(covers(each, line) and not covers(each, not_around or 0) for each in functions)


def covers(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


class _ReturnsEnd(ast.NodeTransformer):
    """A block that is taken out of its function cannot return, so it exits."""

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        statements = [ast.Expr(node.value or ast.Constant(None)), ast.Raise(ast.Name("SystemExit", ast.Load()))]
        return [ast.copy_location(statement, node) for statement in statements]


def compile_checked(source: str, filename: str, block_line: int | None) -> CodeType:
    tree = _ReturnsEnd().visit(ast.Module(checked_statements(source, block_line), []))
    try:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compile(ast.fix_missing_locations(tree), filename, "exec", flags, dont_inherit=True)
    except SyntaxError as error:
        raise Obstacle(f"line {error.lineno} cannot run outside its function ({error.msg})") from None
    return code
