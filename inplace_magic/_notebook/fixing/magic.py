"""Chooses the fix, applies it, hands over the fixed cell, and says what has changed."""

from __future__ import annotations

from dataclasses import replace

from IPython.core.error import UsageError

from ..._compat.ipython_private import Shell
from ..._diagnose.names.names import Names
from ..._facts import Cell, Diagnosis, Fix, grouped, numbered_fixes, problems_left_by
from ..._fix.applying.cells import training_touched_by, weights_lost_by
from ..._fix.applying.files import CannotApply
from ..._fix.applying.outdated import redefinition_behind
from ..._fix.workspace import NoEdit, Workspace
from ..._render.messages.applied import Applied, FixedCell, guarded_cell
from ..._render.text import applied_to_text
from ..._report import last_report
from ..._session.offers import Offer, offers
from ..._source.documents import Document
from ..._source.tree import DEFINITIONS
from .left_overs import LeftOvers, clear_left_overs
from .plan import Plan, plan_for_fix, plan_for_redefinition


def apply_fix(shell: Shell, number: int | None) -> None:
    """Apply the last report's fix of this number, or else its best. Raises `UsageError` with nothing changed."""
    report = last_report()
    if report is None:
        raise UsageError("there is no report yet: run the failing cell under `%%autograd_check` first")
    offer = offers.get(report)
    if offer is None:
        raise UsageError("the last report has no fix left to apply: run the cell under `%%autograd_check` again")
    offer = replace(offer, diagnosis=grouped(offer.diagnosis))  # the numbers are those that the report shows
    try:
        fix, plan = _choose(offer, number, shell)
        plan.carry_out(shell)
    except (CannotApply, NoEdit) as refusal:
        raise UsageError(f"nothing was changed, because {refusal}. Check the cell again for a new report") from None
    del offers[report]
    applied = _finish(fix, plan, offer, shell)
    print(applied_to_text(applied))
    if applied.handed_over:
        shell.set_next_input(guarded_cell(applied.handed_over, applied.checked))


def _choose(offer: Offer, number: int | None, shell: Shell) -> tuple[Fix | None, Plan]:
    diagnosis = offer.diagnosis
    fixes = numbered_fixes(diagnosis)
    for finding in diagnosis.findings if number is None else ():
        outdated = finding.outdated
        if outdated and outdated.is_curable and (found := redefinition_behind(finding, offer.workspace)):
            return None, plan_for_redefinition(found, outdated, shell)
    if not fixes:
        raise UsageError("the last report offers no edit. Its `help` line says what to do")
    if number is not None and not 1 <= number <= len(fixes):
        choice = "only fix 1" if len(fixes) == 1 else f"fixes 1 to {len(fixes)}"
        raise UsageError(f"there is no fix {number}: the last report has {choice}")
    fix = fixes[number - 1] if number else diagnosis.all_fixes or fixes[0]
    return fix, plan_for_fix(fix, offer.workspace, shell)


def _finish(fix: Fix | None, plan: Plan, offer: Offer, shell: Shell) -> Applied:
    """Clear up after the failed run, and gather what there is to say."""
    workspace = offer.workspace
    checked = workspace.cells[0]
    fixed = {cell.where: _document_of(cell, shell) for cell in plan.cells}
    next_to_run = fixed.get(checked) or workspace.load(checked)
    left_overs = LeftOvers(detached=[], kept=[], cleared=0)
    if offer.diagnosis.findings:  # a run with only notes has not failed
        left_overs = clear_left_overs(offer, dict(shell.user_ns), next_to_run.tree.body if next_to_run else [])
    names = Names([dict(shell.user_ns)])
    cells = [_fixed_cell(document, workspace) for document in fixed.values()]
    return Applied(
        fix=fix,
        checked=checked,
        files=tuple(dict.fromkeys(edit.where for edit in (fix.edits if fix else ()) if edit.where not in fixed)),
        functions=tuple(name.replace("<locals>.", "") for name in plan.functions),
        layers=tuple(names.best(layer) or type(layer).__name__ for layer in plan.layers),
        removed_hooks=len(plan.old_hooks),
        detached=tuple(left_overs.detached),
        still_attached=tuple(left_overs.kept),
        cleared_gradients=left_overs.cleared,
        handed_over=cells[-1] if cells else None,  # a front end takes only one
        rebuilt_by_checked=weights_lost_by([next_to_run] if next_to_run else []),
        other_cells=tuple(cells[:-1]),
        unfixed=_unfixed(fix, offer.diagnosis),
    )


def _fixed_cell(fixed: Document, workspace: Workspace) -> FixedCell:
    """A cell that has run twice goes by the number of its last run, which is the one that the user sees."""
    old = workspace[fixed.where]
    latest = _latest_version(old, workspace)
    is_same = latest.text == old.text
    return FixedCell(
        where=latest.where if is_same else old.where,
        source=fixed.typed or fixed.text,
        rebuilds=weights_lost_by([fixed]),
        touches=training_touched_by(fixed),
        later_version=None if is_same else latest.where,
    )


def _latest_version(cell: Document, workspace: Workspace) -> Document:
    """The last cell to run that defines all the classes and functions of this one."""
    defined = _defined_by(cell)
    later = filter(None, map(workspace.load, workspace.cells[: workspace.cells.index(cell.where)]))
    return next((other for other in later if defined and defined <= _defined_by(other)), cell)


def _defined_by(cell: Document) -> set[str]:
    return {statement.name for statement in cell.tree.body if isinstance(statement, DEFINITIONS)}


def _document_of(cell: Cell, shell: Shell) -> Document:
    return Document(cell.where, "", shell.transform_cell(cell.source), cell.source)


def _unfixed(fix: Fix | None, diagnosis: Diagnosis) -> int:
    """How many of the report's problems the fix is not for."""
    return problems_left_by(fix, diagnosis) if fix else sum(not each.outdated for each in diagnosis.findings)
