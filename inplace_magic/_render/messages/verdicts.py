"""The words for what `--verify` has measured of a fix, and for what stood in its way."""

from __future__ import annotations

from ..._facts import Fix, Trial
from .phrases import count, layer_list, percent

# Each obstacle is a clause that follows "Not verified:". A saved report holds the clause itself.
DID_NOT_RECUR = "the problem did not come back when the code ran again"
NEXT_PROBLEM_STOPS = "this problem is gone, but the next one in this report then stops the code"
OVERLAPS_EARLIER_FIX = "it overlaps the fix above; apply that one and check again"
TRIAL_HUNG = "a trial hung beyond its time limit"
INTERRUPTED = "the trials were interrupted"
NOT_FINISHED = "its trial has not finished yet"
NOTHING_TO_CURE = "the run without the patch had no finding, so there is nothing to cure"
NO_SOURCE = "the source of the checked code was not found"
NOT_TRIED = "not tried, since a trial is slow and another fix is verified"

# The subject of these is a line of the user's, as in `at_line`.
NO_THREAD = "waits for another thread, and a trial has none of those that were started before the check"
OUT_OF_MEMORY = "needs more memory than is free for a trial"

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
        passes = count(trial.backwards, "backward pass", "backward passes").removeprefix("1 ")
        sentences.append(f"The trial covered the first {passes}.")
    if trial.with_later_fixes:
        others = count(trial.with_later_fixes, "other fix", "other fixes")
        sentences.append(f"The trial also had {others} from this report.")
    return sentences


def at_line(where: str | None, line: int, action: str) -> str:
    """As in "line 7 of Cell In[2] reads input"."""
    return f"the code {action}" if where is None else f"line {line} of {where} {action}"


def trial_stopped(event: str, is_past_failure: bool) -> str:
    return f"this problem is gone, but then {event}" if is_past_failure else f"in a trial, {event}"


def next_layer_fails(layer: str | None) -> str:
    return f"this layer is cured, but `{layer}` then makes the same mistake"


def edit_ran_earlier(where: str, line: int) -> str:
    return f"the edit is to line {line} of {where}, which ran before the check"


def too_many_trials(most: int) -> str:
    return f"the limit of {most} trials was reached"


def out_of_time(seconds: float) -> str:
    return f"the trials reached their time limit of {seconds:,.0f} s"


def no_room(device: str, needed: str, free: str) -> str:
    memory = "memory" if device == "cpu" else f"the memory of {device}"
    return f"a trial would take {needed} of {memory}, and {free} is free. Check again with a smaller batch"


def could_not_copy(error: BaseException) -> str:
    return f"the variables could not be copied ({type(error).__name__}: {error})"


def could_not_run(error: BaseException) -> str:
    return f"the trials could not run ({error})"


def failed_in_trial(fault: str) -> str:
    return f"inplace_magic failed in a trial ({fault})"
