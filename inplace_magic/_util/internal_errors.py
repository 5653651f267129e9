"""Keeps an error of ours from reaching the user's program."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class InternalErrors:
    """Remembers the first error. Recording stops there, since a log with holes could blame the wrong line."""

    def __init__(self) -> None:
        self.first: str | None = None

    def note(self, error: Exception) -> None:
        if self.first is None:
            last = error.__traceback__
            while last and last.tb_next:
                last = last.tb_next
            place = f" at {last.tb_frame.f_code.co_filename}:{last.tb_lineno}" if last else ""
            self.first = f"{type(error).__name__}: {error}{place}"

    @contextlib.contextmanager
    def contained(self) -> Iterator[None]:
        """Note an error in the block instead of raising it."""
        try:
            yield
        except Exception as error:
            self.note(error)
