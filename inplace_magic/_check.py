"""`check()`, and what happens at the end of any check: fixes, the report, and showing it."""

from __future__ import annotations

import os
import sys
import traceback
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING

from ._compat.ipython_private import running_shell
from ._facts import Diagnosis
from ._options import Options
from ._render.text import to_text
from ._report import Report

if TYPE_CHECKING:
    from ._run import Run

_last: Report | None = None


def last_report() -> Report | None:
    """The report of the latest check, or None if there has been none."""
    return _last


def remember(report: Report) -> None:
    global _last
    _last = report


def check(
    *, nan: bool = False, strict: bool = False, keep_going: bool = False, verify: bool = False, text: bool = False
) -> Check:
    """Check the code in a `with` block. Findings are printed; the full report is `.report` afterwards.

    The keywords are the flags of `%%autograd_check`; see docs/options.md.
    """
    return Check(Options(nan=nan, strict=strict, keep_going=keep_going, verify=verify, text=text))


class Check:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._run: Run | None = None
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError("there is no report until the `with check()` block has ended")
        return self._report

    def __enter__(self) -> Check:
        from ._diagnose.source import is_users  # torch is imported only now, so that reports load without it
        from ._run import Run

        if self._run is not None:
            raise RuntimeError("this check is already running; call check() again for a nested one")
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        self._run = Run(self._options, outermost=next((frame for frame in frames if is_users(frame.f_code)), None))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        run, self._run = self._run, None
        assert run is not None
        diagnosis = run.finish(error)
        diagnosis, self._report = conclude(run, diagnosis)
        remember(self._report)
        if diagnosis.findings:
            show(run, diagnosis, in_cell=False)
        run.warn_of_fault()
        if error is None and (objection := run.objection(diagnosis)):
            raise objection


def conclude(run: Run, diagnosis: Diagnosis) -> tuple[Diagnosis, Report]:
    if diagnosis.findings:
        return diagnosis, Report(diagnosis)
    graphs = run.clean_graphs()
    return diagnosis, Report(lambda: replace(diagnosis, graphs=graphs()))


def show(run: Run, diagnosis: Diagnosis, in_cell: bool) -> None:
    with run.faults.contained():
        if not in_cell and not hasattr(running_shell(), "kernel"):
            colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
            print(to_text(diagnosis, colour), file=sys.stderr)
            return
        from IPython.display import display

        bundle = {"text/plain": to_text(diagnosis)}
        if not run.options.text:
            with run.faults.contained():
                bundle["text/html"] = Report(diagnosis).to_html()
        display(bundle, raw=True)
