"""The words for a cut graph, which an error and several notes share."""

from __future__ import annotations

from dataclasses import dataclass

from ..._facts import Cut, CutKind, Parameters
from .message import Excerpt
from .phrases import BEFORE_THE_CHECK, count, listing, place

_LONGEST_QUOTE = 40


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


def hides_the_error(loss: str = "loss") -> str:
    return f"`{loss}.requires_grad = True` only hides the error: no gradient reaches the model, so nothing is learned."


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


def reason_for(cut: Cut) -> str | None:
    """Why there is no gradient, where the expression on the cut's line is not to blame."""
    return _WORDS[cut.kind].reason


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
