"""The words for a fix, and for what is known of its gradients."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Diagnosis, Fix, Trial
from .message import Remedy, Standing
from .phrases import count, listing, percent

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
    return _remedy(diagnosis.all_fixes, diagnosis.in_notebook) if diagnosis.all_fixes else None


def remedy_among(fix: Fix, diagnosis: Diagnosis) -> Remedy:
    """A finding's own fix. Among several problems it is never shown as a whole cure."""
    remedy, problems = _remedy(fix, diagnosis.in_notebook), len(diagnosis.findings)
    if problems == 1 or not fix.edits:
        return remedy
    standing: Standing = "partial" if remedy.standing == "verified" else remedy.standing
    return replace(remedy, standing=standing, caveat=f"This is for only one of the {problems} problems.")


def _remedy(fix: Fix, in_notebook: bool) -> Remedy:
    standing = _standing(fix)
    summary = f"This changes the training. {fix.summary}" if standing == "changes" else fix.summary
    return Remedy(summary, _verdict(fix, in_notebook), standing, fix.edits, fix.effect, run_again=_run_again(fix))


def _standing(fix: Fix) -> Standing:
    if fix.restores and fix.gradients != "same":  # other gradients are the point of it
        return "unverified"
    if fix.gradients == "different" or (fix.gradients is None and fix.grade == "changes"):
        return "changes"
    return "verified" if fix.gradients == "same" else "unverified"


def _run_again(fix: Fix) -> str | None:
    if not fix.run_again:
        return None
    edited = {edit.where for edit in fix.edits}
    cells = [f"the fixed {where}" if where in edited else where for where in fix.run_again]
    return f"Once it is applied, run these cells again, in order: {listing(cells)}."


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
