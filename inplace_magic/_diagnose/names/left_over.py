"""Graphs from before a check, such as the one that a failed run leaves in a hidden state."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Carrier
from ..graph.live_graph import LiveGraph
from .carrier import Carriers, output_used
from .names import Names

_HELD_BY = "inplace_magic.held_by"
_FAILED = "inplace_magic.failed"


def note_holders(names: Names, started: int) -> None:
    """Note in each node the variable that holds it as a check starts. A loop will have rebound that by its backward."""
    for (node, output), tensor in names.by_output.items():
        node.metadata[_HELD_BY, output] = (started, names.best(tensor))


def note_failure(live: LiveGraph) -> None:
    """Note in each node that a backward through it has failed."""
    for node in live.nodes:
        node.metadata[_FAILED] = True


def left_over_carrier(live: LiveGraph, path: list[int], started: int, carriers: Carriers) -> Carrier | None:
    """The first result on a path from the loss that is older than the check.

    None if there is none, or if an earlier cell made it under a check that did not fail: that is part of this run.
    """
    crossing = next((position for position, number in enumerate(path) if live.tick(number) < started), None)
    if crossing is None:
        return None
    old = path[crossing]
    if live.moments[old] and _FAILED not in live.nodes[old].metadata:
        return None
    new = path[crossing - 1] if crossing else None
    noted_at, holder = live.nodes[old].metadata.get((_HELD_BY, output_used(live, old, new)), (0, None))
    carrier = carriers.called(holder, old, new) if noted_at >= started else carriers.result_of(old, new)
    return replace(carrier, left_over=True)
