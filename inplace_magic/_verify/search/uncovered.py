"""Restates a bug that a trial found in edited code in the lines that the user has."""

from __future__ import annotations

import dataclasses
from dataclasses import replace
from typing import Any

from ..._facts import Edit, Event, Finding, Fix, Graph, GraphNode, Site
from ..._fix.editing.differences import as_typed, edits_between
from ..._fix.workspace import NoEdit, Workspace
from ..._render.messages import unverified
from .edited_program import EditedProgram
from .following import Uncovered


def restated(uncovered: Uncovered, after: Fix, original: Workspace) -> tuple[Finding, Graph | None]:
    """`after` is the fix that uncovered it, whose measurements were made together with its own fix."""
    finding: Finding = _in_original_lines(uncovered.finding, uncovered.program, original)
    if proposal := uncovered.proposal:
        try:
            fix = replace(after, edits=_edits(uncovered.program, proposal.texts, original))
        except NoEdit:
            fix = Fix("", unverified=unverified.OVERLAPS_EARLIER_FIX)
        finding = replace(finding, fixes=(proposal.described(fix),))
    return finding, _in_original_lines(uncovered.graph, uncovered.program, original)


def _edits(program: EditedProgram, texts: dict[str, str], original: Workspace) -> tuple[Edit, ...]:
    edits = []
    for where, text in texts.items():
        document = original[where]
        for edit in edits_between(program.workspace[where], text):
            line, old = program.original_line(where, edit.line), edit.old.split("\n")
            if document.lines[line - 1 : line - 1 + len(old)] != old:
                raise NoEdit("it overlaps another fix")
            edits.append(as_typed(replace(edit, line=line), document))
    return tuple(edits)


def _in_original_lines(value: Any, program: EditedProgram, original: Workspace) -> Any:
    """A record, with every site within it moved."""
    if isinstance(value, tuple):
        return tuple(_in_original_lines(item, program, original) for item in value)
    if not dataclasses.is_dataclass(value) or isinstance(value, (GraphNode, type)):
        return value
    names = [field.name for field in dataclasses.fields(value)]
    moved = replace(value, **{name: _in_original_lines(getattr(value, name), program, original) for name in names})
    if isinstance(moved, Site):
        return _original_site(moved, program, original)
    if isinstance(value, Event) and isinstance(moved, Event) and value.site and moved.site:
        return replace(moved, label=moved.site.expression) if value.label == value.site.expression else moved
    return moved


def _original_site(site: Site, program: EditedProgram, original: Workspace) -> Site:
    if site.where not in program.workspace.edited:
        return site
    line = program.original_line(site.where, site.line)
    code = original[site.where].lines[line - 1].strip()
    return replace(site, line=line, code=code, extent=None, underline=site.underline if code == site.code else None)
