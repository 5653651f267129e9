"""Walks an error's traceback."""

from __future__ import annotations

from types import TracebackType


def entries_of(error: BaseException) -> list[TracebackType]:
    """The entries of an error's traceback, outermost first."""
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries
