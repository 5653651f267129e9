"""One check as its user meets it, from the start of recording to the report. Every entry point finishes it here."""

from __future__ import annotations

import functools
import multiprocessing
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType, FrameType

from ._compat.ipython_private import running_shell
from ._facts import Diagnosis
from ._fix.code.documents import Workspace
from ._fixes import with_fixes, workspace_of
from ._last_failure import beside_last_failure
from ._offers import Offer, offers
from ._options import Options
from ._recording import Recording
from ._render.text import print_text, to_text
from ._report import Report, remember
from ._verify.program import Program
from ._verify.verification import Verification


@dataclass(frozen=True)
class Audience:
    """Who gets the report, and when."""

    in_notebook: bool = False
    is_quiet: bool = False  # the report is shown only if it tells of a problem
    is_automatic: bool = False  # nobody asked for this very check, so one that saw nothing is not remembered
    label: str | None = None  # "rank 1"
    other_process: str | None = None  # what the cell runs with `!python`
    deliver: Callable[[Diagnosis, Report], None] | None = None  # in place of showing it


class Session:
    def __init__(
        self,
        options: Options,
        audience: Audience,
        program: Callable[[], Program],
        outermost: FrameType | None = None,
        runner: CodeType | None = None,
    ) -> None:
        """Starts recording. `program` says how to run the code again, and is called only for `verify`."""
        self._options, self._audience = options, audience
        self._verification = Verification(program(), options.nan) if options.verify else None
        self.recording = Recording(options, outermost, runner)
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
        audience = self._audience
        diagnosis = replace(self.recording.finish(error), in_notebook=audience.in_notebook, label=audience.label)
        diagnosis = replace(diagnosis, other_process=audience.other_process)
        diagnosis, was_interrupted = self._with_fixes(diagnosis, error)
        with self.recording.internal_errors.contained():
            diagnosis = beside_last_failure(diagnosis, self.recording)
        self._whole = self._completing(diagnosis)
        self.report = self._make_report(diagnosis)
        self._offer_fixes(has_failed=error is not None)
        has_news = bool(diagnosis.findings or diagnosis.notes) or diagnosis.raised_in in ("worker", "compiler")
        if has_news or not (audience.is_automatic and diagnosis.outcome == "unchecked"):
            remember(self.report)
        if audience.deliver:
            audience.deliver(self.diagnosis, self.report)
        elif has_news or not audience.is_quiet:
            self._show()
        self.recording.warn_of_internal_error()
        if was_interrupted:
            return KeyboardInterrupt()
        return None if error else self.recording.strict_error(diagnosis)

    def _with_fixes(self, diagnosis: Diagnosis, error: BaseException | None) -> tuple[Diagnosis, bool]:
        """Also whether the user has interrupted the trials."""
        verification, self._verification = self._verification, None
        internal_errors = self.recording.internal_errors
        try:
            if diagnosis.findings:
                wants_trials = not isinstance(error, KeyboardInterrupt)
                with internal_errors.contained():
                    self._workspace = workspace_of(self.recording)
                    trials = verification if wants_trials else None
                    diagnosis = with_fixes(diagnosis, self.recording, self._workspace, trials)
        finally:
            if verification:
                verification.close()
        diagnosis = replace(diagnosis, incomplete=internal_errors.first is not None)
        return diagnosis, verification is not None and verification.was_interrupted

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

    def _show(self) -> None:
        with self.recording.internal_errors.contained():
            if self._audience.in_notebook or _is_in_kernel():
                self._display()
            else:
                print_text(self.diagnosis, sys.stderr)

    def _display(self) -> None:
        from IPython.display import display

        bundle = {"text/plain": to_text(self.diagnosis)}
        if not self._options.text:
            with self.recording.internal_errors.contained():
                bundle["text/html"] = Report(self.diagnosis).to_html()
        display(bundle, raw=True)


def _is_in_kernel() -> bool:
    """A worker that a kernel has forked has its shell too, but only what it prints reaches the notebook."""
    return hasattr(running_shell(), "kernel") and multiprocessing.parent_process() is None
