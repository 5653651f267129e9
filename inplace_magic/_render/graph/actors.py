"""The nodes that the story needs and autograd's graph lacks: the tensor, the write and the backward call."""

from __future__ import annotations

from ..._facts import Site
from ..messages.message import Role
from ..messages.phrases import NOT_OBSERVED, listing, module, shape
from .captions import clipped, known, op_title, sizes, tail
from .diagram import Line, Node
from .flow import Flow
from .subject import Cause

TENSOR, WRITE, BACKWARD = "tensor", "write", "backward"


def step_number(cause: Cause, role: Role) -> int | None:
    numbered = cause.step(role)
    return numbered[0] if numbered else None


def tensor_node(flow: Flow, cause: Cause) -> Node:
    tensor = cause.finding.tensor
    name = tensor.label or "a saved tensor"
    if not tensor.label and cause.consumer is not None:
        side = "output" if cause.maker == cause.consumer else "input"
        name = f"{side} of {op_title(flow, cause.consumer, by_result=False)}"
    lines = [Line(tail(name), "title", sizes(tensor.shape))]
    before, after = tensor.saved_version, tensor.current_version
    if before is not None and after is not None:
        versions = f"v{before}" if before == after else f"v{before} → v{after}"
        lines.append(Line(versions, "version", "the write left its version as it was" if before == after else ""))
    quoted = tensor.torch_name and f"{clipped(tensor.torch_name)} {sizes(tensor.saved_shape)}".rstrip()
    if quoted:
        lines.append(Line(f"torch's name: {quoted}"))
    facts = known(
        ("shape", None if tensor.shape is None else shape(tensor.shape)),
        ("also named", listing(others, most=4) if (others := [n for n in tensor.names if n != name]) else None),
        ("saved at", None if before is None else f"v{before}"),
        ("now at", None if after is None else f"v{after}"),
        ("saved part", tensor.saved_region),
        ("overwritten part", cause.finding.mutation.region),
        ("torch's message", cause.finding.message),
    )
    site = None if cause.maker is None else flow.site(cause.maker)
    return Node(TENSOR, "tensor", tuple(lines), ("mutated", "stale-path"), name=name, site=site, facts=facts)


def write_node(cause: Cause) -> Node:
    mutation, event = cause.finding.mutation, cause.event("overwritten")
    site = mutation.site
    if mutation.optimizer:
        name = f"{mutation.optimizer}.step()"
    elif mutation.module and site and site.in_layer:
        name = mutation.module
    else:
        name = site.expression if site else event.label if event else mutation.op or f"write {NOT_OBSERVED}"
    note = " · ".join(filter(None, (mutation.op and clipped(mutation.op), f"line {site.line}" if site else None)))
    return Node(
        WRITE,
        "write",
        (Line(clipped(name), "title"), *([Line(note)] if note else [])),
        ("overwritten", "stale-path"),
        step_number(cause, "overwritten"),
        ticks=event.ticks if event else None,
        name=name,
        site=site,
        facts=known(
            ("op", mutation.op),
            ("module", module(mutation.module, mutation.module_type)),
            ("step", f"{mutation.step:,}" if mutation.step else None),
            ("part", mutation.region),
            ("shared with", listing(mutation.shared_with, most=4) if mutation.shared_with else None),
        ),
    )


def backward_node(site: Site | None, cause: Cause | None) -> Node:
    name, event = site.expression if site else "backward", cause.event("needed") if cause else None
    return Node(
        BACKWARD,
        "backward",
        (Line(clipped(name), "title"),),
        ("needed", "stale-path") if cause else (),
        step_number(cause, "needed") if cause else None,
        ticks=event.ticks if event else None,
        name=name,
        site=site,
    )
