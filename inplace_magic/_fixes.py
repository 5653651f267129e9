"""Adds fixes to a diagnosis."""

from __future__ import annotations

from dataclasses import replace

from ._facts import Cell, Diagnosis
from ._fix.code.documents import Workspace
from ._fix.proposals import propose, shortlist
from ._fix.rules.candidate import FixRequest
from ._recording import Recording
from ._util.collector import collector_paused
from ._verify.verification import Verification


def with_fixes(diagnosis: Diagnosis, recording: Recording, verification: Verification | None) -> Diagnosis:
    workspace = Workspace.of(recording.sources.filenames)
    graphs = [None if finding.graph is None else diagnosis.graphs[finding.graph] for finding in diagnosis.findings]
    requests = [
        FixRequest(f, graph, recording.fix_context(graph), workspace)
        for f, graph in zip(diagnosis.findings, graphs, strict=True)
    ]
    with collector_paused():
        proposals = list(map(propose, requests))
    if verification and any(proposals):
        calls = recording.failing_calls
        diagnosis = verification.apply(diagnosis, proposals, workspace, tuple(calls), max(calls.values()))
    else:
        fixes = [tuple(each.as_fix(workspace) for each in shortlist(options)) for options in proposals]
        findings = (replace(request.finding, fixes=own) for request, own in zip(requests, fixes, strict=True))
        diagnosis = replace(diagnosis, findings=tuple(findings))
    edited = dict.fromkeys(edit.where for finding in diagnosis.findings for fix in finding.fixes for edit in fix.edits)
    cells = (Cell(where, typed) for where in edited if (typed := workspace[where].typed))
    return replace(diagnosis, cells=tuple(cells))
