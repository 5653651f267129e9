"""Finds changed parameters that no node has saved, such as a bias, but that a checkpoint reads when it runs again."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from torch import Tensor

from ..._compat.torch_private import identity_of, sequence_number
from ..._record.reader import OptimizerStep, Packed, Reader, Write
from ..._util.graphs import reachable
from ..._util.tensors import memory_of, root_of
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import read_saves


def leads_to_a_save(graph: LiveGraph, number: int) -> bool:
    """Whether a node that comes after this one has saved a result."""
    later = reachable(graph.users[number], graph.users)
    saves = (save.tensor for each in later for save in read_saves(graph.nodes[each]))
    return any(tensor is not None and not root_of(tensor).is_leaf for tensor in saves)


def latest_step(reader: Reader) -> int:
    """The tick of the latest optimizer step; 0 if there was none."""
    return max((each.moment.tick for each in reader.activity() if isinstance(each, OptimizerStep)), default=0)


class SteppedParameters:
    """Searches the part of a graph that a non-reentrant checkpoint has made."""

    def __init__(self, reader: Reader, graph: LiveGraph) -> None:
        self._reader = reader
        self._graph = graph
        self._seen: set[int] = set()

    @functools.cached_property
    def _by_sequence_number(self) -> dict[int, int]:
        return {sequence_number(node): number for number, node in enumerate(self._graph.nodes)}

    def behind(self, packed: Packed) -> Iterator[tuple[int, Tensor, Write]]:
        """The node, parameter and write for each parameter that went into a save, and has been stepped since."""
        graph = self._graph
        waiting = [None if packed.made_by is None else self._by_sequence_number.get(packed.made_by)]
        while waiting:
            number = waiting.pop()
            if number is None or number in self._seen or graph.tick(number) < packed.hooks_entered:
                continue
            self._seen.add(number)
            for source in graph.inputs[number]:
                leaf = graph.leaves.get(source)
                if leaf is None:
                    waiting.append(source)
                    continue
                write = self._reader.last_write(memory_of(leaf), identity_of(leaf), after=graph.tick(number))
                if write and write.step and write.may_have_changed(None):
                    yield number, leaf, write
