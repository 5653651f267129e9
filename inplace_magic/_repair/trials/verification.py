"""Turns the proposals for a diagnosis into measured, ranked fixes."""

from __future__ import annotations

from dataclasses import replace

from ..._diagnose.source import where_is
from ..._facts import Diagnosis, Finding, Fix
from ..._record.recorder import Recorder
from ..proposals import Proposal, shortlist
from ..source.documents import NoEdit, Workspace
from .bench import Bench
from .program import Program
from .progress import progress
from .reachable import Unrepeatable
from .search import Result, Search, Version
from .uncovered import restated

_Tested = tuple[Fix, Result]


class Verification:
    """Make it just before the checked code runs."""

    def __init__(self, program: Program, nan: bool) -> None:
        self.was_interrupted = False
        self._bench: Bench | None = None
        self._obstacle: str | None = None
        try:
            self._bench = Bench(program, nan)
        except Unrepeatable as obstacle:
            self._obstacle = str(obstacle)
        except Exception as error:  # some object does not let itself be read
            self._obstacle = f"the variables could not be saved ({type(error).__name__}: {error})"

    def filenames(self) -> dict[str, str]:
        filename = self._bench and self._bench.program.find_file()
        return {where_is(filename): filename} if isinstance(filename, str) else {}

    def apply(
        self, diagnosis: Diagnosis, proposals: list[list[Proposal]], workspace: Workspace, failed_at: int
    ) -> Diagnosis:
        tested: dict[int, _Tested | None] = {}  # by the id of a proposal
        search = None
        try:
            if Recorder.is_recording():
                raise Unrepeatable("another check is still running")
            own = next(iter(self.filenames()), None)
            if self._bench is None or own is None or workspace.load(own) is None:
                raise Unrepeatable(self._obstacle or "the source of the checked code was not found")
            with self._bench.in_use(), progress() as on_run:
                search = Search(self._bench, own, workspace, failed_at, on_run)
                search.run_reference(diagnosis.findings[0])
                for finding, options in zip(diagnosis.findings, proposals, strict=True):
                    _test_each(search, finding, options, workspace, tested)
        except Unrepeatable as obstacle:
            self._obstacle = str(obstacle)
        except KeyboardInterrupt:
            self._obstacle, self.was_interrupted = "the trial runs were interrupted", True
        rankings = [self._ranked(options, tested, workspace) for options in proposals]
        findings = [
            replace(finding, fixes=tuple(fix for fix, _ in ranking))
            for finding, ranking in zip(diagnosis.findings, rankings, strict=True)
        ]
        diagnosis = replace(diagnosis, findings=tuple(findings))
        best = [ranking[0] for ranking in rankings if ranking]
        return _with_uncovered(diagnosis, best, search, workspace) if search else diagnosis

    def _ranked(
        self, options: list[Proposal], tested: dict[int, _Tested | None], workspace: Workspace
    ) -> list[_Tested]:
        untested = [each for each in options if id(each) not in tested]
        outcomes = [outcome for each in options if (outcome := tested.get(id(each)))]
        outcomes += [(replace(p.as_fix(workspace), unverified=self._obstacle), Result(p, None)) for p in untested]
        if any(fix.trial for fix, _ in outcomes):
            outcomes = [(fix, result) for fix, result in outcomes if not result.obstacle]
        outcomes.sort(key=lambda outcome: _rank(outcome[0]))
        kept = shortlist([result.proposal for _, result in outcomes])
        return [(fix, result) for fix, result in outcomes if any(result.proposal is each for each in kept)]


def _rank(fix: Fix) -> tuple[bool, bool, bool, int]:
    if fix.trial is None:
        return True, False, False, 0
    return False, bool(fix.trial.stopped), fix.gradients == "different", fix.trial.with_later_fixes


def _test_each(
    search: Search, finding: Finding, options: list[Proposal], workspace: Workspace, tested: dict[int, _Tested | None]
) -> None:
    for proposal in options:
        try:
            tested[id(proposal)] = search.test(finding, proposal)
        except Unrepeatable as obstacle:
            tested[id(proposal)] = replace(proposal.as_fix(workspace), unverified=str(obstacle)), Result(proposal, None)
        except NoEdit:
            tested[id(proposal)] = None


def _with_uncovered(diagnosis: Diagnosis, best: list[_Tested], search: Search, workspace: Workspace) -> Diagnosis:
    findings, graphs = list(diagnosis.findings), list(diagnosis.graphs)
    for fix, result in best:
        for uncovered in result.uncovered:
            known = {search.cause(finding, Version(workspace)) for finding in findings}
            if search.cause(uncovered.finding, uncovered.version) not in known:
                finding, graph = restated(uncovered, fix, search, workspace)
                findings.append(replace(finding, graph=len(graphs) if graph else None, uncovered=True))
                graphs += [graph] if graph else []
    return replace(diagnosis, findings=tuple(findings), graphs=tuple(graphs))
