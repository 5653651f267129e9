"""The message for a saved tensor that was overwritten before backward read it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._facts import Finding, Mutation, Route, Site, code_of
from . import advice
from .message import Excerpt, Message, Severity
from .phrases import BEFORE_THE_CHECK, listing, module, named, near, percent, place, shape

_LONGEST_QUOTE = 48
_MOST_LINE_NUMBERS = 6

_WHY_UNNOTICED: dict[Route, str] = {
    "data": "it does not track changes made through `.data` or the like",
    "rebind": "it does not track an assignment to `.data`",
    "fused": "it does not track the step of an optimizer with `fused=True`",
    "numpy": "it cannot see NumPy's changes. The tensor shares its memory with a NumPy array",
    "batch_norm": "it does not track how batch norm updates its running mean and variance",
    "hooks": "it does not check tensors that are saved under checkpointing, `save_on_cpu` or similar hooks",
}
_UNNAMED = "a tensor"


def message_for(finding: Finding, in_notebook: bool) -> Message:
    """The message for an overwrite, with three excerpts: the save, the write and the backward call."""
    return Message(
        severity=_severity(finding),
        is_unconfirmed=finding.unconfirmed,
        code=code_of(finding.kind),
        headline=_headline(finding),
        excerpts=(_saved(finding), _overwritten(finding), _needed(finding)),
        notes=tuple(_notes(finding)),
        advice=(
            *advice.for_unobserved(finding, in_notebook),
            *advice.for_overwrite(finding),
        ),
        warnings=tuple(advice.harmful(finding)),
    )


def _severity(finding: Finding) -> Severity:
    if finding.status == "silent":
        return "silent"
    if finding.status == "caught":
        return "caught"
    return "error"


def _tensor(finding: Finding) -> str:
    """What to call the tensor: its name, or else its place beside the op that saved it."""
    if finding.tensor.label:
        return f"`{finding.tensor.label}`"
    consumer = finding.consumer
    if consumer.site and consumer.site.opaque:  # the op is not the one on that line
        return _UNNAMED
    is_result = consumer.slot is not None and consumer.slot.startswith("result")
    part = "the output" if is_result else "an input"
    if consumer.module and consumer.site and consumer.site.in_layer:
        return f"{part} of `{consumer.module}`"
    if consumer.site and _is_quotable(consumer.site):
        return f"{part} of `{consumer.site.expression}`"
    return _UNNAMED


def _writer(finding: Finding) -> str | None:
    """What to call the code that wrote; None where the write was not observed."""
    mutation = finding.mutation
    if mutation.route == "numpy":
        return "NumPy code"
    if mutation.op is None:
        return None
    if mutation.optimizer:
        return f"`{mutation.optimizer}.step()`"
    site = mutation.site
    if site is None:
        return f"`{mutation.op}`"
    if site.opaque:
        return f"`{mutation.op}`, somewhere inside {site.opaque},"
    if mutation.module and site.in_layer:
        cause = " with `max_norm`" if mutation.is_max_norm else ""
        return f"`{mutation.module}` ({mutation.module_type}{cause})"
    if _is_quotable(site):
        return f"`{site.expression}`"
    return f"the update on line {site.line}" if advice.is_update(finding) else f"line {site.line}"


def _is_quotable(site: Site) -> bool:
    """Whether the site's expression fits into a sentence."""
    if site.extent:
        first_line, _, last_line, _ = site.extent
        if first_line != last_line:
            return False
    return 0 < len(site.expression) <= _LONGEST_QUOTE


def _headline(finding: Finding) -> str:
    tensor = _tensor(finding)
    if advice.is_left_over(finding) and finding.kind == "stale_parameter" and finding.status != "caught":
        return f"{advice.holds_old_graph(finding)}, and {tensor} has changed since that run"
    writer = _writer(finding)
    change = f"{writer} changed {tensor}" if writer else f"{tensor} was changed in place"
    loss = "the backward pass"
    if finding.backward.loss != finding.tensor.label:
        loss = named(finding.backward.loss, loss)

    headline = f"{change} while {loss} still needed the old value"
    if finding.alike:
        headline = f"{_like_writers(finding)} changed tensors while {loss} still needed the old values"
    if finding.unconfirmed:
        return f"{headline}. Torch did not notice, and the gradients may be wrong"
    if finding.status == "silent":
        return f"{headline}. Torch did not notice, and the gradients are wrong"
    if finding.status == "caught":
        return f"{headline}. Torch raised an error, but your code caught it"
    return headline


