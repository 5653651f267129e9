"""The reference run, in which every backward sees the values that its forward saw."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from .._facts import Finding
from .comparison import Comparison, compare
from .edited_program import EditedProgram
from .gradients import Gradients
from .guard.hiding import Hiding
from .obstacles import Obstacle
from .protocol import Ending, Start, TrialResult
from .trials import RealRun, Trials

_OBSERVED_CALLS = 8  # backward calls before the first that went wrong


@dataclass
class Reference:
    trials: Trials
    program: EditedProgram  # with no edit
    failing_call: int
    start: Start  # with which the problem came back, and so the one for every other trial
    result: TrialResult

    @classmethod
    def run(cls, trials: Trials, real: RealRun, program: EditedProgram, finding: Finding) -> Reference:
        """It also checks the copy: if the problem does not come back, no trial can show that it is gone."""
        references = []
        for start in _starts(real):
            result = trials.run(program, start, is_reference=True)
            reference = cls(trials, program, max(real.failing_calls), start, result)
            has_unrelated_error = result.diagnosis.ended_by is not None
            if reference._shows(finding) and not has_unrelated_error:
                return reference
            references.append(reference)
            if "time limit" in result.ending.reason:
                break
        if shown := [reference for reference in references if reference._shows(finding)]:
            return shown[0]
        ending = max(references, key=lambda reference: reference.result.gradients.backwards).result.ending
        if ending.kind in ("blocked", "error", "earlier_graph"):
            raise Obstacle(f"in a trial, {in_words(ending, program)}")
        raise Obstacle("the problem did not come back when the code ran again")

    def compare(self, gradients: Gradients) -> Comparison | None:
        """None where the code as written gives no gradients to compare with."""
        if self.result.ending.kind in ("error", "earlier_graph") or not self.result.gradients.measurements:
            return None
        comparison = compare(gradients, self.result.gradients, None, self.failing_call)
        if comparison.verdict == "same":
            return comparison
        return compare(gradients, self.result.gradients, self._repeat, self.failing_call)

    @functools.cached_property
    def _repeat(self) -> Gradients:
        """A second run, which is needed only to tell a difference from noise."""
        return self.trials.run(self.program, self.start, is_reference=True).gradients

    def _shows(self, finding: Finding) -> bool:
        """A graph from before the check does not travel, so a problem within it shows only as reaching it."""
        causes = {self.program.cause(each)[:3] for each in self.result.diagnosis.findings}
        is_in_earlier_graph = self.result.ending.kind == "earlier_graph" and finding.consumer.site is None
        return self.program.cause(finding)[:3] in causes or (is_in_earlier_graph and finding.graph is not None)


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


def in_words(ending: Ending, program: EditedProgram) -> str:
    """As in "line 7 of Cell In[2] reads input"."""
    if ending.where is None:
        return f"the code {ending.reason}"
    return f"line {program.original_line(ending.where, ending.line)} of {ending.where} {ending.reason}"
