"""The checked code, as something that can be run again: a cell, a script, or the block of a `with check()`."""

from __future__ import annotations

import contextlib
import functools
import linecache
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CellType, FrameType, FunctionType
from typing import Any

from .._render.messages import unverified
from .._source.checked_code import Reads, statements_under_check, taken_from_outside
from .._source.dataflow import positional_parameters
from .._source.documents import Document
from .._source.texts import document_with
from .._source.tree import Function, Statement, covers, functions_around
from .obstacles import Obstacle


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

    @functools.cached_property
    def _document(self) -> Document:
        if self.block_line is None:  # a cell has no file yet
            return Document("", "", self.source)
        return document_with(self.source, self.find_file() or "")

    def reads(self) -> Reads:
        """What the checked code takes from outside itself, and so what a trial needs a copy of."""
        reads = taken_from_outside(checked_statements(self._document, self.block_line))
        if "super" in reads.variables and (functions := self._functions_around()):
            reads.variables.update(["__class__", *positional_parameters(functions[-1])[:1]])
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
        return functions_around(self._document.tree, self.block_line) if self.block_line else []


def values_in(cells: dict[str, CellType]) -> dict[str, Any]:
    """The values of the cells that are not empty."""
    values = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def checked_statements(document: Document, block_line: int | None) -> list[Statement]:
    """The statements that run under the check, without the one that starts it."""
    if not document.is_valid_python:
        raise Obstacle(unverified.UNREADABLE_SOURCE)
    statements = statements_under_check(document.tree, block_line)
    if statements is None:
        raise Obstacle(unverified.NO_BLOCK)
    return statements
