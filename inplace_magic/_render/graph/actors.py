"""The diagram's nodes for what the autograd graph lacks: the tensor, the write, a cut and the backward call."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Arrival, Cut, Site, TensorFacts
from ..messages import captions
from ..messages.phrases import joined
from .diagram import DiagramNode, TextLine
from .flow import Flow
from .subject import Cause
from .titles import clipped, op_title, tail

# The ids of those nodes.
TENSOR = "tensor"
WRITE = "write"
BACKWARD = "backward"


def tensor_node(flow: Flow, cause: Cause) -> DiagramNode:
    """The node for the overwritten tensor."""
    tensor = cause.finding.tensor
    name = _tensor_name(flow, cause)
    lines = [TextLine(tail(name), "title", aside=captions.sizes(tensor.shape))]
    if versions := _versions(tensor):
        lines.append(versions)
    if tensor.torch_name:
        lines.append(TextLine(captions.torch_name(clipped(tensor.torch_name), tensor.saved_shape)))
    return DiagramNode(
        id=TENSOR,
        shape="tensor",
        lines=tuple(lines),
        classes=("mutated", "stale-path"),
        name=name,
        site=None if cause.maker is None else flow.site(cause.maker),
        facts=captions.tensor_facts(cause.finding, name),
    )


def write_node(cause: Cause) -> DiagramNode:
    """The node for the write, or for the earlier backward that freed the graph."""
    mutation = cause.finding.mutation
    event = cause.event("overwritten")
    name = captions.write_name(mutation, event)
    lines = [TextLine(clipped(name), "title")]
    op = clipped(mutation.op) if mutation.op else None
    line = f"line {mutation.site.line}" if mutation.site else None
    if note := joined(op, line):
        lines.append(TextLine(note))
    return DiagramNode(
        id=WRITE,
        shape="write",
        lines=tuple(lines),
        classes=("overwritten", "stale-path"),
        badge=cause.badge("overwritten"),
        ticks=event.ticks if event else None,
        name=name,
        site=mutation.site,
        facts=captions.write_facts(mutation),
    )


def cut_node(op: DiagramNode, cut: Cut, badge: int | None) -> DiagramNode:
    """The node of an op, made over to show that values left the graph there."""
    name = cut.site.expression if cut.site else cut.op
    line = f"line {cut.site.line}" if cut.site else None
    lines = (TextLine(clipped(name), "title"), TextLine(joined(captions.cut_by(cut.kind), line)))
    classes = ("cut", "overwritten", "stale-path")
    return replace(
        op, shape="write", lines=lines, classes=classes, badge=badge, name=name, facts=captions.cut_facts(cut)
    )


def arrival_node(op: DiagramNode, arrival: Arrival, badge: int) -> DiagramNode:
    """The node of an op, made over to show that a parameter's gradient arrives through it."""
    name = arrival.site.expression if arrival.site else arrival.kind
    line = f"line {arrival.site.line}" if arrival.site else None
    lines = (TextLine(clipped(name), "title"), TextLine(joined(captions.SENDS_GRADIENT, line)))
    return replace(op, lines=lines, classes=("overwritten", "stale-path"), badge=badge, name=name)


def backward_node(site: Site | None, cause: Cause | None) -> DiagramNode:
    """The node for the backward call, which ends the failing path if there is one."""
    name = site.expression if site else "backward"
    node = DiagramNode(id=BACKWARD, shape="backward", lines=(TextLine(clipped(name), "title"),), name=name, site=site)
    if cause is None:
        return node
    event = cause.event("needed")
    ticks = event.ticks if event else None
    return replace(node, classes=("needed", "stale-path"), badge=cause.backward_badge, ticks=ticks)


def _tensor_name(flow: Flow, cause: Cause) -> str:
    if cause.finding.tensor.label:
        return cause.finding.tensor.label
    if cause.consumer is None:
        return captions.SAVED_TENSOR
    consumer = op_title(flow, cause.consumer, by_result=False)
    return captions.operand_of(consumer, is_output=cause.maker == cause.consumer)


def _versions(tensor: TensorFacts) -> TextLine | None:
    """The line that shows how the write moved the tensor's version."""
    before = tensor.saved_version
    after = tensor.current_version
    if before is None or after is None:
        return None
    if before == after:
        return TextLine(f"v{before}", "version", aside=captions.SAME_VERSION)
    return TextLine(f"v{before} → v{after}", "version")
