"""The words for a cut graph, and the message for the errors that it leads to."""

from __future__ import annotations

from dataclasses import dataclass

from ..._facts import Cut, CutKind, Finding, Parameters
from .message import Excerpt, Message
from .phrases import BEFORE_THE_CHECK, code_of, count, listing, named, place

_LONGEST_QUOTE = 40

HIDES_IT = "`loss.requires_grad = True` only hides the error: no gradient reaches the model, so nothing is learned."
_UNSEEN = "No line was seen to cut {} off, as happens when it is in another cell."


@dataclass(frozen=True)
class _Words:
    """What to say of one kind of cut."""

    does: str  # under its line; `{op}` is the op
    advice: str
    reason: str | None = None  # for the headline, where the line's expression is not to blame


_WORDS: dict[CutKind, _Words] = {
    "detach": _Words(
        does="`{op}` keeps the values and drops their graph",
        advice="Compute the loss from the tensor itself. Detach only what you log, store or use as a target.",
    ),
    "number": _Words(
        does="`{op}` gives plain Python numbers, which have no graph",
        advice=(
            "Leave out this conversion, and compute the loss from the tensors: add them up, or `torch.stack` them. "
            "Use `.item()` only to log."
        ),
    ),
    "numpy": _Words(
        does="these values go on to NumPy, and a tensor that is made from an array has no graph",
        advice="Do this part with torch's own functions.",
    ),
    "new_tensor": _Words(
        does="`{op}` makes a new tensor from the values, without their graph",
        advice="Join tensors with `torch.stack` or `torch.cat`, and convert one with `.to(...)`.",
    ),
    "no_derivative": _Words(
        does="this gives whole numbers or True and False, which have no gradient",
        advice=(
            "Give the loss the model's raw scores, as `cross_entropy` expects, or pick among them with `gather`. "
            "Keep `argmax`, thresholds and casts to integers for metrics. "
            "Where the model itself must choose, multiply what it chose by that choice's score."
        ),
    ),
    "gradient": _Words(
        does="without `create_graph=True`, the gradient that this returns is a constant",
        advice="Pass `create_graph=True` to train through a gradient.",
    ),
    "grad_off": _Words(
        does="with gradients off, this builds no graph",
        advice="Compute the loss with gradients on: outside `torch.no_grad()`, after `torch.set_grad_enabled(True)`.",
        reason="it comes from a line that ran with gradients switched off",
    ),
    "inference": _Words(
        does="under `torch.inference_mode()`, this builds no graph",
        advice="Compute the loss outside `torch.inference_mode()`, which is for evaluation.",
        reason="it was computed under `torch.inference_mode()`",
    ),
    "frozen": _Words(
        does="all the parameters that this uses have `requires_grad=False`",
        advice="Before the forward pass, call `requires_grad_(True)` on what should learn: some layers, or the input.",
        reason="all the parameters behind it are frozen",
    ),
}


def message_for(finding: Finding) -> Message:
    cuts = finding.cuts
    excerpts = [*cut_excerpts(cuts), *_unused_excerpts(finding), _backward_excerpt(finding)]
    notes = ["A gradient can flow back only along an unbroken chain of torch ops."]
    if len(cuts) > 1:
        notes.append("All these lines cut it. Some may be meant, but the gradient needs a way through one of them.")
    if cuts and finding.only_targets:
        notes.append(f"If these values are the target, this cut is right. {_UNSEEN.format('the prediction')}")
    elif cuts and finding.unexplained.count:
        others = listed(finding.unexplained)
        notes.append(f"If the loss is meant to train {others}, this cut may be right. {_UNSEEN.format('those')}")
    return Message(
        severity="error",
        code=code_of(finding.kind),
        headline=_headline(finding),
        excerpts=tuple(excerpts),
        notes=tuple(notes),
        advice=(advice_for(cuts[0]) if cuts else _advice_without_cut(finding),),
        warnings=(_warning(finding),),
    )


def quoted(cut: Cut) -> str:
    """A cut by its expression, or by its line where that is too long for a headline."""
    site = cut.site
    if site is None:
        return f"`{_op(cut)}`"
    is_whole = site.extent is not None and site.extent[0] == site.extent[2]
    if is_whole and not site.in_layer and len(site.expression) <= _LONGEST_QUOTE:
        return f"`{site.expression}`"
    return f"`{_op(cut)}` on line {site.line}"


def listed(parameters: Parameters) -> str:
    """As in "`a.weight`, `a.bias` and 2 more"."""
    names = [f"`{name}`" for name in parameters.names[:2]]
    if not names:
        return count(parameters.count, "parameter")
    others = parameters.count - len(names)
    return listing([*names, f"{others:,} more"] if others else names)


