"""Walks an error's traceback."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType

from .ownership import owner_of


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised `from`."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def entries_of(error: BaseException) -> list[TracebackType]:
    """The entries of an error's traceback, outermost first."""
    return _entries_from(error.__traceback__)


def frames_around(error: BaseException) -> list[FrameType]:
    """An error's frames, innermost first, and those outside them, since `check()` may be inside a helper."""
    outermost, *inner = [entry.tb_frame for entry in entries_of(error)]
    callers = [frame for frame, _ in traceback.walk_stack(outermost)]
    return [*reversed(inner), *callers]


def without_machinery(trace: TracebackType | None) -> TracebackType | None:
    """A copy of a traceback without the frames of torch and Python that the program called."""
    entries = _entries_from(trace)
    is_machinery = [owner_of(entry.tb_frame.f_code.co_filename) == "machinery" for entry in entries]
    if all(is_machinery):
        return trace
    start = is_machinery.index(False)  # the host's frames before it stay, since IPython skips those by their count
    copy = None
    for position, entry in reversed(list(enumerate(entries))):
        if position < start or not is_machinery[position]:
            copy = TracebackType(copy, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return copy


def _entries_from(entry: TracebackType | None) -> list[TracebackType]:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries
