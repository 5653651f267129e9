"""Tries a proposal, follows it on to the bugs that it uncovers, and judges it against the reference run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._facts import Finding, Fix, Graph
from ..._fix.proposals import Proposal, propose
from ..._fix.request import FixRequest
from ..._render.messages import unverified
from ..._util.internal_errors import InternalErrors
from ..protocol import TrialResult
from .edited_program import CauseKey, EditedProgram
from .judging import judged
from .reference import ReferenceRun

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
    run: tuple[EditedProgram, TrialResult] | None  # with no finding left; None where something else stops the code
    uncovered: tuple[Uncovered, ...] = ()
    obstacle: str | None = None

    @property
    def proposals(self) -> list[Proposal]:
        """Its own, then those for the bugs that it uncovers."""
        return [self.proposal, *(each.proposal for each in self.uncovered if each.proposal)]


class Search:
    def __init__(self, reference: ReferenceRun, internal_errors: InternalErrors) -> None:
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
        if cure.run is None:
            return replace(fix, unverified=cure.obstacle), cure
        measured = judged(fix, cure.proposals, *cure.run, self._reference)
        return None if measured is None else (measured, cure)

    def _follow(self, program: EditedProgram, proposal: Proposal, cured: list[CauseKey]) -> Cure | None:
        """`cured` are the bugs that must be gone, of which the last is this proposal's."""
        edited = program.plus(proposal)
        result = self.run(edited)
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
        is_not_the_edits = ending.kind in ("blocked", "timed_out") or self._reference.ends_alike(ending, edited)
        if not ending.is_early or (has_passed and is_not_the_edits):
            return Cure(proposal, (edited, result))
        is_in_the_edit = ending.where is not None and ending.line in edited.new_lines(ending.where)
        if ending.kind == "error" and is_in_the_edit and ending.error_type != "NameError":  # the copy may lack a name
            return None
        return Cure(proposal, None, obstacle=unverified.trial_stopped(edited.in_words(ending), has_passed))

    def _follow_next_bug(
        self, edited: EditedProgram, proposal: Proposal, result: TrialResult, cured: list[CauseKey]
    ) -> Cure | None:
        finding = result.diagnosis.findings[0]
        graph = None if finding.graph is None else result.diagnosis.graphs[finding.graph]
        cause = edited.cause(finding)
        is_on_same_line = cause[:3] == cured[-1][:3]  # another layer of one Sequential; the report has one finding
        request = FixRequest(finding, graph, result.fix_context, edited.workspace)
        proposals = propose(request, self._internal_errors).offered if len(cured) < _MOST_BUGS else []
        for following in proposals:
            rest = self._follow(edited, following, [*cured, cause])
            if rest is None or rest.run is None:
                continue
            if is_on_same_line:
                return replace(rest, proposal=proposal.followed_by(rest.proposal))
            uncovered = Uncovered(finding, graph, edited, rest.proposal)
            return Cure(proposal, rest.run, (uncovered, *rest.uncovered))
        if is_on_same_line:
            return Cure(proposal, None, obstacle=unverified.next_layer_fails(cause[3]))
        return Cure(proposal, None, (Uncovered(finding, graph, edited, None),), unverified.NEXT_PROBLEM_STOPS)

    def run(self, edited: EditedProgram) -> TrialResult:
        key = frozenset((where, document.text) for where, document in edited.workspace.edited.items())
        if key not in self._results:
            self._results[key] = self._reference.trials.run(edited, self._reference.start, is_reference=False)
        return self._results[key]
