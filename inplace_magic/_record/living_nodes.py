"""Tells, at almost no cost, whether a loop may be keeping its graphs, so that only then are the variables searched.

Each living node has a moment, and each moment refers to its place. So a place gains references as its nodes pile up.
"""

from __future__ import annotations

import sys

from .events import CallStack
from .listener import TrainingListener

_FIRST_COUNT = 2  # the check's own tables have taken their references by this visit
COUNTED_VISITS = frozenset((_FIRST_COUNT, 8, 32, 128))
_NOISE = 2  # references
_MOST_PLACES = 10_000


class LivingNodes:
    """Compares each place's references with those that it had early in its loop."""

    def __init__(self, listener: TrainingListener) -> None:
        self._listener = listener
        self._first_counts: dict[CallStack, int] = {}

    def count(self, stack: CallStack) -> None:
        """After an op that has made a node on one of the `COUNTED_VISITS`."""
        if stack.visits == _FIRST_COUNT and len(self._first_counts) < _MOST_PLACES:
            self._first_counts[stack] = 0
            self._first_counts[stack] = sys.getrefcount(stack)
        elif stack in self._first_counts and self._has_grown(stack):
            self._listener.nodes_piling_up(stack)

    def are_piling_up(self) -> bool:
        return any(map(self._has_grown, list(self._first_counts)))

    def _has_grown(self, stack: CallStack) -> bool:
        return sys.getrefcount(stack) > self._first_counts[stack] + _NOISE + 1  # one is this call's
