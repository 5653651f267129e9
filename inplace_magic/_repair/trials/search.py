"""Tries each proposal, follows it on to the bugs that it uncovers, and judges it against the reference run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..._facts import Finding, Fix, Graph, Site, Trial
from ..edits.candidate import Bug, Switch
from ..proposals import Proposal, propose
from ..source.differences import edits_between, line_origins
from ..source.documents import Document, Workspace
from .bench import Attempt, Bench
from .learning import Learned, difference
from .reachable import Unrepeatable

_FURTHER_BACKWARDS = 24  # after the one that went wrong
_MOST_RUNS = 48
_MOST_BUGS = 5  # behind one another
_MOST_NOISE = 1e-3  # between two runs of the same code, as on a GPU

_copies = itertools.count(1)


@dataclass(frozen=True)
class Version:
    """The program with some fixes applied."""

    workspace: Workspace
    switches: tuple[Switch, ...] = ()

    def plus(self, texts: dict[str, str], switch: Switch | None) -> Version:
        documents = [Document(where, f"<trial {next(_copies)} of {where}>", text) for where, text in texts.items()]
        return Version(self.workspace.with_documents(documents), (*self.switches, *filter(None, [switch])))


@dataclass(frozen=True)
class Uncovered:
    """A bug that shows only once earlier ones are fixed, in the lines of `version`."""

    finding: Finding
    graph: Graph | None
    version: Version
    proposal: Proposal | None


@dataclass(frozen=True)
class Result:
    proposal: Proposal
    learned: Learned | None  # None where the code did not get to its end
    uncovered: tuple[Uncovered, ...] = ()
    obstacle: str | None = None


class Search:
    def __init__(self, bench: Bench, own: str, original: Workspace, failed_at: int, on_run: Callable[[], None]) -> None:
        self._bench, self._own, self._original, self._on_run = bench, own, original, on_run
        self._backwards = failed_at + 1 + _FURTHER_BACKWARDS
        self._attempts: dict[object, Attempt] = {}
        self._origins = functools.cache(lambda document: line_origins(original[document.where], document))
        self._reference: Learned | None = None
        self._noise = 0.0

    def run_reference(self, finding: Finding) -> None:
        """Twice, since a comparison means nothing for code that does something else each time."""
        unedited = Version(self._original)
        first, second = self._run(unedited, copying=True), self._run(unedited, copying=True)
        causes = {self.cause(each, unedited) for each in first.diagnosis.findings}
        if not first.error and self.cause(finding, unedited) not in causes:
            raise Unrepeatable("the problem did not come back when the code ran again")
        if first.error and not first.diagnosis.findings:
            raise Unrepeatable(f"the code ended in {first.error} when it ran again")
        self._noise = difference(second.learned, first.learned).size
        if self._noise > _MOST_NOISE or first.error != second.error:
            raise Unrepeatable("the code gives other results each time it runs, even from the same state")
        if not first.error and (first.learned.gradients or first.learned.values):
            self._reference = first.learned

    def test(self, finding: Finding, proposal: Proposal) -> tuple[Fix, Result] | None:
        """None for a proposal that fails."""
        version, own = Version(self._original), self._original[self._own]
        edits = [edit for where, text in proposal.texts.items() for edit in edits_between(self._original[where], text)]
        is_rerun = all(self._bench.program.reruns(own, self._original[edit.where], edit.line) for edit in edits)
        if not (is_rerun or proposal.candidate.switch):
            raise Unrepeatable("the edit is to code that ran before the check")
        result = self._follow(version, proposal, {self.cause(finding, version)})
        if result is None:
            return None
        fix = result.proposal.as_fix(self._original)
        if result.learned is None:
            return replace(fix, unverified=result.obstacle), result
        trial = Trial(compared=False, with_later_fixes=len(result.uncovered))
        trial = trial if result.learned.is_whole else replace(trial, backwards=self._backwards)
        if self._reference is None:
            return replace(fix, trial=trial), result
        size, parameter, stopped, is_used = difference(result.learned, self._reference)
        if size <= 10 * self._noise and not stopped:
            return replace(fix, gradients="same", trial=replace(trial, compared=True)), result
        if is_used and not any(
            each and each.candidate.differs for each in (proposal, *(u.proposal for u in result.uncovered))
        ):
            return None  # it was meant to change nothing
        trial = replace(trial, compared=True, difference=size, parameter=parameter, stopped=stopped)
        return replace(fix, gradients="different", trial=trial), result

    def cause(self, finding: Finding, version: Version) -> object:
        site = finding.mutation.site
        return finding.kind, site and (site.where, self.original_line(site, version))

    def original_line(self, site: Site, version: Version) -> int:
        document = version.workspace.edited.get(site.where)
        return self._origins(document).get(site.line, site.line) if document else site.line

    def _follow(self, version: Version, proposal: Proposal, cured: set[object]) -> Result | None:
        fixed = version.plus(proposal.texts, proposal.candidate.switch)
        attempt = self._attempt(fixed)
        findings = attempt.diagnosis.findings
        if proposal.untidied and any(finding.kind == "freed_graph" for finding in findings):
            return self._follow(version, Proposal(proposal.candidate, proposal.untidied, None), cured)
        if any(self.cause(finding, fixed) in cured for finding in findings):
            return None
        if not findings and attempt.error:
            is_ours = attempt.error_line and self._is_new(fixed, *attempt.error_line)
            obstacle = f"this problem is gone, but the code then ends in {attempt.error}"
            return None if is_ours else Result(proposal, None, obstacle=obstacle)
        if not findings:
            return Result(proposal, attempt.learned)
        graph = None if findings[0].graph is None else attempt.diagnosis.graphs[findings[0].graph]
        bug = Bug(findings[0], graph, attempt.clues, fixed.workspace)
        for following in propose(bug) if len(cured) < _MOST_BUGS else ():
            rest = self._follow(fixed, following, {*cured, self.cause(findings[0], fixed)})
            if rest and rest.learned:
                return Result(
                    proposal, rest.learned, (Uncovered(findings[0], graph, fixed, rest.proposal), *rest.uncovered)
                )
        obstacle = "this problem is gone, but the next one in this report then stops the code"
        return Result(proposal, None, (Uncovered(findings[0], graph, fixed, None),), obstacle)

    def _is_new(self, version: Version, where: str, line: int) -> bool:
        return version.workspace[where].lines[line - 1] not in self._original[where].lines

    def _attempt(self, version: Version) -> Attempt:
        key = frozenset((where, document.text) for where, document in version.workspace.edited.items())
        if key not in self._attempts:
            if len(self._attempts) >= _MOST_RUNS:
                raise Unrepeatable(f"the limit of {_MOST_RUNS} trial runs was reached")
            self._attempts[key] = self._run(version, copying=False)
        return self._attempts[key]

    def _run(self, version: Version, copying: bool) -> Attempt:
        self._on_run()
        switches = list(version.switches)
        return self._bench.run(self._own, self._original, version.workspace, switches, self._backwards, copying)
