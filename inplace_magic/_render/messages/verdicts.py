"""The words for what `--verify` has measured of a fix."""

from __future__ import annotations

from ..._facts import Fix, Trial
from .phrases import count, layer_list, percent

_DOUBTS = {
    "unseeded": (
        "The gradients were not compared, since the code gives other numbers each time it runs. "
        "Seed what it draws from, as with `env.reset(seed=0)`, and check again."
    ),
    "rounding": "The gradients could not be compared as far as the failure.",
    "one_step": "One training step is too little to verify a fix.",
    "may_change": "The trial saw no change in the gradients, but a longer run can.",
    "hidden_write": "The gradients could not be checked, since the code hides a write from autograd.",
    "stays_hidden": (
        "The write stays hidden from autograd, so the gradients ignore it. "
        "That is right only for a straight-through estimator."
    ),
}


def verdict_of(fix: Fix, in_notebook: bool) -> str:
    """What is known of a fix, in sentences. Only one with correct gradients is called verified."""
    trial = fix.trial
    if trial is None:
        return _untested(fix, in_notebook)
    if fix.is_verified:
        sentences = ["Verified: the error is gone, and the gradients are correct."]
    else:
        sentences = [_tested(fix, trial), *_harms(trial), *_doubt(trial)]
    return " ".join([*sentences, *_extent(trial)])


def _untested(fix: Fix, in_notebook: bool) -> str:
    if fix.unverified:
        return f"Not verified: {fix.unverified}."
    how = "start the cell with `%%autograd_check --verify`" if in_notebook else "check again with `--verify`"
    grade = "This fix does not change what is learned. " if fix.grade == "keeps" else ""
    return f"{grade}To test it, {how}."


def _tested(fix: Fix, trial: Trial) -> str:
    if fix.gradients == "different" and not fix.restores:
        place = f", in `{trial.parameter}`" if trial.parameter else ""
        return f"Tested: the error is gone, but the gradients change by up to {percent(trial.difference)}{place}."
    if trial.learning and not trial.doubt:
        verb = "learns" if len(trial.learning) == 1 else "learn"
        return f"Tested: the error is gone, and {layer_list(trial.learning)} {verb}."
    return "Tested: the error is gone."


def _harms(trial: Trial) -> list[str]:
    sentences = []
    if trial.stopped:
        sentences.append(f"No gradient reaches {layer_list(trial.stopped)} any more.")
    if trial.doubled:
        sentences.append(f"One loss counts twice in the gradients of {layer_list(trial.doubled)}.")
    if trial.idle:
        sentences.append(f"{layer_list(trial.idle)} did not learn.")
    return sentences


def _doubt(trial: Trial) -> list[str]:
    if trial.doubt:
        ending = [f"The trial ended where {trial.ended_at}."] if trial.ended_at else []
        return [*ending, _DOUBTS[trial.doubt]]
    if trial.compared or trial.learning:
        return []
    return ["The failing code gives no gradients to compare with."]


def _extent(trial: Trial) -> list[str]:
    """What the trial covered, where that is not this fix alone over the whole run."""
    sentences = []
    if trial.backwards and not trial.ended_at:
        passes = "backward pass" if trial.backwards == 1 else f"{trial.backwards:,} backward passes"
        sentences.append(f"The trial covered the first {passes}.")
    if trial.with_later_fixes:
        others = count(trial.with_later_fixes, "other fix", "other fixes")
        sentences.append(f"The trial also had {others} from this report.")
    return sentences
