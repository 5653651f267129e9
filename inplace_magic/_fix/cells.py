"""Which of a notebook's cells must run again before an edit takes effect."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from .._facts import Finding, Outdated, Site
from .._util.paths import root_name
from .code.documents import Document, Workspace
from .code.syntax import FUNCTIONS, calls_in

_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def cells_to_run_again(edited: Collection[str], workspace: Workspace) -> tuple[str, ...]:
    """In order, ending with the checked cell; none if the edits are all in that one, or in files."""
    earlier = [where for where in workspace.cells[:0:-1] if where in edited]
    if not earlier:
        return ()
    changed = {name for where in earlier for name in _bound(workspace[where])}
    chosen = {*earlier, *_rebuilding(changed, workspace, after=earlier[0])}
    return (*(where for where in workspace.cells[:0:-1] if where in chosen), workspace.cells[0])


def outdated(finding: Finding, workspace: Workspace) -> Outdated | None:
    """Where the writing line belongs to a class that a later cell has defined again."""
    site = finding.mutation.site
    for each in (site, *site.callers) if site else ():
        old_class = _class_at(each, workspace)
        later = workspace.cells[: workspace.cells.index(each.where)] if old_class else ()
        if old_class and any(_defines_class(workspace.load(where), old_class) for where in later):
            builders = _rebuilding({old_class}, workspace, after=None)
            # A cell that also has the old class would only bring that back.
            again = [where for where in builders if not _defines_class(workspace[where], old_class)]
            module = finding.mutation.module or finding.consumer.module
            return Outdated(module and root_name(module), old_class, (*again, workspace.cells[0]))
    return None


def _class_at(site: Site, workspace: Workspace) -> str | None:
    document = workspace.load(site.where) if site.where in workspace.cells else None
    for statement in document.tree.body if document else ():
        if isinstance(statement, ast.ClassDef) and statement.lineno <= site.line <= (statement.end_lineno or 0):
            return statement.name
    return None


def _defines_class(document: Document | None, name: str) -> bool:
    statements = document.tree.body if document else ()
    return any(isinstance(statement, ast.ClassDef) and statement.name == name for statement in statements)


def _rebuilding(changed: set[str], workspace: Workspace, after: str | None) -> list[str]:
    """The cells that make something which the checked cell needs out of something that has changed, in order."""
    stale, chosen = set(changed), []
    later = workspace.cells if after is None else workspace.cells[: workspace.cells.index(after)]
    for document in _needed_cells(workspace):
        if document.where not in later:
            continue
        stale |= _builders_using(stale, document)
        if _read_at_once(document) & stale:
            chosen.append(document.where)
            stale |= _bound(document)
    return chosen


def _needed_cells(workspace: Workspace) -> list[Document]:
    """The earlier cells whose variables the checked one depends on, in order. Those that train are left out."""
    checked, *earlier = (workspace.load(where) for where in workspace.cells)
    needed = _names(checked.tree, ast.Load) if checked else set()
    found = []
    for document in filter(None, earlier):
        trains = calls_in(_run_at_once(document), "backward")
        if _bound(document) & needed and not trains:
            found.append(document)
            needed = (needed - _bound(document)) | _names(document.tree, ast.Load)
    return found[::-1]


def _builders_using(stale: set[str], document: Document) -> set[str]:
    """The cell's functions and classes that would build an object from something stale."""
    found = set()
    for statement in document.tree.body:
        if isinstance(statement, ast.ClassDef):
            parts = [each for each in statement.body if isinstance(each, FUNCTIONS) and each.name == "__init__"]
        else:
            parts = [statement] if isinstance(statement, FUNCTIONS) else []
        if isinstance(statement, _DEFINITIONS) and any(_names(part, ast.Load) & stale for part in parts):
            found.add(statement.name)
    return found


def _run_at_once(document: Document) -> Iterator[ast.AST]:
    """What running the cell evaluates: not the bodies of its functions and classes."""
    for statement in document.tree.body:
        if isinstance(statement, ast.ClassDef):
            yield from statement.bases
        elif not isinstance(statement, FUNCTIONS):
            yield statement


def _read_at_once(document: Document) -> set[str]:
    return {name for node in _run_at_once(document) for name in _names(node, ast.Load)}


def _bound(document: Document) -> set[str]:
    """The names that the cell defines or assigns, apart from its imports, which stay what they were."""
    defined = {statement.name for statement in document.tree.body if isinstance(statement, _DEFINITIONS)}
    return defined | {name for node in _run_at_once(document) for name in _names(node, ast.Store)}


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}
