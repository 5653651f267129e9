"""Adds fixes to a diagnosis."""

from __future__ import annotations

from dataclasses import replace

from ._facts import Cell, Diagnosis, Finding
from ._fix.code.documents import Workspace
from ._fix.proposals import Proposals, propose, shortlist
from ._fix.request import FixRequest
from ._recording import Recording
from ._util.collector import collector_paused
from ._verify.verification import Verification


def with_fixes(diagnosis: Diagnosis, recording: Recording, verification: Verification | None) -> Diagnosis:
    workspace = Workspace.of(recording.sources.filenames)
    findings, offered = [], []
    with collector_paused():
        for finding in diagnosis.findings:
            graph = None if finding.graph is None else diagnosis.graphs[finding.graph]
            context = recording.fix_context(finding, graph)
            proposals = propose(FixRequest(finding, graph, context, workspace), recording.internal_errors)
            findings.append(_with_proposals(finding, proposals, workspace))
            offered.append(proposals.offered)
    diagnosis = replace(diagnosis, findings=tuple(findings))
    if verification and any(offered):
        calls = recording.failing_calls
        diagnosis = verification.apply(
            diagnosis, offered, workspace, tuple(calls), max(calls.values()), recording.internal_errors
        )
    return replace(diagnosis, cells=_edited_cells(diagnosis, workspace))


def _with_proposals(finding: Finding, proposals: Proposals, workspace: Workspace) -> Finding:
    if not proposals.offered:
        return replace(finding, declined=next(iter(proposals.reasons), None))
    return replace(finding, fixes=tuple(each.as_fix(workspace) for each in shortlist(proposals.offered)))


def _edited_cells(diagnosis: Diagnosis, workspace: Workspace) -> tuple[Cell, ...]:
    fixes = [fix for finding in diagnosis.findings for fix in finding.fixes]
    edited = dict.fromkeys(edit.where for fix in fixes for edit in fix.edits)
    return tuple(Cell(where, typed) for where in edited if (typed := workspace[where].typed))
