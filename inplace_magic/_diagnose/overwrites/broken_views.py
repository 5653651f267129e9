"""Stale saves that torch reports as a forbidden write to a view.

Reading a saved view whose base has changed raises that error first, if the view is one of several that a call returned.
`DataParallel` hands the weights to its first replica in that way, so this is how any stale parameter fails under it.
"""

from __future__ import annotations

from dataclasses import replace

from ..._compat import torch_private
from ..._compat.torch_private import Node
from ..._record.reader import History, Opaque, Reader, is_our_hook
from ..._util.tensors import is_broken_view, root_of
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
    tensor, is_the_view = torch_private.broken_view_in(graph.nodes[number], slot, is_broken_view)
    if tensor is None:
        return None
    saved = reader.operand(tensor)
    version = _version_at(graph.tick(number), saved.history)
    return StaleTensor(
        node=number,
        slot=slot,
        saved=saved if is_the_view else replace(saved, layout=None),
        root=root_of(tensor),
        versions=Versions(saved=saved.version if version is None else version, current=saved.version),
    )


def _version_at(tick: int, history: History) -> int | None:
    """A tensor's version at a tick, which this error does not give; None where the log does not go back that far."""
    later = [write for write in history.recent if write.tick > tick]
    is_complete = history.series is None or len(later) < len(history.recent)
    return later[0].before if tick and later and is_complete else None
