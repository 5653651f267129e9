"""Explains a backward through a graph that an earlier backward has freed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn import Parameter

from ..._compat import torch_nodes
from ..._compat.torch_private import leaf_of
from ..._facts import Carrier, Consumer, Finding, Graph, Mutation, TensorFacts
from ..._record.reader import BackwardCall, Moment, Write, probing
from ..._util.graphs import depth_first, reachable
from ..._util.tensors import parameters_of
from ..backward.finding_builder import FindingBuilder
from ..errors.failures import Explanation, FailedBackward
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import freed_slots
from ..names.left_over import left_over_carrier
from ..overwrites.stale import find_stale
from .overwrite import explain_stale

_FREED_BY = "inplace_magic.freed_by"


def stamp(graph: LiveGraph, call: BackwardCall) -> None:
    """Note in each node which backward is about to free it."""
    for number in graph.running:
        graph.nodes[number].metadata.setdefault(_FREED_BY, call)


def find(failure: FailedBackward) -> Explanation:
    graph = failure.graph()
    finding = _finding(failure.builder, graph, failure.failed_at, failure.unstamped_calls)
    if overwrites := _overwrites_behind(failure, finding):
        return overwrites
    if not failure.is_watched:  # the failing backward has freed nodes too, which look no different
        finding = replace(finding, tensor=TensorFacts(), consumer=Consumer(), carrier=None, path=(), timeline=())
    return Explanation([replace(finding, message=failure.known.text)], graph)


def _overwrites_behind(failure: FailedBackward, freed: Finding) -> Explanation | None:
    """The overwrites at which an earlier backward of the same loss has stopped, having freed the way to them."""
    builder, carrier = failure.builder, freed.carrier
    if carrier is None or not carrier.left_over or carrier.node not in builder.live.roots:
        return None
    stale = find_stale(builder.reader, builder.live, None, None, builder.names)
    if not stale:
        return None
    explanation = explain_stale(failure, stale)
    first, *rest = explanation.findings
    return replace(explanation, findings=[replace(first, message=None, partly_freed=True), *rest])


def _finding(
    builder: FindingBuilder, graph: Graph, failed_at: Moment | None, unstamped: Sequence[BackwardCall]
) -> Finding:
    failing = _failing_node(builder.live, failed_at)
    finding = Finding("freed_graph", consumer=builder.consumer(failing), backward=builder.backward(graph))
    if failing is None:
        return finding
    freed_by = _stamped_by(builder, failing) or _first_since(builder, failing, unstamped)
    path = builder.live.path_to(failing)
    carrier = _carrier(builder, path, freed_by, loss=finding.backward.loss)
    if derived := _derived_parameter(builder, path):
        carrier, finding = derived, replace(finding, detail="derived_parameter")
    elif carrier and carrier.node == path[0] and not carrier.left_over:
        finding = replace(finding, detail="same_loss")
    finding = replace(
        finding,
        tensor=_describe(carrier, graph),
        mutation=Mutation(op="backward", site=builder.sources.at(freed_by.moment)) if freed_by else Mutation(),
        carrier=carrier,
        stepped_between=_update_since(builder, failing, freed_by),
        path=tuple(path),
    )
    culprit = freed_by.moment.tick if freed_by else None
    return replace(finding, timeline=builder.timeline.around(finding, graph, culprit, writes=[]))


def _failing_node(live: LiveGraph, failed_at: Moment | None) -> int | None:
    """Of the nodes that the failing op made, the first whose saves are freed."""
    candidates = live.made_at(failed_at)
    with probing():
        for number in candidates:
            if freed_slots(live.nodes[number]):
                return number
    return candidates[0] if candidates and failed_at else None


def _stamped_by(builder: FindingBuilder, number: int) -> BackwardCall | None:
    """The earlier backward that has stamped a node."""
    call = builder.live.nodes[number].metadata.get(_FREED_BY)
    if isinstance(call, BackwardCall) and call is not builder.call:
        return call
    return None


def _first_since(builder: FindingBuilder, number: int, calls: Sequence[BackwardCall]) -> BackwardCall | None:
    """The first of `calls` between the making of a node and the failing backward."""
    made = builder.live.tick(number)
    if not made:
        return None
    for call in calls:
        if made < call.moment.tick < builder.call.moment.tick:
            return call
    return None


def _carrier(
    builder: FindingBuilder, path: list[int], freed_by: BackwardCall | None, loss: str | None
) -> Carrier | None:
    """The tensor through which the loss reaches the freed graph."""
    live = builder.live
    root, failing = path[0], path[-1]

    def is_freed(number: int) -> bool:
        if _stamped_by(builder, failing):
            return _stamped_by(builder, number) is not None
        if freed_by:
            return live.tick(number) < freed_by.moment.tick
        return live.tick(number) == 0  # it is from before the check

    started = builder.reader.started
    is_freed_in_check = freed_by is not None and freed_by.moment.tick > started
    if not is_freed_in_check and (left_over := left_over_carrier(live, path, started, builder.carriers)):
        is_the_loss = loss is not None and left_over.node == root
        return replace(builder.carriers.called(loss, root), left_over=True) if is_the_loss else left_over
    carrier = builder.carriers.find(path, is_freed)
    if carrier and carrier.used is None and is_freed(root):  # the same loss a second time
        return builder.carriers.called(loss, root)
    return carrier


def _derived_parameter(builder: FindingBuilder, path: list[int]) -> Carrier | None:
    """A result like `nn.Parameter(...) * 0.1`, which was kept in place of the parameter that it comes from."""
    live, names = builder.live, builder.names
    behind = reachable([path[-1]], live.inputs)
    leaves = [live.leaves[number] for number in behind if number in live.leaves]
    if len(leaves) != 1 or not isinstance(leaves[0], Parameter) or names.paths(leaves[0]):
        return None
    if any(leaves[0] is each for optimizer in names.optimizers for each in parameters_of(optimizer)):
        return None
    if any(torch_nodes.is_layer(name_of(live.nodes[number])) for number in behind):
        return None  # a layer that nobody kept has prepared some data
    for position in reversed(range(1, len(path))):
        number = path[position]
        if len(live.inputs[number]) > 1:
            break
        if name := names.best(names.by_node.get(live.nodes[number])):
            return builder.carriers.called(name, number, path[position - 1])
    return None


def _describe(carrier: Carrier | None, graph: Graph) -> TensorFacts:
    if carrier is None:
        return TensorFacts()
    return TensorFacts(
        label=carrier.name,
        names=(carrier.name,) if carrier.name else (),
        shape=None if carrier.node is None else graph.nodes[carrier.node].shape,
        maker=carrier.node,
    )


def _update_since(builder: FindingBuilder, failing: int, freed_by: BackwardCall | None) -> str | None:
    """What has since changed a parameter that the freed nodes had saved, so that `retain_graph` would not help."""
    live = builder.live
    in_loop = freed_by is not None and freed_by.moment.stack is builder.call.moment.stack
    freed_at = freed_by.moment.tick if freed_by else 0
    for number in depth_first(failing, live.inputs):
        saved_at = live.tick(number) or freed_at
        for parameter in _saved_parameters(live, number, in_loop):
            history = builder.reader.history_of(parameter)
            if history is None:
                continue
            for write in history.recent:
                if write.tick > saved_at:
                    return _writer(builder, write)
    return None


def _saved_parameters(live: LiveGraph, number: int, in_loop: bool) -> list[Tensor]:
    """The leaves that a freed node had probably saved."""
    inputs = [_leaf_behind(live, following) for following in live.inputs[number]]
    leaves = [leaf for leaf in inputs if leaf is not None]
    if not leaves:
        return []
    with probing():
        slots = freed_slots(live.nodes[number])
    # A layer keeps its weight only for the gradient of its input, but a convolution always does.
    # In a loop, the next pass hands it an input that needs one.
    input_needs_gradient = in_loop or len(leaves) < len(inputs)
    if "weight" in slots or (slots and input_needs_gradient):
        return leaves
    return []


def _leaf_behind(live: LiveGraph, number: int) -> Tensor | None:
    """The leaf that a node's result is, but for its shape and type."""
    while torch_nodes.is_weight_conversion(name_of(live.nodes[number])) and live.inputs[number]:
        number = live.inputs[number][0]
    return leaf_of(live.nodes[number])


def _writer(builder: FindingBuilder, write: Write) -> str:
    """The code that made a write, as the user would know it."""
    if write.step and write.step.made(write.moment.stack):
        return f"{builder.names.of_optimizer(write.step)}.step()"
    site = builder.sources.of(write.moment.stack)
    return site.expression if site else write.op
