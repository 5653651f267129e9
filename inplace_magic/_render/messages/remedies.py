"""The words for a fix, and for how to apply it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from ..._facts import Diagnosis, Fix, choose_fixes, numbered_fixes, problems_left_by
from .message import Remedy, Standing
from .phrases import check_again_with, layer_list, listing
from .verdicts import verdict_of


def joint_remedy(diagnosis: Diagnosis) -> Remedy | None:
    """The fixes of several findings as one, where there is such a set."""
    return remedy_among(diagnosis.all_fixes, diagnosis) if diagnosis.all_fixes else None


def remedy_among(fix: Fix, diagnosis: Diagnosis) -> Remedy:
    """A fix in words. One that leaves some of the problems is not shown as a whole cure."""
    remedy, problems = remedy_for(fix, diagnosis), len(diagnosis.findings)
    left = problems_left_by(fix, diagnosis)
    if not (left and fix.edits):
        return remedy
    standing: Standing = "partial" if remedy.standing == "verified" else remedy.standing
    cured = problems - left
    share = "one" if cured <= 1 else cured
    return replace(remedy, standing=standing, caveat=f"This fix covers only {share} of the {problems} problems.")


def rebuilding(cells: Sequence[str], loses: Sequence[str], edited: Container[str] = ()) -> str:
    """What to do where a live object cannot take a fix. What that would lose comes first."""
    labels = [f"the fixed {where}" if where in edited else where for where in cells]
    order = f"Run these cells again, in order: {listing(labels)}."
    if not loses:
        return order
    return (
        f"The cells will build {layer_list(loses)} again with new weights, so save any trained weights first. {order}"
    )


def remedy_for(fix: Fix, diagnosis: Diagnosis) -> Remedy:
    standing, command = _standing(fix), _command(fix, diagnosis)
    return Remedy(
        summary=f"This fix changes the training. {fix.summary}" if standing == "changes" else fix.summary,
        verdict=verdict_of(fix, _how_to_test(fix, diagnosis)),
        standing=standing,
        edits=fix.edits,
        effect=fix.effect,
        run_again=rebuilding(fix.run_again, fix.loses, {edit.where for edit in fix.edits}) if fix.run_again else None,
        command=command,
        how_to_apply=_how_to_apply(fix, command, diagnosis) if command else None,
    )


def _is_default(fix: Fix, diagnosis: Diagnosis) -> bool:
    """Whether a plain `%autograd_fix` takes this fix. What holds for every fix is said only there."""
    return fix is (diagnosis.all_fixes or next(iter(numbered_fixes(diagnosis)), None))


def _how_to_test(fix: Fix, diagnosis: Diagnosis) -> str | None:
    if not _is_default(fix, diagnosis):
        return None
    return f"To test first, {check_again_with('--verify', diagnosis.in_notebook)}."


def _how_to_apply(fix: Fix, command: str, diagnosis: Diagnosis) -> str:
    if diagnosis.offers_apply:
        return f"To apply this fix, run the command again with `{command}`."
    if not _is_default(fix, diagnosis):
        return f"To apply this fix, run `{command}`."
    cells = {cell.where for cell in diagnosis.cells}
    files = list(dict.fromkeys(edit.where for edit in fix.edits if edit.where not in cells))
    does = [f"edits {listing(files)}" if files else "adds the fixed cell"]
    if not (fix.run_again or fix.loses):
        does.append("keeps your weights")
    does.append("says what to run")
    return f"To apply this fix, run `{command}` in a new cell. It {listing(does)}."


def _command(fix: Fix, diagnosis: Diagnosis) -> str | None:
    """The magic or the flag that applies a fix."""
    if diagnosis.offers_apply:
        return _flag(fix, diagnosis)
    fixes = numbered_fixes(diagnosis)
    if not (diagnosis.in_notebook and fix.edits and fixes):
        return None
    if _is_default(fix, diagnosis):
        return "%autograd_fix"
    return f"%autograd_fix {fixes.index(fix) + 1}"


def _flag(fix: Fix, diagnosis: Diagnosis) -> str | None:
    if fix in choose_fixes(diagnosis, may_change_training=False).fixes:
        return "--apply"
    return "--apply-all" if fix in choose_fixes(diagnosis, may_change_training=True).fixes else None


def _standing(fix: Fix) -> Standing:
    if fix.is_verified:
        return "verified"
    if fix.restores:  # other gradients are the point of it
        return "unverified"
    is_measured_change = fix.gradients == "different" or (fix.trial is not None and fix.trial.shows_harm)
    return "changes" if is_measured_change or fix.grade == "changes" else "unverified"
