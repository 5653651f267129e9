"""Stale saves that torch reports as a forbidden write to a view.

Reading a saved view whose base has changed raises that error first, if the view is one of several that a call returned.
`DataParallel` hands the weights to its first replica in that way, so this is how any stale parameter fails under it.
"""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..._compat import torch_private
from ..._compat.torch_private import Node, leaf_of
from ..._record.reader import History, Opaque, Reader, is_our_hook
from ..._util.tensors import is_broken_view, root_of, version_or_none
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import StaleTensor
from ..graph.torch_messages import Versions, met_broken_view


def broken_saves(reader: Reader, graph: LiveGraph) -> list[StaleTensor]:
    """The saves of such views. Call it while `probing`, once backward has failed."""
    found = []
    for number in graph.running:
        node = graph.nodes[number]
        for slot in torch_private.save_slots(node):
            if _is_broken(node, slot) and (stale := _identify(reader, graph, number, slot)):
                found.append(stale)
    return found


def _is_broken(node: Node, slot: str) -> bool:
    try:
        if not torch_private.is_never_written(node, slot) and torch_private.can_read(node, slot, is_our_hook):
            torch_private.unpack(node, slot)
    except (Opaque, RuntimeError) as error:
        return met_broken_view(error)
    return False


def _identify(reader: Reader, graph: LiveGraph, number: int, slot: str) -> StaleTensor | None:
    node = graph.nodes[number]
    tensors = torch_private.peek(node, slot, "") if torch_private.CAN_PEEK else _weights_of(node)
    tensor = next((each for each in tensors if each is not None and _is_written_view(each)), None)
    if tensor is None:
        return None
    saved = reader.operand(tensor)
    version = _version_at(graph.tick(number), saved.history)
    return StaleTensor(
        node=number,
        slot=slot,
        saved=saved if torch_private.CAN_PEEK else replace(saved, layout=None),
        root=root_of(tensor),
        versions=Versions(saved=saved.version if version is None else version, current=saved.version),
    )


def _is_written_view(tensor: Tensor) -> bool:
    """A slot may hold a list, with sound saves too. A leaf stands in for its view where that cannot be reached."""
    return is_broken_view(tensor) if torch_private.CAN_PEEK else bool(version_or_none(tensor))


def _weights_of(node: Node) -> list[Tensor | None]:
    """The leaves whose views a node took, largest first, since a layer saves its weight and seldom its bias."""
    leaves = [_leaf_behind(*edge) for edge in node.next_functions]
    return sorted(leaves, key=lambda leaf: 0 if leaf is None else -leaf.numel())


def _leaf_behind(node: Node | None, output: int) -> Tensor | None:
    """The leaf behind a result of a node that returned several, or behind its transpose."""
    if node is not None and node.name() == "TBackward0":
        node, output = node.next_functions[0]
    if node is None or len(torch_private.result_dtypes(node)) < 2 or not node.next_functions:
        return None
    # A broadcast returns all its inputs for one device after another.
    source, _ = node.next_functions[output % len(node.next_functions)]
    return None if source is None else leaf_of(source)


def _version_at(tick: int, history: History) -> int | None:
    """A tensor's version at a tick, which this error does not give; None where the log does not go back that far."""
    later = [write for write in history.recent if write.tick > tick]
    is_complete = history.series is None or len(later) < len(history.recent)
    return later[0].before if tick and later and is_complete else None
