"""The words for what `--verify` has measured of a fix."""

from __future__ import annotations

from ..._facts import Fix, Trial
from .phrases import count, joined, layer_list, percent

_DOUBTS = {
    "unseeded": (
        "The gradients were not compared, because the code gives different numbers on each run. "
        "Seed its random numbers, as with `env.reset(seed=0)`, and check again."
    ),
    "rounding": "The gradients were not compared at the failing step, because rounding errors had grown too large.",
    "one_step": "One training step is not enough to verify a fix.",
    "may_change": "The gradients were the same in this test, but they may differ in a longer run.",
    "hidden_write": "The gradients could not be checked, because the code changes a tensor without torch seeing it.",
    "stays_hidden": (
        "Torch still does not see the in-place change, so the gradients ignore that change. "
        "Keep this fix only if you want that, as in a straight-through estimator."
    ),
}


def verdict_of(fix: Fix, how_to_test: str | None) -> str:
    """What is known of a fix, in sentences. Only one with correct gradients is called verified."""
    trial = fix.trial
    if trial is None:
        return _untested(fix, how_to_test)
    if fix.is_verified:
        sentences = ["Verified: the error is gone, and the gradients are correct."]
    else:
        sentences = [_tested(fix, trial), *_harms(trial), *_doubt(trial)]
    return " ".join([*sentences, *_extent(trial)])


def _untested(fix: Fix, how_to_test: str | None) -> str:
    if fix.unverified:
        return f"Not verified: {fix.unverified}."
    verdict = "Not tested, but should keep the training that you wrote." if fix.grade == "keeps" else "Not tested."
    return joined(verdict, how_to_test, by=" ")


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
        ending = [f"The test ended where {trial.ended_at}."] if trial.ended_at else []
        return [*ending, _DOUBTS[trial.doubt]]
    if trial.compared or trial.learning:
        return []
    return ["The gradients were not checked, because the failing code gives none to compare with."]


def _extent(trial: Trial) -> list[str]:
    """What the trial covered, where that is not this fix alone over the whole run."""
    sentences = []
    if trial.backwards and not trial.ended_at:
        passes = "backward pass" if trial.backwards == 1 else f"{trial.backwards:,} backward passes"
        sentences.append(f"The test covered the first {passes}.")
    if trial.with_later_fixes:
        others = count(trial.with_later_fixes, "other fix", "other fixes")
        sentences.append(f"The test also included {others} from this report.")
    return sentences
