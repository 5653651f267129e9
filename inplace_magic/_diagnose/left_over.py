"""Graphs from before a check, such as the one that a failed run leaves in a hidden state."""

from __future__ import annotations

from .._facts import Carrier, Graph
from .live_graph import LiveGraph
from .names import Names
from .sites import Sources

_HELD_BY = "inplace_magic.held_by"
_FAILED = "inplace_magic.failed"


def note_holders(names: Names, started: int) -> None:
    """Note in each node the variable that holds it as a check starts. A loop will have rebound that by its backward."""
    for node, tensor in names.by_node.items():
        node.metadata[_HELD_BY] = (started, names.best(tensor))


def note_failure(live: LiveGraph) -> None:
    """Note in each node that a backward through it has failed."""
    for node in live.nodes:
        node.metadata[_FAILED] = True


def left_over_carrier(live: LiveGraph, graph: Graph, path: list[int], started: int, sources: Sources) -> Carrier | None:
    """The first result on a path from the loss that is older than the check.

    None if there is none, or if an earlier cell made it under a check that did not fail: that is part of this run.
    """
    crossing = next((position for position, number in enumerate(path) if live.tick(number) < started), None)
    if crossing is None:
        return None
    old = path[crossing]
    if live.moments[old] and _FAILED not in live.nodes[old].metadata:
        return None
    noted_at, holder = live.nodes[old].metadata.get(_HELD_BY, (0, None))
    return Carrier(
        name=holder if noted_at >= started else graph.nodes[old].label,
        made=sources.at(live.moments[old]),
        used=sources.at(live.moments[path[crossing - 1]]) if crossing else None,
        node=old,
        left_over=True,
    )


def nearest_named(graph: Graph, path: list[int], loss: str | None) -> Carrier | None:
    """The named result that is closest to the end of a path, for when the order of events was not observed."""
    for number in reversed(path[1:]):
        if graph.nodes[number].label not in (None, loss):
            return Carrier(name=graph.nodes[number].label, node=number)
    return None
