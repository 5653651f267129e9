"""Finds what an all-clear does not cover in one graph."""

from __future__ import annotations

from collections.abc import Iterator

from torch.nn import Parameter

from ..._compat.torch_private import identity_of
from ..._facts import Caveat
from ..._record.reader import Moment, Reader
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import has_unwatched_saves
from ..sites.sites import Sources


def find_caveats(reader: Reader, graph: LiveGraph, sources: Sources) -> Iterator[Caveat]:
    has_written = bool(reader.write_count or reader.step_count)
    for number in graph.running:
        made = graph.moments[number]
        if made is None:
            if has_written and has_unwatched_saves(graph.nodes[number]):
                yield Caveat("unwatched_hooks")
        elif (write := made.hidden_write) and _is_used_after(graph, number, write.tick):
            yield Caveat("hidden_write", sources.of(write.stack))


def has_other_parameters(checkpoint: Moment, recomputed: LiveGraph) -> bool:
    """Whether a re-entrant checkpoint's second run has parameters, but none of those that its first run read."""
    reached = {identity_of(leaf) for leaf in recomputed.leaves.values() if type(leaf) is Parameter}
    return bool(reached) and reached.isdisjoint(checkpoint.parameters or reached)


def _is_used_after(graph: LiveGraph, number: int, tick: int) -> bool:
    return any(graph.tick(user) > tick for user in graph.users[number])
