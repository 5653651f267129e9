"""Keeps an error of ours from reaching the user's program."""

from __future__ import annotations

import contextlib
import signal

from .tracebacks import entries_of


class InternalErrors:
    """Remembers the first error. Recording stops there, since a log with holes could blame the wrong line."""

    def __init__(self) -> None:
        self.first: str | None = None

    def note(self, error: Exception) -> None:
        """Remember an error. One that is the program's own, such as a timeout, is raised again."""
        if _comes_from_signal_handler(error):
            raise error
        if self.first is None:
            entries = entries_of(error)
            place = f" at {entries[-1].tb_frame.f_code.co_filename}:{entries[-1].tb_lineno}" if entries else ""
            self.first = f"{type(error).__name__}: {error}{place}"

    def contained(self) -> contextlib.AbstractContextManager[None]:
        """Note an error in the block instead of raising it."""
        return self  # a generator would take five times as long

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.note(error)
        return True


def _comes_from_signal_handler(error: Exception) -> bool:
    """Python runs a handler in whichever frame is running, which may be ours."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(handler, "func", handler) for handler in handlers]  # that of a `partial`
    codes = {getattr(function, "__code__", None) for function in functions}
    return any(entry.tb_frame.f_code in codes for entry in entries_of(error))
