"""The messages for the errors that people meet while fixing the in-place one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..._facts import Finding, Kind, Site
from . import no_gradient
from .advice import LEFT_BY_FAILURE, WATCH_IT, create_again, is_left_over, origin
from .message import Excerpt, Message, Remedy, Role
from .phrases import code_of, module, named, place


@dataclass(frozen=True)
class _ViewRule:
    """The words for one kind of view that torch forbids writing to."""

    what: str
    why: str
    advice: str


_VIEW_RULES = {
    "multiple": _ViewRule(
        what="one of several views that a single call returned",
        why="Autograd cannot track a write to one piece from `chunk`, `split` or `unbind`, since they share one node.",
        advice="Use the out-of-place form, or `.clone()` the piece first.",
    ),
    "function": _ViewRule(
        what="a view that a custom Function returned",
        why="A write to it would bypass the Function's own `backward`, so torch forbids it.",
        advice="Return a `.clone()` from the Function's `forward`, or use the out-of-place form.",
    ),
    "hook": _ViewRule(
        what="a tensor that passed through a module's backward hook",
        why="A full backward hook wraps the module's inputs and outputs in views; a write to them would skip the hook.",
        advice="Remove `inplace=True` from the layers next to the hooked module, or use the out-of-place form.",
    ),
    "no_grad": _ViewRule(
        what="a view that was made with gradients switched off",
        why="The view has no record of its base, so autograd cannot track a write to it while gradients are on.",
        advice="Make the view and write to it in the same mode: both inside `torch.no_grad()`, or both outside.",
    ),
}


def message_for(finding: Finding, remedies: tuple[Remedy, ...]) -> Message:
    """The message for a related error. Its general advice gives way to a fix that has edits."""
    message = _WRITERS[finding.kind](finding)
    if any(remedy.edits for remedy in remedies):
        message = replace(message, advice=())
    if finding.unwatched:
        return replace(message, advice=(WATCH_IT, *message.advice), remedies=remedies)
    return replace(message, remedies=remedies)


def _message(
    finding: Finding, *, headline: str, excerpts: list[Excerpt], why: str, advice: str, warning: str | None = None
) -> Message:
    return Message(
        severity="error",
        code=code_of(finding.kind),
        headline=headline,
        excerpts=tuple(excerpts),
        notes=(why,),
        advice=(advice,),
        warnings=(warning,) if warning else (),
    )


def _excerpt(role: Role, site: Site | None, *, title: str, note: str, layer: str | None = None) -> Excerpt:
    return Excerpt(role=role, title=title, site=site, place=place(site, layer), notes=(note,))


def _culprit(finding: Finding, note: str, title: str = "written") -> Excerpt:
    """The excerpt of the line that the finding blames."""
    mutation = finding.mutation
    layer = module(mutation.module, mutation.module_type)
    return _excerpt("overwritten", mutation.site, title=title, note=note, layer=layer)


def _tensor(finding: Finding) -> str:
    return named(finding.tensor.label, "a tensor")


def _leaf(finding: Finding) -> Message:
    tensor = _tensor(finding)
    if finding.detail == "collector":
        return _message(
            finding,
            headline=f"{tensor} was made with `requires_grad=True`, so results cannot be written into it",
            excerpts=[_culprit(finding, "this writes a result of your model into it")],
            why="A tensor that collects results needs no `requires_grad=True`: gradients flow through it without that.",
            advice="Make it without `requires_grad=True`.",
            warning="`torch.no_grad()` or `.data` stops the error, but no gradient then reaches what was written.",
        )
    what = "a view of a leaf" if finding.detail == "view" else "a leaf"
    note = f"this writes to {what}: a tensor that you made with `requires_grad=True`, or a parameter"
    return _message(
        finding,
        headline=f"{tensor} gets a gradient of its own, so it cannot be changed in place while autograd is recording",
        excerpts=[_culprit(finding, note)],
        why="Gradients are taken with respect to a leaf's value, so that value must not change inside the graph.",
        advice=(
            "To update or initialise it, put the line under `with torch.no_grad():`. "
            "To compute something from it, use the out-of-place form under a new name."
        ),
        warning="`w = w - lr * w.grad` makes `w` a new tensor that gets no `.grad`, and `.data` hides real mistakes.",
    )


def _view(finding: Finding) -> Message:
    rule = _VIEW_RULES.get(finding.detail or "", _VIEW_RULES["multiple"])
    excerpts = []
    if finding.consumer.site:
        excerpts.append(_excerpt("saved", finding.consumer.site, title="made", note=f"this made {rule.what}"))
    excerpts.append(_culprit(finding, "this writes in place to the view, or to the tensor that it shares memory with"))
    if finding.noticed:
        excerpts.append(_excerpt("needed", finding.noticed, title="used", note="torch only notices here"))
    return _message(
        finding,
        headline=f"{_tensor(finding)} was changed in place, which torch forbids for {rule.what}",
        excerpts=excerpts,
        why=rule.why,
        advice=rule.advice,
    )


def _overlap(finding: Finding) -> Message:
    tensor = _tensor(finding)
    if finding.detail == "partial":
        return _message(
            finding,
            headline=f"the write to {tensor} reads from the memory that it is overwriting",
            excerpts=[_culprit(finding, "its source and its target are overlapping parts of one tensor")],
            why="The result would depend on the order in which the elements are written.",
            advice="`.clone()` the right-hand side.",
        )
    return _message(
        finding,
        headline=f"{tensor} cannot be changed in place, because several of its elements share one piece of memory",
        excerpts=[_culprit(finding, "this would write different values to the same address")],
        why="`expand` and broadcasting repeat a tensor without copying it.",
        advice="Use the out-of-place form, or `.clone()` the expanded tensor first.",
    )


def _inference(finding: Finding) -> Message:
    if finding.detail == "saved":
        forbidden = "used in a gradient"
        culprit = _culprit(finding, "this op has to save it for backward", title="used")
    else:
        forbidden = "changed in place outside it"
        culprit = _culprit(finding, "this writes to it")
    return _message(
        finding,
        headline=f"{_tensor(finding)} was made under `torch.inference_mode()`, so it cannot be {forbidden}",
        excerpts=[culprit],
        why="Inference tensors have no version counter, so autograd cannot keep them safe.",
        advice="`.clone()` it after the block, or make it under `torch.no_grad()` instead.",
    )


def _freed(finding: Finding) -> Message:
    carrier = finding.carrier
    carrier_name = carrier.name if carrier else None
    shared = named(carrier_name, "an earlier result")
    loss = "backward"
    if finding.backward.loss != carrier_name:
        loss = named(finding.backward.loss, "backward")

    if finding.detail == "derived_parameter":
        return _derived_parameter(finding, shared)
    if is_left_over(finding):
        unseen = "If the error comes back, check the code that creates it too."
        advice = f"{create_again(finding)} {LEFT_BY_FAILURE if finding.consumer.site else unseen}"
        warning = None
    elif finding.unwatched:
        advice = "`.detach()` a result that is carried from one pass to the next, or add up losses that share one."
        warning = "After an optimizer step, `retain_graph=True` would only bring on the in-place error."
    elif finding.stepped_between:
        advice = f"`.detach()` {shared} if no gradient should flow back through it, or compute it again each time."
        warning = (
            f"`retain_graph=True` would only bring on the in-place error: `{finding.stepped_between}` has "
            "changed weights that this graph needs."
        )
    elif finding.detail == "same_loss":
        advice = "Call `backward()` once for each loss: remove one of the two calls."
        warning = None
    else:
        advice = "Add the losses up and call `backward()` once, or pass `retain_graph=True` to the earlier call."
        warning = None

    return _message(
        finding,
        headline=f"{loss} goes through {shared}, whose graph an earlier backward has freed",
        excerpts=_freed_excerpts(finding, shared),
        why="A backward pass frees the tensors that its graph saved, so each part of a graph can be used once.",
        advice=advice,
        warning=warning,
    )


def _derived_parameter(finding: Finding, name: str) -> Message:
    return _message(
        finding,
        headline=f"{name} is not a parameter: it was computed from one, and an earlier backward has freed that graph",
        excerpts=_freed_excerpts(finding, name),
        why="An op on an `nn.Parameter`, such as `* 0.1` or `.to(...)`, gives a plain tensor. No optimizer trains it.",
        advice=f"Where {name} is made, do the op first and call `nn.Parameter` last: `nn.Parameter(values * 0.1)`.",
        warning=f"`.detach()` or `retain_graph=True` stops the error, but {name} would never learn.",
    )


def _freed_excerpts(finding: Finding, shared: str) -> list[Excerpt]:
    """The op that saved, the backward that freed, and the backward that came too late."""
    consumer = finding.consumer
    layer = module(consumer.module, consumer.module_type)
    keeps = f"{named(consumer.node, 'an op')} keeps tensors to compute its gradient"
    returns = f"it goes there again through {shared}"
    if finding.carrier:
        returns += origin(finding.carrier, finding.backward.site)
    return [
        _excerpt("saved", consumer.site, title="saved", note=keeps, layer=layer),
        _excerpt("overwritten", finding.mutation.site, title="freed", note="this backward used them, then freed them"),
        _excerpt("needed", finding.backward.site, title="needed", note=returns),
    ]


def _nan(finding: Finding) -> Message:
    node = named(finding.consumer.node, "an op")
    site = finding.mutation.site
    expression = site.expression if site else None
    headline = f"the gradient of {named(expression, node)} is NaN"
    why = "Either its derivative is undefined at these values, as for `sqrt` or `log` at 0, or it was given NaN or inf."
    excerpts = [_culprit(finding, f"{node} was the first to return NaN", title="computed")]

    if infinite := finding.infinite_at:
        headline += f", after that of `{infinite.expression}` was infinite"
        why = "Infinity times zero is NaN, so the op to change is the one with the infinite gradient."
        excerpts.append(_excerpt("overwritten", infinite, title="infinite", note="its gradient is infinite here"))

    backward = finding.backward.site
    excerpts.append(Excerpt(role="needed", title="backward", site=backward, place=place(backward)))
    return _message(
        finding,
        headline=headline,
        excerpts=excerpts,
        why=why,
        advice="Keep its input away from the bad value, for example with `.clamp(min=1e-12)`.",
        warning="Masking the result afterwards does not help: zero times NaN is still NaN.",
    )


_WRITERS: dict[Kind, Callable[[Finding], Message]] = {
    "leaf_inplace": _leaf,
    "view_inplace": _view,
    "overlap": _overlap,
    "inference_tensor": _inference,
    "freed_graph": _freed,
    "nan_backward": _nan,
    "no_gradient": no_gradient.message_for,
}
