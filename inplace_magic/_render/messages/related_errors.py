"""The stories of the errors that people meet while fixing the in-place one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._facts import Finding, Kind
from .message import Excerpt, Message, Remedy
from .phrases import module, named, near, place

_VIEW_RULES = {
    "multiple": (
        "one of several views that a single call returned",
        "Autograd cannot track a write to one piece from `chunk`, `split` or `unbind`, since they share one node.",
        "Use the out-of-place form, or `.clone()` the piece first.",
    ),
    "function": (
        "a view that a custom Function returned",
        "A write to it would bypass the Function's own `backward`, so torch forbids it.",
        "Return a `.clone()` from the Function's `forward`, or use the out-of-place form.",
    ),
    "hook": (
        "a tensor that passed through a module's backward hook",
        "A full backward hook wraps the module's inputs and outputs in views; a write to them would skip the hook.",
        "Remove `inplace=True` from the layers next to the hooked module, or use the out-of-place form.",
    ),
    "no_grad": (
        "a view that was made with gradients switched off",
        "The view has no record of its base, so autograd cannot track a write to it while gradients are on.",
        "Make the view and write to it in the same mode: both inside `torch.no_grad()`, or both outside.",
    ),
}


def message_for(finding: Finding, remedies: tuple[Remedy, ...]) -> Message:
    message = _WRITERS[finding.kind](finding)
    return replace(message, remedies=remedies, advice=() if any(r.edits for r in remedies) else message.advice)


def _message(finding: Finding, headline: str, steps: list[Excerpt], why: str, advice: str, *warnings: str) -> Message:
    code = finding.kind.replace("_", "-")
    return Message("error", code, headline, tuple(steps), (why,), (advice,), warnings=warnings)


def _write(finding: Finding, note: str, title: str = "written") -> Excerpt:
    mutation = finding.mutation
    where = place(mutation.site, module(mutation.module, mutation.module_type))
    return Excerpt("overwritten", title, mutation.site, where, (note,))


def _tensor(finding: Finding) -> str:
    return named(finding.tensor.label, "a tensor")


def _leaf(finding: Finding) -> Message:
    if finding.detail == "collector":
        return _message(
            finding,
            f"{_tensor(finding)} was made with `requires_grad=True`, so results cannot be written into it",
            [_write(finding, "this writes a result of your model into it")],
            "A tensor that collects results needs no `requires_grad=True`: gradients flow through it without that.",
            "Make it without `requires_grad=True`.",
            "`torch.no_grad()` or `.data` stops the error, but no gradient then reaches what was written.",
        )
    what = "a view of a leaf" if finding.detail == "view" else "a leaf"
    return _message(
        finding,
        f"{_tensor(finding)} gets a gradient of its own, so it cannot be changed in place while autograd is recording",
        [_write(finding, f"this writes to {what}: a tensor that you made with `requires_grad=True`, or a parameter")],
        "Gradients are taken with respect to a leaf's value, so that value must not change inside the graph.",
        "To update or initialise it, put the line under `with torch.no_grad():`. "
        "To compute something from it, use the out-of-place form under a new name.",
        "`w = w - lr * w.grad` makes `w` a new tensor that gets no `.grad`, and `.data` hides real mistakes.",
    )


def _view(finding: Finding) -> Message:
    what, why, advice = _VIEW_RULES.get(finding.detail or "", _VIEW_RULES["multiple"])
    steps = [_write(finding, "this writes in place to the view, or to the tensor that it shares memory with")]
    if finding.consumer.site:
        steps.insert(
            0, Excerpt("saved", "made", finding.consumer.site, place(finding.consumer.site), (f"this made {what}",))
        )
    if finding.noticed:
        steps.append(Excerpt("needed", "used", finding.noticed, place(finding.noticed), ("torch only notices here",)))
    return _message(
        finding, f"{_tensor(finding)} was changed in place, which torch forbids for {what}", steps, why, advice
    )


def _overlap(finding: Finding) -> Message:
    if finding.detail == "partial":
        return _message(
            finding,
            f"the write to {_tensor(finding)} reads from the memory that it is overwriting",
            [_write(finding, "its source and its target are overlapping parts of one tensor")],
            "The result would depend on the order in which the elements are written.",
            "`.clone()` the right-hand side.",
        )
    return _message(
        finding,
        f"{_tensor(finding)} cannot be changed in place, because several of its elements share one piece of memory",
        [_write(finding, "this would write different values to the same address")],
        "`expand` and broadcasting repeat a tensor without copying it.",
        "Use the out-of-place form, or `.clone()` the expanded tensor first.",
    )


def _inference(finding: Finding) -> Message:
    saved = finding.detail == "saved"
    return _message(
        finding,
        f"{_tensor(finding)} was made under `torch.inference_mode()`, so it cannot be "
        + ("used in a gradient" if saved else "changed in place outside it"),
        [
            _write(finding, "this op has to save it for backward", "used")
            if saved
            else _write(finding, "this writes to it")
        ],
        "Inference tensors have no version counter, so autograd cannot keep them safe.",
        "`.clone()` it after the block, or make it under `torch.no_grad()` instead.",
    )


def _freed(finding: Finding) -> Message:
    consumer, first, backward, carrier = finding.consumer, finding.mutation, finding.backward, finding.carrier
    shared = named(carrier.name if carrier else None, "an earlier result")
    made = f", computed on {near(carrier.made, backward.site)}" if carrier and carrier.made else ""
    steps = [
        Excerpt(
            "saved",
            "saved",
            consumer.site,
            place(consumer.site, module(consumer.module, consumer.module_type)),
            (f"{named(consumer.node, 'an op')} keeps tensors to compute its gradient",),
        ),
        Excerpt("overwritten", "freed", first.site, place(first.site), ("this backward used them, then freed them",)),
        Excerpt(
            "needed", "needed", backward.site, place(backward.site), (f"it goes there again through {shared}{made}",)
        ),
    ]
    loss = None if carrier and carrier.name == backward.loss else backward.loss
    headline = f"{named(loss, 'backward')} goes through {shared}, whose graph an earlier backward has freed"
    why = "A backward pass frees the tensors that its graph saved, so each part of a graph can be used once."
    if finding.stepped_between:
        advice = f"`.detach()` {shared} if no gradient should flow back through it, or compute it again each time."
        warning = (
            f"`retain_graph=True` would only bring on the in-place error: `{finding.stepped_between}` has "
            "changed weights that this graph needs."
        )
        return _message(finding, headline, steps, why, advice, warning)
    advice = "Add the losses up and call `backward()` once, or pass `retain_graph=True` to the earlier call."
    return _message(finding, headline, steps, why, advice)


def _nan(finding: Finding) -> Message:
    node, backward, infinite = named(finding.consumer.node, "an op"), finding.backward, finding.infinite_at
    site = finding.mutation.site
    headline = f"the gradient of {named(site.expression if site else None, node)} is NaN"
    why = "Either its derivative is undefined at these values, as for `sqrt` or `log` at 0, or it was given NaN or inf."
    steps = [
        _write(finding, f"{node} was the first to return NaN", "computed"),
        Excerpt("needed", "backward", backward.site, place(backward.site)),
    ]
    if infinite:
        headline += f", after that of `{infinite.expression}` was infinite"
        why = "Infinity times zero is NaN, so the op to change is the one with the infinite gradient."
        steps.insert(
            1, Excerpt("overwritten", "infinite", infinite, place(infinite), ("its gradient is infinite here",))
        )
    return _message(
        finding,
        headline,
        steps,
        why,
        "Keep its input away from the bad value, for example with `.clamp(min=1e-12)`.",
        "Masking the result afterwards does not help: zero times NaN is still NaN.",
    )


_WRITERS: dict[Kind, Callable[[Finding], Message]] = {
    "leaf_inplace": _leaf,
    "view_inplace": _view,
    "overlap": _overlap,
    "inference_tensor": _inference,
    "freed_graph": _freed,
    "nan_backward": _nan,
}
