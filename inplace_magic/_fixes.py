"""Adds fixes to a diagnosis."""

from __future__ import annotations

from dataclasses import replace

from ._collector import collector_paused
from ._facts import Cell, Diagnosis
from ._repair.edits.candidate import Bug
from ._repair.proposals import propose, shortlist
from ._repair.source.documents import Workspace
from ._run import Run
from ._verify.verification import Verification


def with_fixes(diagnosis: Diagnosis, run: Run, verification: Verification | None) -> Diagnosis:
    workspace = Workspace.of(run.sources.filenames)
    graphs = [None if finding.graph is None else diagnosis.graphs[finding.graph] for finding in diagnosis.findings]
    bugs = [Bug(f, graph, run.clues(graph), workspace) for f, graph in zip(diagnosis.findings, graphs, strict=True)]
    with collector_paused():
        proposals = list(map(propose, bugs))
    if verification and any(proposals):
        calls = run.failing_calls
        diagnosis = verification.apply(diagnosis, proposals, workspace, tuple(calls), max(calls.values()))
    else:
        fixes = [tuple(each.as_fix(workspace) for each in shortlist(options)) for options in proposals]
        findings = (replace(bug.finding, fixes=own) for bug, own in zip(bugs, fixes, strict=True))
        diagnosis = replace(diagnosis, findings=tuple(findings))
    edited = dict.fromkeys(edit.where for finding in diagnosis.findings for fix in finding.fixes for edit in fix.edits)
    cells = (Cell(where, typed) for where in edited if (typed := workspace[where].typed))
    return replace(diagnosis, cells=tuple(cells))
