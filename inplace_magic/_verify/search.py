"""Tries a proposal, follows it on to the bugs that it uncovers, and judges it against the reference run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._facts import Finding, Fix, Graph, Trial
from .._fix.proposals import Proposal, propose
from .._fix.request import FixRequest
from .._util.internal_errors import InternalErrors
from .edited_program import Cause, EditedProgram
from .gradients import Gradients
from .protocol import TrialResult
from .reference import Reference, in_words

_MOST_BUGS = 8  # behind one another


@dataclass(frozen=True)
class Uncovered:
    """A bug that shows only once earlier ones are fixed, in the lines of `program`."""

    finding: Finding
    graph: Graph | None
    program: EditedProgram
    proposal: Proposal | None


@dataclass(frozen=True)
class Cure:
    """A proposal that makes its own bug go away, and what happens then."""

    proposal: Proposal
    gradients: Gradients | None  # None where something else then stops the code
    uncovered: tuple[Uncovered, ...] = ()
    obstacle: str | None = None


class Search:
    def __init__(self, reference: Reference, internal_errors: InternalErrors) -> None:
        self._reference = reference
        self._internal_errors = internal_errors
        self._results: dict[object, TrialResult] = {}

    def test(self, finding: Finding, proposal: Proposal) -> tuple[Fix, Cure] | None:
        """None for a proposal that fails."""
        original = self._reference.program
        cure = self._follow(original, proposal, [original.cause(finding)])
        if cure is None:
            return None
        fix = cure.proposal.as_fix(original.workspace)
        if cure.gradients is None:
            return replace(fix, unverified=cure.obstacle), cure
        cut_at = None if cure.gradients.is_whole else cure.gradients.backwards
        trial = Trial(compared=False, with_later_fixes=len(cure.uncovered), backwards=cut_at)
        comparison = self._reference.compare(cure.gradients)
        if comparison is None:
            return replace(fix, trial=trial), cure
        if comparison.verdict == "unknown":
            return replace(fix, trial=replace(trial, doubt="unseeded" if comparison.is_noisy else "rounding")), cure
        if comparison.verdict == "different" and comparison.is_used and not _is_meant_to_differ(cure):
            return None
        trial = replace(
            trial,
            compared=True,
            difference=comparison.size,
            parameter=comparison.parameter,
            stopped=comparison.stopped,
            backwards=comparison.backwards or cut_at,
        )
        return replace(fix, gradients=comparison.verdict, trial=trial), cure

    def _follow(self, program: EditedProgram, proposal: Proposal, cured: list[Cause]) -> Cure | None:
        """`cured` are the bugs that must be gone, of which the last is this proposal's."""
        edited = program.plus(proposal)
        result = self._run(edited)
        findings = result.diagnosis.findings
        if proposal.untidied and any(finding.kind == "freed_graph" for finding in findings):
            return self._follow(program, proposal.untidied, cured)
        if any(edited.cause(finding) in cured for finding in findings):
            return None
        if findings:
            return self._follow_next_bug(edited, proposal, result, cured)
        return self._without_findings(edited, proposal, result)

    def _without_findings(self, edited: EditedProgram, proposal: Proposal, result: TrialResult) -> Cure | None:
        ending = result.ending
        has_passed = result.gradients.backwards > self._reference.failing_call
        if ending.kind in ("finished", "enough") or (ending.kind == "blocked" and has_passed):
            return Cure(proposal, result.gradients)
        is_in_the_edit = ending.where is not None and ending.line in edited.new_lines(ending.where)
        if ending.kind == "error" and is_in_the_edit and "NameError" not in ending.reason:  # the copy may lack a name
            return None
        lead = "this problem is gone, but then" if has_passed else "in a trial,"
        return Cure(proposal, None, obstacle=f"{lead} {in_words(ending, edited)}")

    def _follow_next_bug(
        self, edited: EditedProgram, proposal: Proposal, result: TrialResult, cured: list[Cause]
    ) -> Cure | None:
        finding = result.diagnosis.findings[0]
        graph = None if finding.graph is None else result.diagnosis.graphs[finding.graph]
        cause = edited.cause(finding)
        is_on_same_line = cause[:3] == cured[-1][:3]  # another layer of one Sequential; the report has one finding
        request = FixRequest(finding, graph, result.fix_context, edited.workspace)
        proposals = propose(request, self._internal_errors).offered if len(cured) < _MOST_BUGS else []
        for following in proposals:
            rest = self._follow(edited, following, [*cured, cause])
            if rest is None or rest.gradients is None:
                continue
            if is_on_same_line:
                return replace(rest, proposal=proposal.followed_by(rest.proposal))
            uncovered = Uncovered(finding, graph, edited, rest.proposal)
            return Cure(proposal, rest.gradients, (uncovered, *rest.uncovered))
        if is_on_same_line:
            return Cure(proposal, None, obstacle=f"this layer is cured, but `{cause[3]}` then makes the same mistake")
        obstacle = "this problem is gone, but the next one in this report then stops the code"
        return Cure(proposal, None, (Uncovered(finding, graph, edited, None),), obstacle)

    def _run(self, edited: EditedProgram) -> TrialResult:
        key = frozenset((where, document.text) for where, document in edited.workspace.edited.items())
        if key not in self._results:
            self._results[key] = self._reference.trials.run(edited, self._reference.start, is_reference=False)
        return self._results[key]


def _is_meant_to_differ(cure: Cure) -> bool:
    proposals = [cure.proposal, *(each.proposal for each in cure.uncovered)]
    return any(proposal and proposal.verdict.grade == "changes" for proposal in proposals)
