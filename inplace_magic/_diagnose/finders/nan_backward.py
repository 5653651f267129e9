"""Explains a backward that anomaly mode stopped because a node returned NaN."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Finding, Graph, Mutation, TensorFacts
from ..._record.reader import Moment
from ..errors.failures import Explanation, FailedBackward
from ..graph.live_graph import LiveGraph


def find(failure: FailedBackward) -> Explanation:
    graph = failure.graph()
    return Explanation([_finding(failure, graph)], graph)


def _finding(failure: FailedBackward, graph: Graph) -> Finding:
    builder, node_name = failure.builder, failure.known.match["node"]
    failing = _failing_node(builder.live, failure.failed_at, node_name)
    consumer = replace(builder.consumer(failing), node=node_name)
    finding = Finding(
        "nan_backward",
        message=failure.known.text,
        consumer=consumer,
        mutation=Mutation(op=node_name, module=consumer.module, module_type=consumer.module_type, site=consumer.site),
        backward=builder.backward(graph),
    )
    if failing is None:
        return finding
    node = graph.nodes[failing]
    return replace(
        finding,
        tensor=TensorFacts(label=node.label, shape=node.shape, maker=failing),
        path=tuple(builder.live.path_to(failing)),
        infinite_at=builder.consumer(failure.infinity_from.get(failing)).site,
    )


def _failing_node(live: LiveGraph, failed_at: Moment | None, node_name: str) -> int | None:
    """The node that torch's message names. Among nodes from before the check, the name must be unique."""
    named = [number for number in live.made_at(failed_at) if live.nodes[number].name() == node_name]
    if not named or (failed_at is None and len(named) > 1):
        return None
    return named[0]
