"""Describes a loss from its first graph, and finds what the user calls it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._compat.torch_private import TENSOR_HOOKS
from ..._record.reader import Reader, moment_of
from ..._source.spelling import loss_expression
from ..._util.tensors import root_of
from ..backward.monitor import BackwardMonitor
from ..cuts.cut_facts import origins_entering
from ..graph.live_graph import LiveGraph
from ..names.names import Names
from ..names.source_names import loss_name
from ..sites.calls import users_expression
from .histories import Loss, LossGraph
from .parameters import TrackedParameters

_LONGEST_NAME = 40


def describe_loss(
    monitor: BackwardMonitor,
    reader: Reader,
    parameters: TrackedParameters,
    names: Names | None,
    cleared_before: frozenset[int],
) -> Loss:
    """The entry for a place that is calling backward for the first time."""
    live = monitor.graph
    graph = LossGraph(
        inputs=live.inputs,
        roots=live.roots,
        leaves={number: parameters.of(leaf) for number, leaf in live.leaves.items()},
        outlines=live.outlines,
        moments=live.moments,
        has_leaf_hooks=any(getattr(leaf, table) for leaf in live.leaves.values() for table in TENSOR_HOOKS),
    )
    made = live.moments[0] if live.moments else None
    loss = Loss(
        stack=monitor.call.moment.stack,
        tick=monitor.call.moment.tick,
        graph=graph,
        origins={} if live.has_inputs else origins_entering(reader, live, stop_at=reader.zero_products()),
        has_inputs=live.has_inputs,
        made_at=made.stack if made else None,
        variable=_outermost_variable(live, names) if names else None,
        cleared_before=cleared_before,
        is_in_eval_mode=_is_in_eval_mode(graph),
    )
    if not live.has_inputs:
        loss.out_of_reach = [history for history in graph.leaves.values() if not parameters.is_within_reach(history)]
    return loss


def source_of(outputs: Sequence[Any]) -> tuple[int, ...]:
    """A key for the line that computed a loss. One helper may run the backward of several."""
    node = root_of(outputs[0]).grad_fn if outputs and isinstance(outputs[0], Tensor) else None
    made = None if node is None else moment_of(node)
    return tuple(map(id, made.stack.calls)) if made else ()


def name_of_loss(loss: Loss) -> str:
    """Its variable; failing that, the expression whose `backward` is called, or the user's whole call."""
    if name := loss.variable or loss_name(loss.stack):
        return name
    text = loss_expression(users_expression(loss.stack)) or "backward()"
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def _outermost_variable(live: LiveGraph, names: Names) -> str | None:
    """A helper calls every loss by one name, so its caller's is the better one."""
    if len(live.outputs) != 1:
        return None
    holders = names.by_key.holders.get(id(live.outputs[0]), ())
    return next((name for holder, name in holders if holder is None), None)


def _is_in_eval_mode(graph: LossGraph) -> bool:
    layers = [history.owner() for history in graph.leaves.values() if history.owner]
    return bool(layers) and not any(layer is not None and vars(layer).get("training") for layer in layers)
