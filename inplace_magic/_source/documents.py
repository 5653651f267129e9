"""The text of a cell or a file, with its tree."""

from __future__ import annotations

import ast
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import executing

from .._compat.ipython_private import cell_label
from .._util.ownership import installed_path

Extent = tuple[int, int, int, int]  # line, column, end line, end column; the columns count characters

_SHARED_NODES = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)  # one object for all trees
_BLOCKS = ("body", "orelse", "finalbody")


@dataclass(eq=False)
class Document:
    """A text and its one tree. All stages share the tree, so they can compare nodes by identity."""

    where: str  # what a report calls it
    filename: str
    text: str  # as Python ran it
    typed: str | None = None  # a cell as the user typed it, magics and all
    find_cells: Callable[[], Iterable[Document]] = tuple  # for a cell, all the cells, the latest first

    def place_in_notebook(self, typed: str, find_cells: Callable[[], Iterable[Document]]) -> None:
        """Make it a cell among others. Only fixes need that, and more cells may have run since they last did."""
        self.typed = self.typed or typed  # an earlier report's edits are to that text
        self.find_cells = find_cells
        vars(self).pop("imports", None)

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def parsed(self) -> executing.Source:
        """The parse is that of `executing`, so that the nodes which it finds are nodes of `tree`."""
        parsed = executing.Source(self.filename, self.text.splitlines(keepends=True))
        for node in ast.walk(parsed.tree) if parsed.tree else ():
            if not isinstance(node, _SHARED_NODES):
                self._link(node)
        return parsed

    def _link(self, node: Any) -> None:
        """Let a node find its document, and its statements their block. `executing` has linked the parents."""
        node.document = self
        for name in _BLOCKS:
            block = getattr(node, name, None)
            if isinstance(block, list):
                for position, statement in enumerate(block):
                    statement.block = block
                    statement.position = position

    @property
    def is_valid_python(self) -> bool:
        return self.parsed.tree is not None

    @functools.cached_property
    def tree(self) -> ast.Module:
        """The tree, which is empty if the text is not valid Python."""
        return self.parsed.tree or ast.Module([], [])

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """For each imported name, the dotted name of what it stands for. A cell has those of all the cells."""
        imports: dict[str, str] = {}
        for document in reversed([self, *self.find_cells()]):
            imports.update(document._own_imports)
        return imports

    @functools.cached_property
    def _own_imports(self) -> dict[str, str]:
        return dict(entry for node in ast.walk(self.tree) for entry in _imported_by(node))

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def start_of_line(self, line: int) -> int:
        return self._line_starts[line - 1]

    def extent(self, node: Any) -> Extent:
        """Where a node starts and ends, as lines and columns."""
        column = self._column(node.lineno, node.col_offset)
        end_column = self._column(node.end_lineno, node.end_col_offset)
        return node.lineno, column, node.end_lineno, end_column

    def _column(self, line: int, byte: int) -> int:
        """A position in characters, where `ast` counts bytes."""
        return len(self.lines[line - 1].encode()[:byte].decode(errors="ignore"))

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Where a node starts and ends, as positions in the text."""
        line, column, end_line, end_column = self.extent(node)
        return self.start_of_line(line) + column, self.start_of_line(end_line) + end_column

    def statements_at(self, line: int) -> list[ast.stmt]:
        """The statements that have code of their own on a line, in order."""
        statements: Any = self.parsed.statements_at_line(line)
        return sorted(statements, key=self.extent)

    def nodes_at(self, line: int, extent: Extent | None) -> list[ast.AST]:
        """The innermost node with exactly this extent; without an extent, the simple statements on the line."""
        if extent is None:
            return [statement for statement in self.statements_at(line) if not hasattr(statement, "body")]
        nodes = self._nodes_by_line.get(extent[0], [])
        return [node for node in nodes if self.extent(node) == extent][-1:]

    @functools.cached_property
    def _nodes_by_line(self) -> dict[int, list[ast.AST]]:
        """The expressions and statements that start on each line, outermost first."""
        by_line: dict[int, list[ast.AST]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.expr, ast.stmt)):
                by_line.setdefault(node.lineno, []).append(node)
        return by_line


def where_is(filename: str) -> str:
    """What a report calls a file: a cell's label, or a short path."""
    return cell_label(filename) or installed_path(filename) or filename.removeprefix(os.getcwd() + os.sep)


def _imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