def _like_writers(finding: Finding) -> str:
    """What to call the writes of a group: "`out += x` on lines 4, 6 and 8"."""
    sites = [write.site for write in finding.alike if write.site]
    writers = "in-place operations"
    if sites[0].in_layer:
        writers = "layers"
    elif len({site.expression for site in sites}) == 1 and all(map(_is_quotable, sites)):
        writers = f"`{sites[0].expression}`"
    if len({site.where for site in sites}) > 1:
        return f"{writers} on {len(sites)} lines"
    return f"{writers} on lines {listing([str(site.line) for site in sites], most=_MOST_LINE_NUMBERS)}"


def _like_lines(finding: Finding) -> Iterator[str]:
    """A note for each write of a group."""
    if finding.alike:
        yield f"this is one of {len(finding.alike)} lines with the same mistake:"
    for write in finding.alike:
        if site := write.site:
            writer = write.module if site.in_layer and write.module else site.expression
            yield f"{near(site, finding.mutation.site)}: `{writer}`"


def _actor(site: Site, module_type: str | None) -> str:
    """The line, or the layer inside it. One line, such as a call of a `Sequential`, may run many layers."""
    return f"the {module_type}" if module_type and site.in_layer and not site.opaque else "this line"


def _saved(finding: Finding) -> Excerpt:
    tensor = finding.tensor
    kept = _tensor(finding)
    if tensor.shape:
        kept += f" {shape(tensor.shape)}"
    if tensor.saved_region:
        kept = f"the part `{tensor.saved_region}` of {kept}"

    consumer = finding.consumer
    saver = _actor(consumer.site, consumer.module_type) if consumer.site else "the forward pass"
    user = "backward"
    if consumer.node and (consumer.site is None or consumer.site.opaque):  # the only clue to the line
        user = f"`{consumer.node}`"
    note = f"{saver} saves {kept} for {user}, without a copy"
    layer = module(consumer.module, consumer.module_type)
    where = place(consumer.site, layer)
    if consumer.site is None and advice.is_left_over(finding):
        where = BEFORE_THE_CHECK
    return Excerpt(role="saved", title="saved", site=consumer.site, place=where, notes=(note,))


def _overwritten(finding: Finding) -> Excerpt:
    mutation = finding.mutation
    if mutation.between:
        site = None
        where = "by NumPy code, between two lines"
        notes = (*_between(*mutation.between), *_other_saves(finding))
    else:
        site = mutation.site
        where = _place_of_write(mutation)
        notes = (*_write_notes(finding), *_like_lines(finding))
    return Excerpt(role="overwritten", title="overwritten", site=site, place=where, notes=notes)


def _between(intact: Site | None, changed: Site | None) -> tuple[str, str]:
    """The notes on the lines at which the tensor was last seen intact, and first seen changed."""
    if intact and intact.same_line(changed):
        return f"after {_moment(intact)}", "and before that line ran again"
    return f"after {_moment(intact)}", f"and before {_moment(changed)}"


def _moment(site: Site | None) -> str:
    if site is None:
        return "the start"
    return f"{near(site, None)} (`{site.code}`)"


def _place_of_write(mutation: Mutation) -> str:
    """Where the write is, with the optimizer or the layer that made it."""
    site = mutation.site
    if not mutation.optimizer or not mutation.op:
        return place(site, module(mutation.module, mutation.module_type))
    optimizer = mutation.op.removesuffix(".step")
    if mutation.step:
        optimizer += f", step {mutation.step:,}"
    if site:
        site = replace(site, visit=None)  # the number of the step says it better
    return place(site, optimizer)


def _write_notes(finding: Finding) -> Iterator[str]:
    mutation = finding.mutation
    tensor = finding.tensor
    yield _action(finding)
    if function := _function_called_twice(finding):
        yield f"this is a later call of `{function}` than the one above"
    if tensor.optimizers:
        optimizers = [f"`{name}`" for name in tensor.optimizers]
        yield f"the likely cause is a `step()` of {listing(optimizers, most=4)}, which updates this parameter"
    if mutation.disjoint:
        yield "the saved part is untouched, but torch counts a change to any part as a change to the whole tensor"
    yield from _other_saves(finding)
    if mutation.further_steps:
        steps = [f"`{site.expression}` on {near(site, mutation.site)}" for site in mutation.further_steps]
        yield f"the same fix covers {listing(steps, most=3)}"
    if mutation.shared_with:
        optimizers = [f"`{name}`" for name in mutation.shared_with]
        yield f"the same parameter is also in {listing(optimizers, most=4)}"


