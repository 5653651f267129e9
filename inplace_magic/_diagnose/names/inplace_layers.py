"""The layers that may have made a write which nobody observed."""

from __future__ import annotations

from torch.nn import Module

from ..graph.live_graph import LiveGraph
from .names import Names


def inplace_layers(live: LiveGraph, names: Names) -> tuple[str, ...]:
    """The names of the layers with `inplace=True`, without those of models that took no part in the graph."""
    leaves = {id(leaf) for leaf in live.leaves.values()}
    modules = names.modules()
    unused = {id(layer) for model in modules if _is_unused(model, leaves) for layer in Module.modules(model)}
    layers = [layer for layer in modules if vars(layer).get("inplace") is True and id(layer) not in unused]
    return tuple(filter(None, map(names.best, layers)))


def _is_unused(model: Module, leaves: set[int]) -> bool:
    """A frozen model leaves no trace in the graph, so it counts as used."""
    trainable = {id(parameter) for parameter in Module.parameters(model) if parameter.requires_grad}
    return bool(trainable) and trainable.isdisjoint(leaves)
