"""The reference run, in which every backward sees the values that its forward saw."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Literal

from ..._facts import Finding
from ..._render.messages import unverified
from ..gradients import TrialGradients
from ..guard.hiding import Hiding
from ..obstacles import Obstacle
from ..protocol import Ending, Start, TrialResult
from .comparison import GradientComparison, compare
from .edited_program import EditedProgram
from .trials import RealRun, Trials

_OBSERVED_CALLS = 8  # backward calls before the first that went wrong


@dataclass
class ReferenceRun:
    trials: Trials
    program: EditedProgram  # with no edit
    failing_call: int
    start: Start  # with which the problem came back, and so the one for every other trial
    result: TrialResult

    @classmethod
    def run(cls, trials: Trials, real: RealRun, program: EditedProgram, finding: Finding) -> ReferenceRun:
        """It also checks the copy: if the problem does not come back, no trial can show that it is gone."""
        references = []
        for start in _starts(real):
            result = trials.run(program, start, is_reference=True)
            reference = cls(trials, program, max(real.failing_calls), start, result)
            references.append(reference)
            has_unrelated_error = result.diagnosis.ended_by is not None
            if _shows(finding, result, program) and not has_unrelated_error:
                return reference
            if result.ending.kind == "timed_out":
                break
        if shown := [each for each in references if _shows(finding, each.result, program)]:
            return shown[0]
        # The hooks that keep a reference's values hide some problems from a check, which a plain run still has.
        furthest = max(references, key=lambda reference: reference.result.gradients.backwards)
        if furthest._has_gradients() and furthest._shows_plainly(finding):
            return furthest
        ending = furthest.result.ending
        if ending.is_early:
            raise Obstacle(unverified.trial_stopped(program.in_words(ending), is_past_failure=False))
        raise Obstacle(unverified.DID_NOT_RECUR)

    def compare(self, gradients: TrialGradients) -> GradientComparison | None:
        """None where the code as written gives no gradients to compare with."""
        if not self._has_gradients():
            return None
        comparison = compare(gradients, self.result.gradients, None, self.failing_call)
        if comparison.verdict == "same":
            return comparison
        return compare(gradients, self.result.gradients, self._repeat, self.failing_call)

    def ends_alike(self, ending: Ending, edited: EditedProgram) -> bool:
        """Whether the code as written raises the same error at the same line, so that no fix is its cause."""
        own = self.result.ending
        is_same_line = self.program.place_of(own) == edited.place_of(ending)
        return self._has_gradients() and own.error_type == ending.error_type and is_same_line

    @functools.cached_property
    def hidden_effect(self) -> Literal["wrong_gradient", "straight_through", "unknown"] | None:
        """What it does to this run's gradients that autograd misses some writes. None where it does nothing."""
        writes = self.result.hidden_writes
        if not writes:
            return None
        if any(write.route == "numpy" for write in writes):  # no trial can show that to autograd
            return "unknown"
        comparison = self.compare(self._true_gradients)
        if comparison is None or comparison.verdict == "unknown":
            return "unknown"
        if comparison.verdict == "same":
            return None
        if comparison.stopped or any(write.has_zero_gradient for write in writes):
            return "straight_through"
        return "wrong_gradient"

    def is_true_gradient(self, gradients: TrialGradients) -> bool:
        return compare(gradients, self._true_gradients, None, self.failing_call).verdict == "same"

    @functools.cached_property
    def _true_gradients(self) -> TrialGradients:
        """Those of a run in which autograd sees the hidden writes."""
        sites = tuple(write.site for write in self.result.hidden_writes if write.site)
        start = replace(self.start, records_from=0)
        return self.trials.run(self.program, start, is_reference=True, visible_writes=sites).gradients

    @functools.cached_property
    def _repeat(self) -> TrialGradients:
        """A second run, which is needed only to tell a difference from noise."""
        return self.trials.run(self.program, self.start, is_reference=True).gradients

    def _has_gradients(self) -> bool:
        """An error that is not one of autograd's leaves the gradients before it as they should be."""
        result = self.result
        if result.ending.kind == "error":
            is_unrelated = result.diagnosis.ended_by is not None and result.diagnosis.raised_in is None
            if not (is_unrelated and result.gradients.backwards > self.failing_call):
                return False
        return result.ending.kind != "earlier_graph" and bool(result.gradients.measurements)

    def _shows_plainly(self, finding: Finding) -> bool:
        return _shows(finding, self.trials.run(self.program, self.start, is_reference=False), self.program)


def _shows(finding: Finding, result: TrialResult, program: EditedProgram) -> bool:
    """A graph from before the check does not travel, so a problem within it shows only as reaching it."""
    causes = {program.cause(each)[:3] for each in result.diagnosis.findings}
    is_in_earlier_graph = result.ending.kind == "earlier_graph" and finding.consumer.site is None
    return program.cause(finding)[:3] in causes or (is_in_earlier_graph and finding.graph is not None)


def _starts(real: RealRun) -> list[Start]:
    """The ways to begin a trial, the quickest and most faithful first."""
    late = max(0, min(real.failing_calls) - _OBSERVED_CALLS)
    new_files = Hiding(real.began_at, includes_rewritten=False)
    starts = [
        Start(records_from=late, hiding=new_files),
        Start(records_from=0, hiding=new_files),  # the spoiled graph is older than that
        Start(records_from=0, hiding=Hiding(real.began_at, includes_rewritten=True)),  # it resumes from its own end
        Start(records_from=0, hiding=None),  # it needs a file that the real run has replaced or downloaded
    ]
    return list(dict.fromkeys(starts))
