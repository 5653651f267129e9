"""Finds a model or a hook that still runs a definition which the user has since replaced."""

from __future__ import annotations

import ast
import copy
from typing import NamedTuple

from ..._facts import Finding, Outdated, Site
from ..._source.dataflow import reads
from ..._source.documents import Document
from ..._source.tree import DEFINITIONS, FUNCTIONS, Function, covers
from ..._util.paths import root_name
from ..workspace import Workspace
from .cells import cells_to_run_again, weights_lost_by
from .reach import spent_changes

Definition = ast.ClassDef | Function


class Redefinition(NamedTuple):
    """A class or a function that ran, and the latest one of its name."""

    old_cell: Document
    old: Definition
    new_cell: Document
    new: Definition

    @property
    def added_methods(self) -> list[Function]:
        """The new class's further methods that would work in the old class, which `super()` would not."""
        if not isinstance(self.new, ast.ClassDef):
            return []
        known = {each.name for each in self.old.body if isinstance(each, FUNCTIONS)} | {"__init__"}
        added = [each for each in self.new.body if isinstance(each, FUNCTIONS) and each.name not in known]
        return [method for method in added if "super" not in reads(method)]


def redefinition_behind(finding: Finding, workspace: Workspace) -> Redefinition | None:
    """The innermost definition around the writing line that a later cell has changed."""
    site = finding.mutation.site
    for each in (site, *site.callers) if site else ():
        if found := _redefinition_at(each, workspace):
            return found
    return None


def outdated(finding: Finding, workspace: Workspace) -> Outdated | None:
    found = redefinition_behind(finding, workspace)
    if found is None:
        return None
    module = finding.mutation.module or finding.consumer.module
    if not isinstance(found.old, ast.ClassDef):
        return Outdated(module, found.old.name, is_function=True, is_curable=True)
    variable = module and root_name(module)
    if _only_methods_differ(found, ignores_flags=False):
        return Outdated(variable, found.old.name, is_curable=True)
    is_in_layer = finding.mutation.site is not None and finding.mutation.site.in_layer
    if is_in_layer and finding.mutation.module and _only_methods_differ(found, ignores_flags=True):
        return Outdated(variable, found.old.name, is_curable=True, layer=finding.mutation.module)
    cells = cells_to_run_again([], {found.old.name}, workspace)
    # A cell that also has the old class would only bring that back.
    again = [where for where in cells[:-1] if where != found.old_cell.where]
    lost = weights_lost_by(workspace[where] for where in again)
    return Outdated(variable, found.old.name, run_again=(*again, cells[-1]), loses=lost)


def _redefinition_at(site: Site, workspace: Workspace) -> Redefinition | None:
    old_cell = workspace.load(site.where) if site.where in workspace.cells else None
    old = next((each for each in _definitions(old_cell) if covers(each, site.line)), None)
    if old_cell is None or old is None:
        return None
    for where in workspace.cells[: workspace.cells.index(site.where)]:  # the latest first
        new_cell = workspace.load(where)
        namesakes = [each for each in _definitions(new_cell) if each.name == old.name and type(each) is type(old)]
        if new_cell and namesakes:
            is_changed = ast.dump(namesakes[-1]) != ast.dump(old)
            return Redefinition(old_cell, old, new_cell, namesakes[-1]) if is_changed else None
    return None


def _definitions(cell: Document | None) -> list[Definition]:
    return [statement for statement in (cell.tree.body if cell else ()) if isinstance(statement, DEFINITIONS)]


def _only_methods_differ(found: Redefinition, ignores_flags: bool) -> bool:
    """Whether an instance of the old class would be one of the new class, given the new methods' code."""
    methods = {each.name for each in found.old.body if isinstance(each, FUNCTIONS)} - {"__init__"}
    new, added = copy.copy(found.new), found.added_methods
    new.body = [each for each in new.body if each not in added]
    return not spent_changes(ast.unparse(found.old), ast.unparse(new), methods, ignores_flags)
