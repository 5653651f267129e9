"""A check as its user meets it: the run, then the fixes, the report, and showing it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FrameType

from ._compat.ipython_private import running_shell
from ._facts import Diagnosis
from ._fixes import with_fixes
from ._options import Options
from ._recording import Recording
from ._render.text import print_text, to_text
from ._report import Report
from ._verify.program import Program
from ._verify.verification import Verification


class Session:
    def __init__(
        self,
        options: Options,
        program: Callable[[], Program],
        outermost: FrameType | None = None,
        runner: CodeType | None = None,
    ) -> None:
        """Starts recording. `program` says how to run the code again, and is called only for `verify`."""
        self._verification = Verification(program(), options.nan) if options.verify else None
        self.recording = Recording(options, outermost, runner)
        self.diagnosis = Diagnosis("unchecked")
        self.was_interrupted = False

    def finish(self, error: BaseException | None, in_notebook: bool = False, label: str | None = None) -> Report:
        verification, self._verification = self._verification, None
        try:
            return self._finish(error, verification, in_notebook, label)
        finally:
            if verification:
                verification.close()

    def _finish(
        self, error: BaseException | None, verification: Verification | None, in_notebook: bool, label: str | None
    ) -> Report:
        diagnosis = self.diagnosis = replace(self.recording.finish(error), in_notebook=in_notebook, label=label)
        if not diagnosis.findings:
            graphs = self.recording.clean_graphs()
            return Report(lambda: replace(diagnosis, graphs=graphs()))
        with self.recording.internal_errors.contained():
            is_wanted = not isinstance(error, KeyboardInterrupt)
            self.diagnosis = with_fixes(diagnosis, self.recording, verification if is_wanted else None)
        self.was_interrupted = bool(verification and verification.was_interrupted)
        return Report(self.diagnosis)

    def show(self) -> None:
        with self.recording.internal_errors.contained():
            if not (self.diagnosis.in_notebook or hasattr(running_shell(), "kernel")):
                print_text(self.diagnosis, sys.stderr)
                return
            from IPython.display import display

            bundle = {"text/plain": to_text(self.diagnosis)}
            if not self.recording.options.text:
                with self.recording.internal_errors.contained():
                    bundle["text/html"] = Report(self.diagnosis).to_html()
            display(bundle, raw=True)

    def strict_error(self) -> Exception | None:
        return self.recording.strict_error(self.diagnosis)
