"""Cells and files, parsed."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._compat.ipython_private import cell_files, fixed_cell_files, typed_source
from ..._facts import Site
from ..._util.file_versions import current_version

_SHARED_NODES = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)  # one object for all trees
_BLOCKS = ("body", "orelse", "finalbody")
_Lines = Mapping[tuple[str, int], int]  # where a frame's line is now, by its file name and the line that it gives


class NoEdit(Exception):
    """A rule declines. The text is a clause that says why, which the report may show."""


class NotApplicable(NoEdit):
    """A rule is for another kind of mistake, so its reason would tell the user nothing."""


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

    def node_at(self, site: Site) -> ast.AST:
        key = (site.line, site.code, site.extent)
        if key not in self._nodes_at:
            self._nodes_at[key] = self._find_node(site)
        return self._nodes_at[key]

    @functools.cached_property
    def _nodes_at(self) -> dict[object, ast.AST]:
        return {}

    @functools.cached_property
    def _nodes_by_line(self) -> dict[int, list[ast.AST]]:
        """The expressions and statements that cover each line, outermost first."""
        by_line: dict[int, list[ast.AST]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.expr, ast.stmt)):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    by_line.setdefault(line, []).append(node)
        return by_line

    def _find_node(self, site: Site) -> ast.AST:
        if site.line > len(self.lines) or self.lines[site.line - 1].strip() != site.code:
            raise NoEdit("the file has changed since it ran")
        nodes = self._nodes_by_line.get(site.line, [])
        if site.extent:
            line, column, end_line, end_column = site.extent
            wanted = (self.start_of_line(line) + column, self.start_of_line(end_line) + end_column)
            found = [node for node in nodes if self.span(node) == wanted][-1:]
        else:
            found = [node for node in nodes if isinstance(node, ast.stmt) and not hasattr(node, "body")]
        if len(found) != 1:
            raise NoEdit("it is not certain which part of the line was running")
        return found[0]


def _imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)


@dataclass(frozen=True)
class Workspace:
    """Every document that a fix may read or edit, by `Site.where`."""

    filenames: dict[str, str]
    cells: tuple[str, ...]  # the latest first
    changed: frozenset[str] = frozenset()  # the files whose present text is not what ran
    present_lines: _Lines = field(default_factory=dict)
    edited: Mapping[str, Document] = field(default_factory=dict)
    _loaded: dict[str, Document] = field(default_factory=dict)

    @classmethod
    def of(cls, filenames: Mapping[str, str], changed: frozenset[str], present_lines: _Lines) -> Workspace:
        cells = cell_files()
        return cls({**cells, **filenames, **fixed_cell_files()}, tuple(cells), changed, present_lines)

    def load(self, where: str) -> Document | None:
        """The document as the user has it."""
        if where not in self._loaded and (filename := self.filenames.get(where)):
            text = current_version(filename).text.replace("\r\n", "\n")
            if text and where in self.cells:
                self._loaded[where] = Document(where, filename, text, typed_source(text) or text, self._all_cells)
            elif text:
                self._loaded[where] = Document(where, filename, text)
        return self._loaded.get(where)

    def _all_cells(self) -> Iterator[Document]:
        return filter(None, map(self.load, self.cells))

    def __getitem__(self, where: str) -> Document:
        if where in self.changed:
            raise NoEdit(f"{where} has changed since Python loaded it")
        document = self.edited.get(where) or self.load(where)
        if document is None:
            raise NoEdit(f"the source of {where} is not available")
        return document

    def with_documents(self, documents: list[Document]) -> Workspace:
        return replace(self, edited={**self.edited, **{document.where: document for document in documents}})

    def sharing_globals(self, document: Document) -> Iterator[Document]:
        """The document, and for a cell the other cells, the latest first."""
        yield document
        if document.where in self.cells:
            yield from (self[where] for where in self.cells if where != document.where and self.load(where))

    def chain(self, site: Site | None) -> list[ast.AST]:
        """What the site and its callers were running, innermost first, as far as that is certain."""
        if site is None or site.opaque:
            raise NotApplicable("the line was not observed")
        nodes = [self[site.where].node_at(site)]
        for caller in site.callers:
            try:
                nodes.append(self[caller.where].node_at(caller))
            except NoEdit:
                break
        return nodes
