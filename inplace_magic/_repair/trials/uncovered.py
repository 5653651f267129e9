"""Restates a bug that a trial found in edited code in the lines that the user has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..._facts import Edit, Finding, Fix, Graph, GraphNode, Site
from ..source.differences import as_typed, edits_between, line_origins
from ..source.documents import NoEdit, Workspace
from .search import Search, Uncovered


def restated(uncovered: Uncovered, after: Fix, search: Search, original: Workspace) -> tuple[Finding, Graph | None]:
    """`after` is the fix that uncovered it, whose measurements were made together with its own fix."""

    def move(site: Site) -> Site:
        line = search.original_line(site, uncovered.version)
        if site.where not in uncovered.version.workspace.edited:
            return site
        code = original[site.where].lines[min(line, len(original[site.where].lines)) - 1].strip()
        return replace(site, line=line, code=code, extent=None, underline=site.underline if code == site.code else None)

    finding: Finding = _with_sites(uncovered.finding, move)
    if proposal := uncovered.proposal:
        candidate = proposal.candidate
        try:
            fix = replace(after, edits=_edits(uncovered, proposal.texts, original))
        except NoEdit:
            fix = Fix("", unverified="it overlaps the fix above; apply that one and check again")
        finding = replace(finding, fixes=(replace(fix, summary=candidate.summary, effect=candidate.effect),))
    return finding, _with_sites(uncovered.graph, move)


def _edits(uncovered: Uncovered, texts: dict[str, str], original: Workspace) -> tuple[Edit, ...]:
    edits = []
    for where, text in texts.items():
        document, edited = original[where], uncovered.version.workspace[where]
        origins = line_origins(document, edited)
        for edit in edits_between(edited, text):
            line, old = origins[edit.line], edit.old.split("\n")
            if document.lines[line - 1 : line - 1 + len(old)] != old:
                raise NoEdit
            edits.append(as_typed(replace(edit, line=line), document))
    return tuple(edits)


def _with_sites(value: Any, move: Callable[[Site], Site]) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_sites(item, move) for item in value)
    if not dataclasses.is_dataclass(value) or isinstance(value, (GraphNode, type)):
        return value
    parts = {field.name: _with_sites(getattr(value, field.name), move) for field in dataclasses.fields(value)}
    record = replace(value, **parts)
    return move(record) if isinstance(record, Site) else record
