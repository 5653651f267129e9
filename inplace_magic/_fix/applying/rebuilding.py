"""Works out, for a fix in a notebook, whether anything must be built again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..._facts import Fix
from ..._source.dataflow import bound_by
from ..workspace import Workspace
from .cells import cells_to_run_again, weights_lost_by
from .reach import edited_text, spent_changes

CodeRun = Mapping[str, set[str]]  # the names of the functions that the check has seen run, by file name


def with_rebuilding(fix: Fix, workspace: Workspace, code_run: CodeRun) -> Fix:
    """The fix, with the cells to run again if live objects cannot take it, and the weights that going on would lose."""
    edited, changed = [], set[str]()
    for where in dict.fromkeys(edit.where for edit in fix.edits) if workspace.cells else ():
        document = workspace[where]
        has_run = code_run.get(document.filename, set())
        is_run_whole = where == workspace.cells[0] or (where not in workspace.cells and "<module>" in has_run)
        if is_run_whole:
            continue
        spent = spent_changes(document.text, edited_text(document, fix.edits), has_run, bool(fix.switches))
        if spent:
            edited.append(where)
            changed |= bound_by(spent) | {Path(document.filename).stem}
    if not edited:
        checked = filter(None, map(workspace.load, workspace.cells[:1]))
        return replace(fix, loses=weights_lost_by(checked))
    cells = cells_to_run_again(edited, changed, workspace)
    return replace(fix, run_again=cells, loses=weights_lost_by(workspace[where] for where in cells[:-1]))
