"""Cells and files, parsed."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_SHARED_NODES = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)  # one object for all trees
_BLOCKS = ("body", "orelse", "finalbody")


@dataclass(frozen=True, eq=False)
class Document:
    where: str
    filename: str
    text: str  # as Python ran it
    typed: str | None = None  # a cell as the user typed it, magics and all
    find_cells: Callable[[], Iterable[Document]] = tuple  # for a cell, all the cells, the latest first

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            tree = ast.parse(self.text)
        except (SyntaxError, ValueError):
            tree = ast.Module([], [])
        node: Any
        child: Any
        for node in ast.walk(tree):
            if not isinstance(node, _SHARED_NODES):
                node.document = self
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, _SHARED_NODES):
                    child.outer = node
            for block in (getattr(node, name, None) for name in _BLOCKS):
                for position, child in enumerate(block if isinstance(block, list) else ()):
                    child.block, child.position = block, position
        return tree

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """For each imported name, the dotted name of what it stands for. A cell has those of all the cells."""
        imports: dict[str, str] = {}
        for document in reversed([self, *self.find_cells()]):
            for node in ast.walk(document.tree):
                imports.update(_imported_by(node))
        return imports

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def start_of_line(self, line: int) -> int:
        return self._line_starts[line - 1]

    def span(self, node: Any) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, byte: int) -> int:
        return self.start_of_line(line) + len(self.lines[line - 1].encode()[:byte].decode())

    def nodes_at(self, line: int, extent: tuple[int, int, int, int] | None) -> list[ast.AST]:
        """The innermost node with exactly this extent; without an extent, the simple statements on the line."""
        nodes = self._nodes_by_line.get(line, [])
        if extent is None:
            return [node for node in nodes if isinstance(node, ast.stmt) and not hasattr(node, "body")]
        first_line, column, end_line, end_column = extent
        wanted = (self.start_of_line(first_line) + column, self.start_of_line(end_line) + end_column)
        return [node for node in nodes if self.span(node) == wanted][-1:]

    @functools.cached_property
    def _nodes_by_line(self) -> dict[int, list[ast.AST]]:
        """The expressions and statements that cover each line, outermost first."""
        by_line: dict[int, list[ast.AST]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.expr, ast.stmt)):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    by_line.setdefault(line, []).append(node)
        return by_line


def _imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
