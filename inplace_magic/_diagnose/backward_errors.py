"""The neighbouring errors that backward itself raises: a freed graph, and NaN."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from .._facts import Finding, Graph, Mutation, TensorFacts
from .._record.reader import (
    BackwardCall,
    Moment,
    Write,
    probing,
)
from .carrier import find_carrier
from .finding_builder import FindingBuilder
from .live_graph import LiveGraph, leaf_of, name_of
from .saved_tensors import freed_slots
from .timeline import build_timeline, optimizer_name

_FREED_BY = "inplace_magic.freed_by"
_ONLY_RESHAPE = ("TBackward0", "ToCopyBackward0", "ViewBackward0", "PermuteBackward0")


def stamp(graph: LiveGraph, call: BackwardCall) -> None:
    """Note in each node which backward is about to free it."""
    for number in graph.running:
        graph.nodes[number].metadata.setdefault(_FREED_BY, call)


def freed_graph(
    builder: FindingBuilder, graph: Graph, failed_at: Moment | None, unstamped: list[BackwardCall]
) -> Finding:
    """`unstamped` are the recent backward calls that freed nodes without stamping them."""
    live = builder.live
    with probing():
        freed = next((number for number in live.made_at(failed_at) if freed_slots(live.nodes[number])), None)
    failing = next(iter(live.made_at(failed_at)), None) if freed is None and failed_at else freed
    finding = Finding("freed_graph", consumer=builder.consumer(failing), backward=builder.backward(graph))
    if failing is None:
        return finding

    def stamped_by(number: int) -> BackwardCall | None:
        call = live.nodes[number].metadata.get(_FREED_BY)
        return call if call is not builder.call and isinstance(call, BackwardCall) else None

    made = live.tick(failing)
    later = (call for call in unstamped if made and made < call.moment.tick < builder.call.moment.tick)
    earlier = stamped_by(failing) or next(later, None)

    def was_reached(number: int) -> bool:
        if stamped_by(failing):
            return stamped_by(number) is not None
        return live.tick(number) < earlier.moment.tick if earlier else not live.tick(number)

    path = live.path_to(failing)
    carrier = find_carrier(live, graph, path, was_reached, builder.sources)
    if carrier and carrier.used is None and was_reached(path[0]):
        carrier = replace(
            carrier, name=finding.backward.loss, made=builder.sources.at(live.moments[path[0]]), node=path[0]
        )
    name, maker = (carrier.name, carrier.node) if carrier else (None, None)
    finding = replace(
        finding,
        tensor=TensorFacts(
            name, (name,) if name else (), None if maker is None else graph.nodes[maker].shape, maker=maker
        ),
        mutation=Mutation("backward", site=builder.sources.at(earlier.moment)) if earlier else Mutation(),
        carrier=carrier,
        stepped_between=_update_that_spoils(builder, failing, earlier),
        path=tuple(path),
    )
    culprit = earlier.moment.tick if earlier else None
    events = build_timeline(finding, graph, culprit, [], builder.activity, builder.call, builder.names, builder.sources)
    return replace(finding, timeline=events)


def _update_that_spoils(builder: FindingBuilder, failing: int, earlier: BackwardCall | None) -> str | None:
    """What has since changed a parameter that the freed part of the graph had saved."""
    live, ahead, seen = builder.live, [failing], {failing}
    in_loop = earlier is not None and earlier.moment.stack is builder.call.moment.stack
    while ahead:
        number = ahead.pop()
        leaves = [_leaf_behind(live, following) for following in live.inputs[number]]
        with probing():
            slots = freed_slots(live.nodes[number]) if any(leaf is not None for leaf in leaves) else []
        # A layer keeps its weight only for the gradient of its input, but a convolution always does.
        # In a loop, the next pass hands it an input that needs one.
        if "weight" in slots or (slots and (in_loop or any(leaf is None for leaf in leaves))):
            since = live.tick(number) or (earlier.moment.tick if earlier else 0)
            histories = [builder.reader.history_of(leaf) for leaf in leaves if leaf is not None]
            writes = [write for history in histories if history for write in history.recent if write.tick > since]
            if writes:
                return _writer(builder, writes[0])
        fresh = [following for following in live.inputs[number] if following not in seen]
        seen.update(fresh)
        ahead += fresh
    return None


def _leaf_behind(live: LiveGraph, number: int) -> Tensor | None:
    while name_of(live.nodes[number]) in _ONLY_RESHAPE and live.inputs[number]:
        number = live.inputs[number][0]
    return leaf_of(live.nodes[number])


def _writer(builder: FindingBuilder, write: Write) -> str:
    if write.step:
        return f"{optimizer_name(write.step, builder.names)}.step()"
    site = builder.sources.of(write.moment.stack)
    return site.expression if site else write.op


def nan_backward(
    builder: FindingBuilder, graph: Graph, failed_at: Moment | None, node_name: str, infinity_from: dict[int, int]
) -> Finding:
    named = [n for n in builder.live.made_at(failed_at) if builder.live.nodes[n].name() == node_name]
    failing = named[0] if named and (failed_at or len(named) == 1) else None
    consumer = replace(builder.consumer(failing), node=node_name)
    return Finding(
        "nan_backward",
        tensor=TensorFacts()
        if failing is None
        else TensorFacts(graph.nodes[failing].label, (), graph.nodes[failing].shape, maker=failing),
        consumer=consumer,
        mutation=Mutation(node_name, None, consumer.module, consumer.module_type, consumer.site),
        backward=builder.backward(graph),
        path=() if failing is None else tuple(builder.live.path_to(failing)),
        infinite_at=None if failing is None else builder.consumer(infinity_from.get(failing)).site,
    )
