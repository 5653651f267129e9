"""Cells and files, parsed."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._compat.ipython_private import cell_files, typed_source
from ..._facts import Site

_SHARED_NODES = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)  # one object for all trees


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
        if site.line > len(self.lines) or self.lines[site.line - 1].strip() != site.code:
            raise NoEdit("the file has changed since it ran")
        nodes: list[ast.AST] = [self.tree]
        for node in nodes:  # it grows as we go, outermost first
            nodes += [child for child in ast.iter_child_nodes(node) if _may_cover(child, site.line)]
        nodes = [node for node in nodes if isinstance(node, (ast.expr, ast.stmt))]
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


def _may_cover(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line) <= line <= getattr(node, "end_lineno", line)


@dataclass(frozen=True)
class Workspace:
    """Every document that a fix may read or edit, by `Site.where`."""

    filenames: dict[str, str]
    cells: tuple[str, ...]  # the latest first
    edited: Mapping[str, Document] = field(default_factory=dict)
    _loaded: dict[str, Document] = field(default_factory=dict)

    @classmethod
    def of(cls, filenames: Mapping[str, str]) -> Workspace:
        cells = cell_files()
        return cls({**cells, **filenames}, tuple(cells))

    def load(self, where: str) -> Document | None:
        """The document as the user has it."""
        if where not in self._loaded and (filename := self.filenames.get(where)):
            text = "".join(linecache.getlines(filename)).replace("\r\n", "\n")
            if text and where in self.cells:
                self._loaded[where] = Document(where, filename, text, typed_source(text) or text, self._all_cells)
            elif text:
                self._loaded[where] = Document(where, filename, text)
        return self._loaded.get(where)

    def _all_cells(self) -> Iterator[Document]:
        return filter(None, map(self.load, self.cells))

    def __getitem__(self, where: str) -> Document:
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
