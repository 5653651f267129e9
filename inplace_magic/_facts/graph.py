"""The autograd graph of one backward call."""

from __future__ import annotations

from dataclasses import dataclass

from .site import Site


@dataclass(frozen=True, slots=True)
class GraphSave:
    """A tensor that a node keeps for its gradient."""

    slot: str  # torch's name for it: "self", "weight", "result"
    shape: tuple[int, ...] | None = None
    label: str | None = None
    saved_version: int | None = None
    current_version: int | None = None
    stale: bool = False


@dataclass(frozen=True, slots=True)
class GraphNode:
    """One autograd node. Other records refer to it by its index in `Graph.nodes`."""

    name: str  # torch's: "AddmmBackward0"
    inputs: tuple[int, ...] = ()  # the nodes that made its forward inputs, where its gradients go
    label: str | None = None  # the user's name for its result; for AccumulateGrad, the parameter
    shape: tuple[int, ...] | None = None
    module: str | None = None  # "model.critic.layers.2"
    module_type: str | None = None  # "Conv2d"
    site: int | None = None  # index in `Graph.sites`; None where its making was not observed
    tick: int | None = None  # when it was made, on the clock of `Event`
    saves: tuple[GraphSave, ...] = ()
    is_skipped: bool = False  # a leaf that gets no gradient from this backward, since `inputs=` leaves it out


@dataclass(frozen=True)
class Graph:
    nodes: tuple[GraphNode, ...]
    roots: tuple[int, ...]  # the losses
    sites: tuple[Site, ...] = ()
    backward: Site | None = None
