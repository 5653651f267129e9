"""The cells and files that a fix may read or edit."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from .._compat.ipython_private import cell_files, fixed_cell_files, typed_source
from .._facts import Site
from .._source.documents import Document
from .._source.texts import current_version
from .._source.tree import block_of, enclosing, scope_of

_Lines = Mapping[tuple[str, int], int]  # where a frame's line is now, by its file name and the line that it gives


class NoEdit(Exception):
    """A rule declines. The text is a clause that says why, which the report may show."""


class NotApplicable(NoEdit):
    """A rule is for another kind of mistake, so its reason would tell the user nothing."""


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
            document = current_version(filename).document
            if not document.text:
                return None
            if document.where != where:  # the working folder has changed, or the cell has run again
                document = Document(where, filename, document.text)
            if where in self.cells:
                document.place_in_notebook(typed_source(document.text) or document.text, self._all_cells)
            self._loaded[where] = document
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
        nodes = [node_at(self[site.where], site)]
        for caller in site.callers:
            try:
                nodes.append(node_at(self[caller.where], caller))
            except NoEdit:
                break
        return nodes


def node_at(document: Document, site: Site) -> ast.AST:
    """The node that was running at a site."""
    if site.line > len(document.lines) or document.lines[site.line - 1].strip() != site.code:
        raise NoEdit("the file has changed since it ran")
    found = document.nodes_at(site.line, site.extent)
    if len(found) != 1:
        raise NoEdit("it is not certain which part of the line was running")
    return found[0]


def siblings(first: list[ast.AST], second: list[ast.AST]) -> tuple[ast.stmt, ast.stmt]:
    """The two statements of one block at which two call chains part."""
    for depth, ours in enumerate(first):
        for other_depth, theirs in enumerate(second):
            callers = zip(first[depth + 1 :], second[other_depth + 1 :], strict=False)
            is_same_frame = scope_of(ours) is scope_of(theirs) and all(one is other for one, other in callers)
            if is_same_frame and (parted := _parted(ours, theirs)):
                return parted
    raise NotApplicable("the write and the backward are not steps of one block")


def _parted(first: ast.AST, second: ast.AST) -> tuple[ast.stmt, ast.stmt] | None:
    for one in enclosing(first):
        for other in enclosing(second):
            if block_of(one) is block_of(other):
                return None if one is other else (one, other)
    return None
