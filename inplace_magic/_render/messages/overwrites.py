"""The story of a saved tensor that was overwritten before backward read it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._facts import Finding, Mutation, Route, Site
from . import advice
from .message import Excerpt, Message, Remedy
from .phrases import count, listing, module, named, near, percent, place, shape

_LONGEST_QUOTE = 48

_WHY_UNNOTICED: dict[Route, str] = {
    "data": "the write went through `.data`, or another alias that torch's version check cannot see",
    "rebind": "assigning to `.data` swaps the values without telling torch's version check",
    "fused": "a fused optimizer step does not tell torch's version check",
    "numpy": "the tensor shares its memory with a NumPy array, and torch cannot see NumPy's writes",
    "batch_norm": "batch norm moves its running statistics without telling torch's version check",
    "hooks": "checkpointing, `save_on_cpu` and other saved-tensor hooks switch its version check off",
}


def message_for(finding: Finding, remedies: tuple[Remedy, ...], in_notebook: bool) -> Message:
    return Message(
        severity="silent" if finding.status == "silent" else "caught" if finding.status == "caught" else "error",
        code=finding.kind.replace("_", "-"),
        headline=_headline(finding),
        steps=(_saved(finding), _overwritten(finding), _needed(finding)),
        notes=tuple(_notes(finding)),
        advice=(*advice.for_unobserved(finding, in_notebook), *advice.for_overwrite(finding)),
        remedies=remedies,
        warnings=tuple(advice.harmful(finding)),
    )


def _tensor(finding: Finding) -> str:
    if finding.tensor.label:
        return f"`{finding.tensor.label}`"
    consumer = finding.consumer
    part = "the output" if (consumer.slot or "").startswith("result") else "an input"
    if consumer.module and consumer.site and consumer.site.in_layer:
        return f"{part} of `{consumer.module}`"
    if consumer.site and _is_quotable(consumer.site):
        return f"{part} of `{consumer.site.expression}`"
    return "a saved tensor"


def _writer(mutation: Mutation) -> str | None:
    if mutation.route == "numpy":
        return "a write through NumPy"
    if mutation.op is None:
        return None
    if mutation.optimizer:
        return f"`{mutation.optimizer}.step()`"
    site = mutation.site
    if mutation.module and site and site.in_layer:
        return f"`{mutation.module}` ({mutation.module_type})"
    if site is None:
        return f"`{mutation.op}`"
    return f"`{site.expression}`" if _is_quotable(site) else f"the write on line {site.line}"


def _is_quotable(site: Site) -> bool:
    is_one_line = site.extent is None or site.extent[0] == site.extent[2]
    return is_one_line and 0 < len(site.expression) <= _LONGEST_QUOTE


def _headline(finding: Finding) -> str:
    tensor = _tensor(finding)
    loss = named(None if finding.backward.loss == finding.tensor.label else finding.backward.loss, "backward")
    writer = _writer(finding.mutation)
    change = f"{writer} changed {tensor}" if writer else f"{tensor} was changed in place"
    if finding.status == "silent":
        return f"{change} while {loss} still needed the old value. Torch did not notice, and the gradients are wrong"
    if finding.status == "caught":
        return f"{change} while {loss} still needed the old value. Torch raised an error, but your code caught it"
    return f"{change} while {loss} still needed the old value"


def _saved(finding: Finding) -> Excerpt:
    tensor, consumer = finding.tensor, finding.consumer
    kept = _tensor(finding) + (f" {shape(tensor.shape)}" if tensor.shape else "")
    if tensor.saved_region:
        kept = f"the part `{tensor.saved_region}` of {kept}"
    note = f"{named(consumer.node, 'an op')} keeps {kept} for its gradient"
    if tensor.saved_version is not None and tensor.saved_version != tensor.current_version:
        note += f", at version {tensor.saved_version}"
    layer = module(consumer.module, consumer.module_type)
    return Excerpt("saved", "saved", consumer.site, place(consumer.site, layer), (note,))


def _overwritten(finding: Finding) -> Excerpt:
    mutation = finding.mutation
    if mutation.between:
        intact, changed = mutation.between
        ends = [f"{near(site, None)} (`{site.code}`)" if site else "the start" for site in (intact, changed)]
        if intact and intact.same_line(changed):
            ends[1] = "that line ran again"
        notes = (f"after {ends[0]}", f"and before {ends[1]}", *_other_saves(finding))
        return Excerpt("overwritten", "overwritten", None, "through NumPy, between two lines", notes)
    site = mutation.site
    if mutation.optimizer and mutation.op:
        site = site and replace(site, visit=None)  # the number of the step says it better
        detail: str | None = mutation.op.removesuffix(".step") + (f", step {mutation.step:,}" if mutation.step else "")
    else:
        detail = module(mutation.module, mutation.module_type)
    return Excerpt("overwritten", "overwritten", mutation.site, place(site, detail), (*_write_notes(finding),))


def _write_notes(finding: Finding) -> Iterator[str]:
    mutation, tensor = finding.mutation, finding.tensor
    target = f"the part `{mutation.region}`" if mutation.region else "it"
    action = f"{_action(mutation)} {target} in place" if mutation.op else "something wrote to it in place"
    if tensor.current_version is not None and tensor.current_version != tensor.saved_version:
        action += f" (now version {tensor.current_version})"
    yield action
    if mutation.disjoint:
        yield "the saved part keeps its values, but all parts of a tensor share one version, so torch cannot tell"
    yield from _other_saves(finding)
    if mutation.shared_with:
        yield f"the parameter also belongs to {listing([f'`{name}`' for name in mutation.shared_with], most=4)}"


def _action(mutation: Mutation) -> str:
    if mutation.optimizer:
        return "the step updates"
    return "the assignment overwrites" if mutation.op in ("__setitem__", "data=") else f"`{mutation.op}` overwrites"


def _other_saves(finding: Finding) -> Iterator[str]:
    tensors = list(dict.fromkeys(o.tensor for o in finding.others if o.tensor and o.tensor != finding.tensor.label))
    if tensors:
        yield f"it also spoiled {listing([f'`{name}`' for name in tensors], most=2)}"
    elif finding.others:
        yield f"it also spoiled {count(sum(other.count for other in finding.others), 'more save')}"


def _needed(finding: Finding) -> Excerpt:
    backward, carrier = finding.backward, finding.carrier
    note = "backward reads the saved value here"
    if finding.status == "silent":
        off = f", and that op's gradient is {percent(finding.gradient_error)} off" if finding.gradient_error else ""
        note = f"backward uses the new value instead{off}"
    notes = [note]
    if carrier and carrier.name and carrier.made:
        write = "the step" if finding.mutation.optimizer else "the write"
        made = near(carrier.made, backward.site)
        notes.append(f"it gets there through `{carrier.name}`, computed on {made}, before {write}")
    elif carrier and carrier.name:
        notes.append(f"it gets there through `{carrier.name}`, which was computed before this check began")
    return Excerpt("needed", "needed", backward.site, place(backward.site), tuple(notes))


def _notes(finding: Finding) -> Iterator[str]:
    if finding.status == "waiting":
        yield "Torch stops at the first error, so it has not complained about this one yet."
    if finding.status == "caught":
        yield "That backward pass stopped partway, so some gradients are missing, and the run went on without them."
    if finding.status == "silent" and finding.mutation.route:
        yield f"Torch raised no error because {_WHY_UNNOTICED[finding.mutation.route]}."
    tensor = finding.tensor
    if finding.message and tensor.saved_shape is not None:
        quoted = (f"`{tensor.torch_name}` " if tensor.torch_name else "the tensor ") + shape(tensor.saved_shape)
        relation = {"transpose": "the transpose of ", "slice": "a slice of ", "view": "a view of ", None: ""}
        yield f"In torch's message, {quoted} is {relation[tensor.saved_view]}{_tensor(finding)}."