def cut_excerpts(cuts: tuple[Cut, ...]) -> list[Excerpt]:
    excerpts = []
    for cut in cuts:
        is_first = cut is cuts[0]
        if is_first and cut.switch and not cut.switch.same_line(cut.site):
            title, does = (
                ("frozen", "this freezes them") if cut.kind == "frozen" else ("turned off", "gradients go off")
            )
            excerpts.append(Excerpt("saved", title, cut.switch, place(cut.switch), (does,)))
        notes = [_WORDS[cut.kind].does.format(op=_op(cut))]
        if is_first and cut.behind.count:
            notes.append(f"no gradient gets past it to {listed(cut.behind)}")
        excerpts.append(
            Excerpt("overwritten", "cut" if is_first else "also cut", cut.site, place(cut.site), tuple(notes))
        )
    return excerpts


def advice_for(cut: Cut) -> str:
    if cut.is_update:
        return (
            "This update makes a new tensor, which does not require a gradient. Call `.requires_grad_()` on it, "
            "or change the old one in place under `torch.no_grad()`, as in `w -= lr * w.grad`."
        )
    if cut.kind == "grad_off" and cut.switch is None:
        return f"Gradients were switched off {BEFORE_THE_CHECK}. Run `torch.set_grad_enabled(True)`."
    if cut.kind == "grad_off" and _switches_inside(cut):
        return (
            "This call turns gradients off inside, as `sample()`, `generate()` and functions under `@torch.no_grad()` "
            "do. Use a form that keeps them, such as `rsample()`, `log_prob()` or a plain call of the model."
        )
    return _WORDS[cut.kind].advice


def _switches_inside(cut: Cut) -> bool:
    """Whether the very call that cuts the graph is the one that turns gradients off."""
    site, switch = cut.site, cut.switch
    return site is not None and switch is not None and site.same_line(switch) and site.extent == switch.extent


def _op(cut: Cut) -> str:
    if cut.op in ("detach", "detach_", "item", "tolist", "numpy"):
        return f".{cut.op}()"
    if cut.op in ("tensor", "as_tensor", "asarray"):
        return f"torch.{cut.op}"
    return ".data" if cut.op == "data" else cut.op.strip("_")


def _headline(finding: Finding) -> str:
    cut = finding.cuts[0] if finding.cuts else None
    reason = cut and _WORDS[cut.kind].reason
    if finding.detail == "unused":
        result, wanted = named(finding.backward.loss, "the result"), named(finding.tensor.label, "a tensor")
        if cut is None:
            return f"`autograd.grad` is asked for {wanted}, which is not in the graph of {result}"
        if reason:
            return f"no gradient leads from {result} to {wanted}, because part of the way was computed without one"
        return f"no gradient leads from {result} to {wanted}, because {quoted(cut)} cut the graph between them"
    loss = named(finding.tensor.label, "the loss")
    if cut is None:
        return f"{loss} has no graph, so there is nothing to train, and no line was seen to cut it"
    if len(finding.cuts) > 1:
        return f"{loss} has no gradient, because the graph is cut in {len(finding.cuts)} places"
    return f"{loss} has no gradient, because {reason or f'{quoted(cut)} cut the graph'}"


def _unused_excerpts(finding: Finding) -> list[Excerpt]:
    """Where the tensor that is asked for was made, if nothing better is known."""
    site = finding.consumer.site
    if finding.cuts or site is None:
        return []
    return [Excerpt("saved", "made", site, place(site), ("this makes a new tensor, which the result does not use",))]


def _backward_excerpt(finding: Finding) -> Excerpt:
    site = finding.backward.site
    note = "backward finds no way to it" if finding.detail == "unused" else "backward finds no graph to follow"
    return Excerpt("needed", "needed", site, place(site), (note,))


def _advice_without_cut(finding: Finding) -> str:
    if finding.detail == "unused":
        return (
            "Ask for the very tensor that the forward pass used, not a slice or a copy that was made beside it. "
            "It must have `requires_grad=True` before that pass."
        )
    return (
        "The tensors that should learn need `requires_grad=True` before the forward pass. "
        "If another cell computes the loss, check the two as one cell. If the loss can be a mere constant, "
        "as for an empty batch, skip that step."
    )


def _warning(finding: Finding) -> str:
    if finding.detail == "unused":
        return "`allow_unused=True` only returns `None` for it. That is right only where it is meant to go unused."
    return HIDES_IT.replace("loss", finding.tensor.label or "loss", 1)
