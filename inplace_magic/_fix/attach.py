"""Adds fixes to a diagnosis."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .._facts import Cell, Diagnosis, Finding, numbered_fixes, with_each_fix
from .._observer import Recording
from .._source.documents import Document
from .._util.collector import collector_paused
from .._util.ownership import is_users_file
from .applying.files import file_with
from .applying.outdated import outdated
from .applying.rebuilding import CodeRun, with_rebuilding
from .editing.patch import patch_for
from .note_fixes import with_fix
from .proposals import Proposal, Proposals, combined, propose, shortlist
from .request import FixRequest
from .workspace import Workspace

_MOST_FIXED = 20  # findings; the search for each one's fixes reads the whole graph and the whole file
_TOO_MANY = f"only the first {_MOST_FIXED} problems get an edit. Fix those problems, and check again"


def workspace_of(recording: Recording) -> Workspace:
    sources = recording.sources
    return Workspace.of(sources.filenames, sources.changed_files(), sources.present_lines)


def with_fixes(
    diagnosis: Diagnosis, recording: Recording, workspace: Workspace
) -> tuple[Diagnosis, list[list[Proposal]]]:
    """Also all the proposals for each finding, of which the fixes are the likeliest."""
    findings, offered = [], []
    with collector_paused():
        for finding in diagnosis.findings[:_MOST_FIXED]:
            finding = replace(finding, outdated=outdated(finding, workspace))
            graph = None if finding.graph is None else diagnosis.graphs[finding.graph]
            request = FixRequest(finding, graph, recording.fix_context(finding, graph), workspace)
            proposals = Proposals() if finding.outdated else propose(request, recording.internal_errors)
            findings.append(_with_proposals(finding, proposals, workspace))
            offered.append(proposals.offered)
    for finding in diagnosis.findings[_MOST_FIXED:]:
        findings.append(replace(finding, declined=_TOO_MANY))
        offered.append([])
    return replace(diagnosis, findings=tuple(findings), all_fixes=combined(offered, workspace)), offered


def with_note_fixes(diagnosis: Diagnosis, workspace: Workspace, code_run: CodeRun) -> Diagnosis:
    """With the edits for its notes, and the cells to run again after each."""
    notes = []
    for note in (with_fix(note, workspace) for note in diagnosis.notes):
        notes.append(replace(note, fixes=tuple(with_rebuilding(fix, workspace, code_run) for fix in note.fixes)))
    return replace(diagnosis, notes=tuple(notes))


def _with_proposals(finding: Finding, proposals: Proposals, workspace: Workspace) -> Finding:
    finding = replace(finding, avoided=proposals.avoided)
    if not proposals.offered:
        return replace(finding, declined=proposals.declined)
    return replace(finding, fixes=tuple(each.as_fix(workspace) for each in shortlist(proposals.offered)))


def ready_to_apply(diagnosis: Diagnosis, workspace: Workspace, code_run: CodeRun) -> Diagnosis:
    """With the cells and files that the fixes edit, those to run again, and a patch for files."""
    diagnosis = with_each_fix(diagnosis, lambda fix: with_rebuilding(fix, workspace, code_run))
    documents = _edited_documents(diagnosis, workspace)
    cells = [Cell(each.where, each.typed) for each in documents if each.typed]
    files = [file_with(each.where, each.filename, each.text) for each in documents if not each.typed]
    diagnosis = replace(diagnosis, cells=tuple(cells), files=tuple(file for file in files if is_users_file(file.path)))
    return replace(diagnosis, patch=patch_for(diagnosis, Path.cwd()))


def _edited_documents(diagnosis: Diagnosis, workspace: Workspace) -> list[Document]:
    fixes = numbered_fixes(diagnosis)
    fixes += [diagnosis.all_fixes] if diagnosis.all_fixes else []
    return [workspace[where] for where in dict.fromkeys(edit.where for fix in fixes for edit in fix.edits)]
