"""Turns the proposals for a diagnosis into measured, ranked fixes."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from typing import IO

from .._facts import Diagnosis, Finding, Fix
from .._fix.editing.differences import edits_between
from .._fix.own_patch import OwnPatch
from .._fix.proposals import Proposal, combined, fix_for_all, shortlist
from .._fix.workspace import NoEdit, Workspace
from .._options import Options
from .._render.messages import unverified
from .._source.documents import where_is
from .._source.tree import covers, is_in_function
from .._util.internal_errors import InternalErrors
from .copying.extras import Extras
from .copying.saving import save_copy
from .copying.settings import Surroundings
from .obstacles import Obstacle
from .program import Program, checked_statements
from .progress import ShowProgress
from .search import patch_trial
from .search.edited_program import EditedProgram
from .search.following import Cure, Search
from .search.reference import ReferenceRun
from .search.room import memory_in_use, require_room
from .search.runner import TrialRunner
from .search.trials import LimitReached, RealRun, Trials
from .search.uncovered import restated

_Tested = tuple[Fix, Cure]

_FILE_CLOCK_TICK = 0.02  # seconds
_QUICK_SECONDS = 2.0  # where a trial takes longer, the first verified fix ends the search


class Verification:
    """Make it just before the checked code runs, since it takes the copy."""

    def __init__(self, program: Program, options: Options) -> None:
        self.was_interrupted = False
        self._find_file, self._block_line, self._checks_nan = program.find_file, program.block_line, options.nan
        self._allows_unsealed = options.allow_unsealed
        self._copy: IO[bytes] | None = None
        self._obstacle: str | None = None  # why the proposals that have no verdict have none
        self._tested: dict[Proposal, _Tested | None] = {}
        self._imported_before = set(sys.modules)
        self._extras = Extras(program)
        try:
            self._surroundings = Surroundings.now()
            self._copy = save_copy(program)
        except Obstacle as obstacle:
            self._obstacle = str(obstacle)
        except Exception as error:  # such as a full disk; the checked code must still run
            self._obstacle = unverified.could_not_copy(error)
        self._memory_before = memory_in_use()
        self._began_at = time.time_ns()
        time.sleep(_FILE_CLOCK_TICK)  # so that each file of the real run bears a later time

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def apply(
        self,
        diagnosis: Diagnosis,
        proposals: list[list[Proposal]],
        workspace: Workspace,
        failing_calls: tuple[int, ...],
        seconds: float,
        internal_errors: InternalErrors,
        own_patch: OwnPatch | None,
        show: ShowProgress,
    ) -> Diagnosis:
        """`proposals` has a list for each finding. The real run took `seconds` to get to its last finding."""
        patch_verdict = None
        try:
            if self._copy:
                require_room(self._memory_before, self._copy.seek(0, os.SEEK_END))
                real = self._real_run(workspace, failing_calls, seconds)
                with TrialRunner.started(self._copy, self._allows_unsealed) as runner:
                    show("running your code on a copy, for the gradients to compare with...")
                    trials, program = Trials(runner, real, workspace), EditedProgram(workspace)
                    search = Search(ReferenceRun.run(trials, real, program, diagnosis.findings[0]), internal_errors)
                    if own_patch:
                        show(f"trying your patch, {own_patch.name}")
                        patch_verdict = patch_trial.tried(own_patch, diagnosis.findings, proposals, search, workspace)
                    self._test_all(diagnosis, proposals, search, real, workspace, show)
        except Obstacle as obstacle:
            self._obstacle = str(obstacle)
        except OSError as error:
            self._obstacle = unverified.could_not_run(error)
        except KeyboardInterrupt:
            self._obstacle, self.was_interrupted = unverified.INTERRUPTED, True
        if own_patch:
            diagnosis = replace(diagnosis, own_patch=patch_verdict or patch_trial.untried(own_patch, self._obstacle))
        rankings = [self._ranked(options, workspace) for options in proposals]
        findings = [
            replace(finding, fixes=tuple(fix for fix, _ in ranking))
            for finding, ranking in zip(diagnosis.findings, rankings, strict=True)
        ]
        best = [ranking[0] for ranking in rankings if ranking]
        diagnosis = _with_uncovered(replace(diagnosis, findings=tuple(findings)), best, workspace)
        if len(diagnosis.findings) > 1 and best and best[0][0].trial:
            return replace(diagnosis, all_fixes=_verified_together(*best[0], workspace))
        # What was combined before the trials may hold a fix that they have dropped.
        return replace(
            diagnosis, all_fixes=combined([[cure.proposal for _, cure in each] for each in rankings], workspace)
        )

    def _real_run(self, workspace: Workspace, failing_calls: tuple[int, ...], seconds: float) -> RealRun:
        filename = self._find_file()
        where = where_is(filename) if filename else ""
        if filename:
            workspace.filenames[where] = filename
        if workspace.load(where) is None:
            raise Obstacle(unverified.NO_SOURCE)
        return RealRun(
            surroundings=self._surroundings,
            extras=self._extras,
            began_at=self._began_at,
            where=where,
            block_line=self._block_line,
            checks_nan=self._checks_nan,
            failing_calls=failing_calls,
            seconds=seconds,
        )

    def _test_all(
        self,
        diagnosis: Diagnosis,
        proposals: list[list[Proposal]],
        search: Search,
        real: RealRun,
        workspace: Workspace,
        show: ShowProgress,
    ) -> None:
        total = sum(map(len, proposals))
        for finding, options in zip(diagnosis.findings, proposals, strict=True):
            for proposal in options:
                show(f"trying fix {len(self._tested) + 1} of {total}: {proposal.candidate.summary}")
                started = time.monotonic()
                tested = self._tested[proposal] = self._test(search, finding, proposal, real, workspace)
                if tested and tested[0].is_verified and time.monotonic() - started > _QUICK_SECONDS:
                    self._obstacle = unverified.NOT_TRIED
                    break

    def _test(
        self, search: Search, finding: Finding, proposal: Proposal, real: RealRun, workspace: Workspace
    ) -> _Tested | None:
        try:
            if not proposal.candidate.switch:
                self._require_rerun(proposal, real, workspace)
            return search.test(finding, proposal)
        except LimitReached:
            raise
        except Obstacle as obstacle:
            return _untested(proposal, workspace, str(obstacle))
        except NoEdit:
            return None

    def _require_rerun(self, proposal: Proposal, real: RealRun, workspace: Workspace) -> None:
        """A trial sees an edit in the checked code, in a function, and in a module that the checked code imports."""
        newly_imported = sys.modules.keys() - self._imported_before
        imported_files = {getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in newly_imported}
        for where, text in proposal.texts.items():
            document, is_own = workspace[where], where == real.where
            if document.filename in imported_files or (is_own and real.block_line is None):
                continue
            checked = checked_statements(document, real.block_line) if is_own else []
            for edit in edits_between(document, text):
                is_checked = any(covers(statement, edit.line) for statement in checked)
                if not (is_checked or is_in_function(document.tree, edit.line, real.block_line if is_own else None)):
                    raise Obstacle(unverified.edit_ran_earlier(where, edit.line))

    def _ranked(self, options: list[Proposal], workspace: Workspace) -> list[_Tested]:
        outcomes = [outcome for each in options if (outcome := self._tested.get(each))]
        outcomes += [_untested(each, workspace, self._obstacle) for each in options if each not in self._tested]
        if any(fix.trial for fix, _ in outcomes):
            outcomes = [(fix, cure) for fix, cure in outcomes if not cure.obstacle]
        outcomes.sort(key=lambda outcome: _rank(outcome[0]))
        kept = shortlist([cure.proposal for _, cure in outcomes])
        return [(fix, cure) for fix, cure in outcomes if cure.proposal in kept]


def _untested(proposal: Proposal, workspace: Workspace, reason: str | None) -> _Tested:
    return replace(proposal.as_fix(workspace), unverified=reason), Cure(proposal, None)


def _rank(fix: Fix) -> tuple[int, ...]:
    """Lowest for the best. Among equals, the rules' own order stands."""
    trial = fix.trial
    if trial is None:
        return (1,)
    is_changed = fix.gradients == "different" or trial.doubt == "may_change"
    return 0, trial.shows_harm, not fix.is_verified, is_changed and not fix.is_verified, trial.with_later_fixes


def _verified_together(first: Fix, cure: Cure, workspace: Workspace) -> Fix:
    """The very program that ran clean in the first fix's trial."""
    proposals = cure.proposals
    texts = {where: text for proposal in proposals for where, text in proposal.texts.items()}
    trial = first.trial and replace(first.trial, with_later_fixes=0)
    return replace(fix_for_all(proposals, texts, workspace), gradients=first.gradients, trial=trial)


def _with_uncovered(diagnosis: Diagnosis, best: list[_Tested], workspace: Workspace) -> Diagnosis:
    findings, graphs = list(diagnosis.findings), list(diagnosis.graphs)
    for fix, cure in best:
        for uncovered in cure.uncovered:
            finding, graph = restated(uncovered, fix, workspace)
            if all(finding.cause != known.cause for known in findings):
                findings.append(replace(finding, graph=len(graphs) if graph else None, uncovered=True))
                graphs += [graph] if graph else []
    return replace(diagnosis, findings=tuple(findings), graphs=tuple(graphs))
