"""Explains a backward that anomaly mode stopped because a node returned NaN: where that NaN began."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Finding, Graph, Mutation, NonFinite, TensorFacts
from ..._record.reader import Moment, NonFiniteOrigin
from ..backward.finding_builder import FindingBuilder
from ..errors.failures import Explanation, FailedBackward
from ..errors.nan_origin import NanOrigins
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

    infinite = failure.infinity_from.get(failing)
    first = failing if infinite is None else infinite
    origin = _origin_in_forward(builder, failing, first)
    if origin is None:
        finding = _from_gradient(finding, builder, first, graph)
        return replace(finding, infinite_at=builder.consumer(infinite).site)
    origins = NanOrigins(builder.reader, builder.sources, builder.names, failure.earlier)
    origin = failure.earlier.behind(origin)
    if origin.is_mask:  # the op has met a mask only in its gradient
        mask = NonFinite(is_masked=True, mask=origins.line_of_mask(origin))
        return replace(_from_gradient(finding, builder, failing, graph), non_finite=mask)
    return replace(origins.explain(finding, origin), path=_path_to(builder, origin.cause))


def _failing_node(live: LiveGraph, failed_at: Moment | None, node_name: str) -> int | None:
    """The node that torch's message names. Among nodes from before the check, the name must be unique."""
    named = [number for number in live.made_at(failed_at) if live.nodes[number].name() == node_name]
    if not named or (failed_at is None and len(named) > 1):
        return None
    return named[0]


def _origin_in_forward(builder: FindingBuilder, failing: int, first: int) -> NonFiniteOrigin | None:
    """The origin of a NaN or an infinity in the values of the failing op, or of the `first` with a bad gradient."""
    in_failing = _origins_around(builder, failing)
    nans = [origin for origin in in_failing if origin.values.is_nan]
    if nans or first == failing:
        return next(iter(nans or in_failing), None)
    return next((origin for origin in _origins_around(builder, first) if not origin.is_mask), None)


def _origins_around(builder: FindingBuilder, number: int) -> list[NonFiniteOrigin]:
    """Those of an op's result and of its inputs. An op such as `1 / x` makes a finite result of an infinity."""
    live = builder.live
    results = [number, *(each for each in live.inputs[number] if live.inputs[each])]
    return list(filter(None, (builder.reader.non_finite_at(live.moments[each]) for each in results)))


def _from_gradient(finding: Finding, builder: FindingBuilder, number: int, graph: Graph) -> Finding:
    """For an op whose values were sound, and whose gradient is not."""
    op, node = builder.consumer(number), graph.nodes[number]
    return replace(
        finding,
        detail="gradient" if builder.reader.checks_nan and builder.live.moments[number] else None,
        mutation=Mutation(op=op.node, module=op.module, module_type=op.module_type, site=op.site),
        tensor=TensorFacts(label=node.label, shape=node.shape, maker=number),
        path=tuple(builder.live.path_to(number)),
    )


def _path_to(builder: FindingBuilder, origin: NonFiniteOrigin) -> tuple[int, ...]:
    """The way from the loss to the op, if it has made a node."""
    made = [number for number in builder.live.made_at(origin.moment) if builder.live.inputs[number]]
    return tuple(builder.live.path_to(made[0])) if made else ()
