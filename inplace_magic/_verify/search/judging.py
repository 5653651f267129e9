"""Gives a fix its verdict, from the trial in which its bug was gone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._facts import Fix, Trial
from ..._fix.proposals import Proposal
from ..learning import TrialLearning
from ..protocol import TrialResult
from .comparison import GradientComparison
from .edited_program import EditedProgram
from .reference import ReferenceRun


def judged(
    fix: Fix, proposals: Sequence[Proposal], program: EditedProgram, result: TrialResult, reference: ReferenceRun
) -> Fix | None:
    """The fix with its verdict; None if it changes gradients that it was meant to keep.

    `program` gave `result`, and has all the `proposals`: that of the fix, then those for the bugs that it uncovered.
    """
    gradients = result.gradients
    trial = Trial(
        compared=False,
        with_later_fixes=len(proposals) - 1,
        backwards=None if gradients.is_whole else gradients.backwards,
    )
    comparison = reference.compare(gradients)
    if comparison is None:
        measured = replace(fix, trial=_with_learning(trial, result.learning, reference.result.learning))
    elif comparison.verdict == "unknown":
        measured = replace(fix, trial=replace(trial, doubt="unseeded" if comparison.is_noisy else "rounding"))
    elif reference.hidden_effect in ("wrong_gradient", "straight_through"):
        measured = _beside_true_gradient(fix, trial, comparison, result, reference)
    elif comparison.verdict == "different" and comparison.is_used and not _is_meant_to_differ(proposals):
        return None
    else:
        measured = _compared(fix, trial, comparison)

    if measured.gradients == "different" and not measured.is_verified:
        return measured
    if result.ending.is_early and not gradients.repeats_after(reference.failing_call):
        return replace(fix, trial=replace(trial, doubt="one_step", ended_at=program.in_words(result.ending)))
    if measured.is_verified and _may_change_later(proposals, result, reference):
        return replace(fix, trial=replace(trial, doubt="may_change"))
    if measured.is_verified and reference.hidden_effect == "unknown":
        return replace(fix, trial=replace(trial, doubt="hidden_write"))
    return measured


def _compared(fix: Fix, trial: Trial, comparison: GradientComparison) -> Fix:
    trial = replace(
        trial,
        compared=True,
        difference=comparison.size,
        parameter=comparison.parameter,
        stopped=comparison.stopped,
        backwards=comparison.backwards or trial.backwards,
    )
    return replace(fix, gradients="same" if comparison.verdict == "same" else "different", trial=trial)


def _with_learning(trial: Trial, ours: TrialLearning, failed: TrialLearning) -> Trial:
    return replace(
        trial,
        learning=ours.layers(ours.learning),
        stopped=ours.layers(ours.idle & failed.due),
        idle=ours.layers(ours.idle - failed.due),
        doubled=ours.layers(ours.doubled),
    )


def _beside_true_gradient(
    fix: Fix, trial: Trial, as_written: GradientComparison, result: TrialResult, reference: ReferenceRun
) -> Fix:
    """The verdict where the code hides a write from autograd, so that its own gradients are not the true ones."""
    if as_written.verdict == "same":
        return replace(fix, trial=replace(trial, doubt="stays_hidden"))
    is_true = reference.hidden_effect == "wrong_gradient" and reference.is_true_gradient(result.gradients)
    return _compared(fix, replace(trial, has_true_gradient=is_true), as_written)


def _is_meant_to_differ(proposals: Sequence[Proposal]) -> bool:
    return any(proposal.verdict.grade == "changes" for proposal in proposals)


def _may_change_later(proposals: Sequence[Proposal], result: TrialResult, reference: ReferenceRun) -> bool:
    """Whether the fixes make a change that equal gradients do not disprove.

    One that the graph shows is there even while its term of the loss has a weight of zero. One of values is disproved
    only by the whole run, unless it is the very change that makes the gradient true.
    """
    if any(proposal.verdict.changes for proposal in proposals):
        return True
    return _is_meant_to_differ(proposals) and not (result.gradients.is_whole or reference.result.hidden_writes)
