"""A launcher ends the other ranks as soon as one has failed, and what they have found must not be lost."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator


class SIGTERM(BaseException):
    """Never raised. Its name tells a report what ended the run."""


class Termination:
    """From its making, the signal ends this process only after the report."""

    def __init__(self, report: Callable[[BaseException], object]) -> None:
        self._report = report
        self._process = os.getpid()
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # a handler of the program's stays
            signal.signal(signal.SIGTERM, self._report_and_die)

    @contextlib.contextmanager
    def held_off(self) -> Iterator[None]:
        """Around the report, of which there is only one."""
        handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            yield
        finally:
            is_programs = handler not in (None, self._report_and_die)
            signal.signal(signal.SIGTERM, handler if is_programs else signal.SIG_DFL)

    def _report_and_die(self, *_: object) -> None:
        # Raising would run the program's `finally` blocks, which the signal does not.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            if os.getpid() == self._process:  # a forked child inherits the handler
                self._report(SIGTERM())
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
