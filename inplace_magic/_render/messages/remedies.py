"""The words for a fix, and for what is known of its gradients."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from ..._facts import Diagnosis, Fix, Trial, choose_fixes, numbered_fixes, problems_left_by
from .message import Remedy, Standing
from .phrases import count, layer_list, listing, percent

_WHY_NOT_COMPARED = {
    None: "the code as written gives no gradients to compare with",
    "unseeded": (
        "its gradients were not compared, since the code gives other numbers each time it runs. "
        "Seed what it draws from, as with `env.reset(seed=0)`, and check again"
    ),
    "rounding": "its gradients could not be compared as far as the failure",
}


def joint_remedy(diagnosis: Diagnosis) -> Remedy | None:
    """The fixes of several findings as one, where there is such a set."""
    return remedy_among(diagnosis.all_fixes, diagnosis) if diagnosis.all_fixes else None


def remedy_among(fix: Fix, diagnosis: Diagnosis) -> Remedy:
    """A fix in words. One that leaves some of the problems is not shown as a whole cure."""
    remedy, problems = _remedy(fix, diagnosis), len(diagnosis.findings)
    left = problems_left_by(fix, diagnosis)
    if not (left and fix.edits):
        return remedy
    standing: Standing = "partial" if remedy.standing == "verified" else remedy.standing
    cured = problems - left
    share = "one" if cured <= 1 else cured
    return replace(remedy, standing=standing, caveat=f"This is for only {share} of the {problems} problems.")


def rebuilding(cells: Sequence[str], loses: Sequence[str], edited: Container[str] = ()) -> str:
    """What to do where a live object cannot take a fix. What that would lose comes first."""
    labels = [f"the fixed {where}" if where in edited else where for where in cells]
    order = f"Run these cells again, in order: {listing(labels)}."
    if not loses:
        return order
    return f"This builds {layer_list(loses)} again, so you lose any trained weights that you have not saved. {order}"


def _remedy(fix: Fix, diagnosis: Diagnosis) -> Remedy:
    standing = _standing(fix)
    return Remedy(
        summary=f"This changes the training. {fix.summary}" if standing == "changes" else fix.summary,
        verdict=_verdict(fix, diagnosis.in_notebook),
        standing=standing,
        edits=fix.edits,
        effect=fix.effect,
        run_again=rebuilding(fix.run_again, fix.loses, {edit.where for edit in fix.edits}) if fix.run_again else None,
        command=_command(fix, diagnosis),
    )


def _command(fix: Fix, diagnosis: Diagnosis) -> str | None:
    """The magic or the flag that applies a fix."""
    if diagnosis.offers_apply:
        return _flag(fix, diagnosis)
    fixes = numbered_fixes(diagnosis)
    if not (diagnosis.in_notebook and fix.edits and fixes):
        return None
    if fix is (diagnosis.all_fixes or fixes[0]):
        return "%autograd_fix"
    return f"%autograd_fix {fixes.index(fix) + 1}"


def _flag(fix: Fix, diagnosis: Diagnosis) -> str | None:
    if fix in choose_fixes(diagnosis, may_change_training=False).fixes:
        return "--apply"
    return "--apply-all" if fix in choose_fixes(diagnosis, may_change_training=True).fixes else None


def _standing(fix: Fix) -> Standing:
    if fix.restores and fix.gradients != "same":  # other gradients are the point of it
        return "unverified"
    if fix.gradients == "different" or (fix.gradients is None and fix.grade == "changes"):
        return "changes"
    return "verified" if fix.gradients == "same" else "unverified"


def _verdict(fix: Fix, in_notebook: bool) -> str:
    """Only a fix with the same gradients is called verified."""
    trial = fix.trial
    if trial is None:
        if fix.unverified:
            return f"unverified: {fix.unverified}"
        how = "start the cell with `%%autograd_check --verify`" if in_notebook else "check again with `--verify`"
        grade = "This fix does not change what is learned. " if fix.grade == "keeps" else ""
        return f"{grade}To test it, {how}."
    runs = "runs clean"
    if trial.backwards:
        runs += " for the first " + count(trial.backwards, "backward pass", "backward passes").removeprefix("1 ")
    if trial.with_later_fixes:
        runs += f" together with {count(trial.with_later_fixes, 'other fix', 'other fixes')} in this report"
    if not trial.compared:
        return f"{runs}; {_WHY_NOT_COMPARED[trial.doubt]}"
    if fix.restores and fix.gradients != "same":
        return runs
    if fix.gradients == "same":
        return f"verified: {runs}, with the same gradients that the forward pass implies"
    return f"changes the training: {_change(trial)}; it {runs}"


def _change(trial: Trial) -> str:
    change = f"gradients differ from those of the code as written, by up to {percent(trial.difference)}"
    if trial.parameter:
        change += f" in `{trial.parameter}`"
    if trial.stopped:
        change += f", and no gradient reaches {listing([f'`{name}`' for name in trial.stopped], most=3)} any more"
    return change