def _function_called_twice(finding: Finding) -> str | None:
    """The layer's method that both saved and wrote, if the two calls came from different lines."""
    consumer, mutation = finding.consumer, finding.mutation
    saved, written = consumer.site, mutation.site
    if not (saved and written and consumer.module and consumer.module == mutation.module):
        return None
    if (saved.where, saved.function, len(saved.callers)) != (written.where, written.function, len(written.callers)):
        return None
    return None if all(map(Site.same_line, saved.callers, written.callers)) else saved.function


def _action(finding: Finding) -> str:
    """What the write did to the tensor."""
    mutation = finding.mutation
    tensor = named(finding.tensor.label, "the saved tensor")
    if not mutation.op:
        return f"something changed {tensor} in place"
    target = f"the part `{mutation.region}` of {tensor}" if mutation.region else tensor
    if mutation.optimizer:
        return f"the optimizer overwrites {target} with its new value"
    if mutation.is_max_norm:
        return f"because `max_norm` is set, this lookup also rescales rows of {tensor} in place"
    if mutation.is_a_librarys and advice.is_update(finding):  # its op would mean nothing to the reader
        return f"this call overwrites {tensor} with its new value"
    if mutation.op in ("__setitem__", "data="):
        return f"the assignment overwrites {target}"
    if mutation.site and mutation.site.in_layer and not mutation.site.opaque:
        # In a layer of torch's, an op such as `relu` writes to its input only under that flag.
        is_flagged = finding.overwrites_data and not (mutation.op.endswith("_") or mutation.is_a_librarys)
        cause = "because of `inplace=True`, " if is_flagged else ""
        return f"{cause}the {mutation.module_type or 'layer'} overwrites {target} in place"
    return f"this line overwrites {target} in place"


def _other_saves(finding: Finding) -> Iterator[str]:
    """A note on what else the same write overwrote, by name where there are names."""
    labels = dict.fromkeys(other.tensor for other in finding.others)
    tensors = [f"`{label}`" for label in labels if label and label != finding.tensor.label]
    if tensors:
        yield f"also overwritten: {listing(tensors, most=2)}"


def _needed(finding: Finding) -> Excerpt:
    site = finding.backward.site
    return Excerpt(role="needed", title="needed", site=site, place=place(site), notes=tuple(_backward_notes(finding)))


def _backward_notes(finding: Finding) -> Iterator[str]:
    """What backward does with the tensor, and how it gets to a graph from before the write."""
    tensor = named(finding.tensor.label, "the saved tensor")
    if finding.status != "silent":
        yield f"the backward pass needs the old value of {tensor}"
    else:
        yield f"the backward pass uses the new value of {tensor}, not the old one"
        if finding.gradient_error:
            yield f"the gradient from this value is {percent(finding.gradient_error)} off"

    carrier = finding.carrier
    if carrier is None or not carrier.name:
        return
    depends = f"the loss depends on `{carrier.name}`"
    if carrier.name == finding.backward.loss:
        depends = f"the loss is `{carrier.name}`"
    if carrier.made:
        write = "the optimizer's step" if finding.mutation.optimizer else "the change"
        yield f"{depends}{advice.origin(carrier, finding.backward.site)}, before {write}"
    elif finding.unwatched:
        yield depends
    else:
        yield f"{depends}, computed before this check began"


def _notes(finding: Finding) -> Iterator[str]:
    """Why torch did or did not raise."""
    if finding.partly_freed:
        yield (
            "Torch's error is different this time because the failed run freed part of the graph. "
            "The bug is the same, so `retain_graph=True` does not help."
        )
    if finding.status == "waiting":
        yield "Torch stops at the first error, so it has not reported this problem yet."
    if finding.status == "caught":
        yield "The backward pass stopped partway. Your code went on with some gradients missing."
    if finding.unconfirmed:
        yield "The check could not measure whether this change affects the gradients."
    if finding.status == "silent" and finding.mutation.route:
        yield f"Torch raised no error because {_WHY_UNNOTICED[finding.mutation.route]}."
    if finding.status == "silent" and not finding.unconfirmed:
        yield "A fix does not undo the training steps that used wrong gradients."
