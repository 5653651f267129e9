"""Keeps Ctrl+C from cutting short the work that a report depends on."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

_SECONDS_TO_WIND_UP = 2.0  # after an interrupt, in which a further one would only break off the cleaning up


class Interrupts:
    """Notes each interrupt, and raises it only where that is allowed."""

    def __init__(self) -> None:
        self.has_arrived = False
        self._raises_from = math.inf  # on the monotonic clock

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A handler of the program's stays. Only the main thread gets signals."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Within `held`. An interrupt that has arrived already is raised at once."""
        try:
            self._raises_from = -math.inf
            if self.has_arrived:
                self._note()
            yield
        finally:
            self._raises_from = math.inf

    def _note(self, *_: object) -> None:
        self.has_arrived = True
        if time.monotonic() >= self._raises_from:
            self._raises_from = time.monotonic() + _SECONDS_TO_WIND_UP
            raise KeyboardInterrupt
