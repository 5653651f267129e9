"""The checked code, as something that can be run again: a cell, a script, or the block of a `with check()`."""

from __future__ import annotations

import ast
import contextlib
import linecache
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CellType, FrameType, FunctionType
from typing import Any

from .obstacles import Obstacle

Function = ast.FunctionDef | ast.AsyncFunctionDef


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
    captured: tuple[str, ...] = ()  # those of its variables that it shares with closures

    @classmethod
    def of_block(cls, frame: FrameType) -> Program:
        filename = frame.f_code.co_filename
        variables = None if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        source = "".join(linecache.getlines(filename))
        captured = frame.f_code.co_cellvars + frame.f_code.co_freevars
        return cls(frame.f_globals, source, lambda: filename, frame.f_lineno, variables, captured)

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
        if "super" in reads.variables and (functions := self._functions_around()):
            reads.variables.update(["__class__", *first_parameter(functions[-1])])
        return reads

    def cells_shared_with(self, closures: Iterable[FunctionType]) -> dict[str, CellType]:
        """The cells of the block's variables. A frame does not show its cells, so they go by name and value."""
        functions = self._functions_around() if self.captured else []
        variables, cells = self.local_variables or {}, {}
        for closure in closures if functions else ():
            code = closure.__code__
            if code.co_filename != self.find_file() or not covers(functions[0], code.co_firstlineno):
                continue
            for name, cell in zip(code.co_freevars, closure.__closure__ or (), strict=True):
                if name in self.captured and values_in({name: cell}).get(name) is variables.get(name):
                    cells[name] = cell
        return cells

    def _functions_around(self) -> list[Function]:
        return functions_around(ast.parse(self.source), self.block_line) if self.block_line else []


def values_in(cells: dict[str, CellType]) -> dict[str, Any]:
    """Of the cells that are not empty."""
    values = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def functions_around(tree: ast.Module, line: int) -> list[Function]:
    """Outermost first."""
    return [node for node in ast.walk(tree) if isinstance(node, Function) and covers(node, line)]


def first_parameter(function: Function) -> list[str]:
    """The one that `super()` takes as the instance; empty if there is none."""
    return [parameter.arg for parameter in function.args.posonlyargs + function.args.args][:1]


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
    return any(not covers(each, not_around or 0) for each in functions_around(tree, line))


def covers(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)
