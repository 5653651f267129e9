"""Weak tables that run no Python code when an object dies.

Python drops an exception that is raised in a finalizer, so an interrupt that landed in one of ours would be lost. That
rules out `__del__`, `weakref.finalize` and the standard library's weak containers. The one exception is in
`deep_graphs.py`, where the alternative is a crash.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


def dropping(table: dict[int, Any], key: int) -> Callable[[Any], object]:
    """A callback for a weak reference, which takes an entry out of a table."""
    return functools.partial(table.pop, key)  # the reference becomes the default


class WeakTable(Generic[Value]):
    """A value for each of some objects, by identity, for as long as the object lives."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def get(self, owner: object, default: Value) -> Value:
        entry = self._entries.get(id(owner))
        return default if entry is None else entry[1]

    def __setitem__(self, owner: object, value: Value) -> None:
        key = id(owner)
        entry = self._entries.get(key)
        reference = weakref.ref(owner, dropping(self._entries, key)) if entry is None else entry[0]
        self._entries[key] = reference, value
