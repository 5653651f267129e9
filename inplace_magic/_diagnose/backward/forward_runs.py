"""A graph's ops in the order in which they ran, for cutting into runs without a walk for each finding."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._facts import Graph, GraphNode


class Run(NamedTuple):
    """Ops that followed one another."""

    ticks: tuple[int, int]  # of the first and the last
    last: GraphNode  # the last that has a name, if any has


class ForwardRuns:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._nodes = sorted((node for node in reversed(graph.nodes) if node.tick), key=lambda node: node.tick or 0)
        self.ticks = [node.tick or 0 for node in self._nodes]
        self._named = [position for position, node in enumerate(self._nodes) if node.label]

    def between(self, cuts: Iterable[float], left_out: set[int]) -> Iterator[Run]:
        """The runs that end at or before each cut, and the rest. The ops at some of the cuts are `left_out`."""
        start = 0
        for cut in itertools.chain(sorted(cuts), [float("inf")]):
            following = bisect.bisect_right(self.ticks, cut)
            stop = bisect.bisect_left(self.ticks, cut) if cut in left_out else following
            if start < stop:
                yield self._run(start, stop)
            start = following

    def _run(self, start: int, stop: int) -> Run:
        named_before = bisect.bisect_left(self._named, stop)
        last_named = self._named[named_before - 1] if named_before else -1
        last = last_named if last_named >= start else stop - 1
        return Run((self.ticks[start], self.ticks[stop - 1]), self._nodes[last])
