"""Shows one report, which under `--verify` comes twice: as a preview before the trials, and then with the verdicts."""

from __future__ import annotations

import multiprocessing
import sys
from dataclasses import replace
from typing import Any

from .._compat.ipython_private import Shell, running_shell
from .._facts import Diagnosis
from .._render.text import Printer, to_text
from .._report import Report
from .._util.internal_errors import InternalErrors


class OnStderr:
    def __init__(self) -> None:
        self._printer = Printer()

    def preview(self, diagnosis: Diagnosis) -> None:
        self._printer.preview(diagnosis, sys.stderr)

    def show(self, diagnosis: Diagnosis) -> None:
        self._printer.show(diagnosis, sys.stderr)


class InShell:
    """As one output of a cell."""

    def __init__(self, is_text: bool, internal_errors: InternalErrors) -> None:
        self._is_text, self._internal_errors = is_text, internal_errors
        self._handle: Any = None  # of a preview that can be updated
        self._printer: Printer | None = None  # of one that cannot

    def preview(self, diagnosis: Diagnosis) -> None:
        """Output that is captured, as by `%%capture`, gets none: nobody sees it before the cell ends."""
        from IPython.core.displaypub import CapturingDisplayPublisher
        from IPython.display import display

        shell: Shell = running_shell()
        if isinstance(shell.display_pub, CapturingDisplayPublisher):
            return
        if is_in_kernel():
            # Without the cells it has no buttons, which would apply a fix that its trial may yet refute.
            self._handle = display(self._bundle(replace(diagnosis, cells=())), raw=True, display_id=True)
        else:
            self._printer = Printer()
            self._printer.preview(diagnosis, sys.stdout)

    def show(self, diagnosis: Diagnosis) -> None:
        from IPython.display import display

        if self._printer:
            self._printer.show(diagnosis, sys.stdout)
        elif self._handle:
            self._handle.update(self._bundle(diagnosis), raw=True)
        else:
            display(self._bundle(diagnosis), raw=True)

    def _bundle(self, diagnosis: Diagnosis) -> dict[str, str]:
        bundle = {"text/plain": to_text(diagnosis)}
        if not self._is_text:
            with self._internal_errors.contained():
                bundle["text/html"] = Report(diagnosis).to_html()
        return bundle


def is_in_kernel() -> bool:
    """A worker that a kernel has forked has its shell too, but only what it prints reaches the notebook."""
    return hasattr(running_shell(), "kernel") and multiprocessing.parent_process() is None
