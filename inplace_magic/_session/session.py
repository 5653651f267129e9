"""One check as its user meets it, from the start of recording to the report. Every entry point finishes it here."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType, FrameType

from .._facts import Diagnosis, unverified_because
from .._fix.attach import ready_to_apply, with_fixes, with_note_fixes, workspace_of
from .._fix.own_patch import OwnPatch
from .._fix.proposals import Proposal
from .._fix.workspace import Workspace
from .._observer import Recording
from .._options import Options
from .._render.messages import unverified
from .._report import Report, remember
from .._util.interrupts import Interrupts
from .._verify.program import Program
from .._verify.progress import progress
from .._verify.search import patch_trial
from .._verify.verification import Verification
from .last_failure import beside_last_failure
from .offers import Offer, offers
from .showing import InShell, OnStderr, is_in_kernel


@dataclass(frozen=True)
class Audience:
    """Who gets the report, and when."""

    in_notebook: bool = False
    is_quiet: bool = False  # the report is shown only if it tells of a problem
    is_automatic: bool = False  # nobody asked for this very check, so one that saw nothing is not remembered
    label: str | None = None  # "rank 1"
    other_process: str | None = None  # what the cell runs with `!python`
    deliver: Callable[[Diagnosis, Report], None] | None = None  # in place of showing it
    on_preview: Callable[[Diagnosis], None] | None = None  # gets the diagnosis before the trials start


class Session:
    def __init__(
        self,
        options: Options,
        audience: Audience,
        program: Callable[[], Program],
        outermost: FrameType | None = None,
        runner: CodeType | None = None,
        own_patch: OwnPatch | None = None,
    ) -> None:
        """Starts recording. `program` says how to run the code again, and is called only for `verify`."""
        self._audience, self._own_patch = audience, own_patch
        self._verification = Verification(program(), options) if options.verify else None
        self.recording = Recording(options, outermost, runner)
        in_shell = audience.in_notebook or is_in_kernel()
        self._output = InShell(options.text, self.recording.internal_errors) if in_shell else OnStderr()
        self._interrupts = Interrupts()
        self._workspace: Workspace | None = None  # once there are fixes
        self._whole: Callable[[], Diagnosis] = lambda: Diagnosis("unchecked")
        self.report = Report(self._whole)

    @property
    def diagnosis(self) -> Diagnosis:
        return self._whole()

    def finish(self, error: BaseException | None) -> BaseException | None:
        """Stop recording, add the fixes, and hand out the report. `error` is what ended the checked code.

        Returns what the entry point must now raise: an interrupt of the trials, or the error of `strict`.
        """
        with contextlib.ExitStack() as until_shown:
            if self._verification:
                until_shown.enter_context(self._interrupts.held())
                until_shown.callback(self._verification.close)
            diagnosis = self._diagnose(error)
            if diagnosis.findings or diagnosis.notes:
                with self.recording.internal_errors.contained():
                    diagnosis = self._with_fixes(diagnosis, error)
            diagnosis = self._keep(diagnosis, error)
            self._hand_out(diagnosis)
        self._verification = None
        self.recording.warn_of_internal_error()
        if self._interrupts.has_arrived:
            return KeyboardInterrupt()
        return None if error else self.recording.strict_error(diagnosis)

    def _diagnose(self, error: BaseException | None) -> Diagnosis:
        audience = self._audience
        diagnosis = replace(self.recording.finish(error), in_notebook=audience.in_notebook, label=audience.label)
        if self._own_patch:
            diagnosis = replace(diagnosis, own_patch=patch_trial.untried(self._own_patch, unverified.NOTHING_TO_CURE))
        return replace(diagnosis, other_process=audience.other_process)

    def _with_fixes(self, diagnosis: Diagnosis, error: BaseException | None) -> Diagnosis:
        workspace = self._workspace = workspace_of(self.recording)
        diagnosis, offered = with_fixes(diagnosis, self.recording, workspace)
        code_run = self.recording.code_run()
        diagnosis = with_note_fixes(diagnosis, workspace, code_run)
        if not diagnosis.findings:
            return ready_to_apply(diagnosis, workspace, code_run)
        if self._verification and isinstance(error, KeyboardInterrupt):
            diagnosis = unverified_because(unverified.INTERRUPTED, diagnosis)
        elif self._verification and (any(offered) or self._own_patch):
            self._keep(
                ready_to_apply(unverified_because(unverified.NOT_FINISHED, diagnosis), workspace, code_run), error
            )
            diagnosis = self._with_verdicts(diagnosis, offered, workspace, self._verification)
        return ready_to_apply(diagnosis, workspace, code_run)

    def _with_verdicts(
        self, diagnosis: Diagnosis, offered: list[list[Proposal]], workspace: Workspace, verification: Verification
    ) -> Diagnosis:
        calls, internal_errors = self.recording.failing_calls, self.recording.internal_errors
        seconds = max(calls.values())
        with progress() as show:  # first, so that in a notebook its line stands above the report
            self._preview()
            try:
                with self._interrupts.allowed():
                    diagnosis = verification.apply(
                        diagnosis, offered, workspace, tuple(calls), seconds, internal_errors, self._own_patch, show
                    )
            except KeyboardInterrupt:  # it came before the first trial, or after the last
                self._interrupts.has_arrived = True
                return unverified_because(unverified.INTERRUPTED, diagnosis)
        self._interrupts.has_arrived |= verification.was_interrupted  # by a handler of the program's
        return diagnosis

    def _keep(self, diagnosis: Diagnosis, error: BaseException | None) -> Diagnosis:
        """Make the report that `last_report()` and `%autograd_fix` have from now on."""
        internal_errors = self.recording.internal_errors
        diagnosis = replace(diagnosis, incomplete=internal_errors.first is not None)
        with internal_errors.contained():
            diagnosis = beside_last_failure(diagnosis, self.recording)
        self._whole = self._completing(diagnosis)
        self.report = self._make_report(diagnosis)
        self._offer_fixes(has_failed=error is not None)
        if _has_news(diagnosis) or not (self._audience.is_automatic and diagnosis.outcome == "unchecked"):
            remember(self.report)
        return diagnosis

    def _completing(self, diagnosis: Diagnosis) -> Callable[[], Diagnosis]:
        """A function that adds what learned from what. A check that nobody reads is spared that work."""
        rows, internal_errors = self.recording.training_rows(), self.recording.internal_errors

        @functools.cache
        def whole() -> Diagnosis:
            with internal_errors.contained():
                return diagnosis if diagnosis.incomplete else replace(diagnosis, training=rows())
            return replace(diagnosis, incomplete=True)

        return whole

    def _make_report(self, diagnosis: Diagnosis) -> Report:
        if diagnosis.findings:
            return Report(self.diagnosis)
        whole, graphs = self._whole, self.recording.clean_graphs()
        return Report(lambda: replace(whole(), graphs=graphs()))

    def _offer_fixes(self, has_failed: bool) -> None:
        """Keep what `%autograd_fix` needs."""
        if self._workspace and self._workspace.cells:
            histories = self.recording.training_record.parameters.all() if has_failed else []
            half_computed = [history.leaf for history in histories if history.unused_since]
            offers[self.report] = Offer(self.diagnosis, self._workspace, self.recording.started, half_computed)

    def _preview(self) -> None:
        with self.recording.internal_errors.contained():
            if self._audience.on_preview:
                self._audience.on_preview(self.diagnosis)
            if not self._audience.deliver:
                self._output.preview(self.diagnosis)

    def _hand_out(self, diagnosis: Diagnosis) -> None:
        if self._audience.deliver:
            self._audience.deliver(self.diagnosis, self.report)
        elif _has_news(diagnosis) or not self._audience.is_quiet:
            with self.recording.internal_errors.contained():
                self._output.show(self.diagnosis)


def _has_news(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.findings or diagnosis.notes) or diagnosis.raised_in in ("worker", "compiler")
