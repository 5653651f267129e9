"""The words for a cut graph, which an error and several notes share."""

from __future__ import annotations

from dataclasses import dataclass

from ..._facts import Cut, CutKind, Parameters
from .message import Excerpt
from .phrases import BEFORE_THE_CHECK, count, listing, place

_LONGEST_QUOTE = 40
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne", "greater", "greater_equal", "less", "less_equal", "not_equal")
_CHOICES = ("argmax", "argmin", "max", "min", "topk", "multinomial")

NOT_REENTRANT = (
    "Pass `use_reentrant=False` to `checkpoint`. In transformers, call "
    '`model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})`.'
)


@dataclass(frozen=True)
class _Words:
    """What to say of one kind of cut."""

    does: str  # under its line; `{op}` is the op
    advice: str
    reason: str | None = None  # for the headline, where the line's expression is not to blame


_WORDS: dict[CutKind, _Words] = {
    "detach": _Words(
        does="`{op}` keeps the values, but no gradient can flow back through it",
        advice="Compute the loss without `.detach()` or `.data`. Detach only what you log, store or use as a target.",
    ),
    "number": _Words(
        does="`{op}` gives plain Python numbers, and no gradient can flow back through a number",
        advice=(
            "Remove this conversion, so that the values stay tensors. "
            "Combine the tensors with `+` or `torch.stack`, not `torch.tensor`. "
            "Use `.item()` only for logging."
        ),
    ),
    "numpy": _Words(
        does="the values go to NumPy here, and no gradient can flow back through NumPy",
        advice="Replace the NumPy code between the model and the loss with torch functions.",
    ),
    "new_tensor": _Words(
        does="`{op}` copies only the values, so no gradient can flow back through it",
        advice="To join tensors, use `torch.stack` or `torch.cat` here. To change a dtype or a device, use `.to(...)`.",
    ),
    "no_derivative": _Words(
        does="this line gives whole numbers or True and False, which have no gradient",
        advice="Compute the loss from the values as they are before this line turns them into whole numbers.",
    ),
    "gradient": _Words(
        does="without `create_graph=True`, the gradient that this line returns is a constant",
        advice="Pass `create_graph=True` to this call, so that a loss that uses its result can train the model.",
    ),
    "grad_off": _Words(
        does="gradients are switched off while this line runs",
        advice=(
            "Move this line out of `torch.no_grad()`. "
            "If `torch.set_grad_enabled(False)` ran earlier, call `torch.set_grad_enabled(True)` first."
        ),
        reason="it comes from a line that ran with gradients switched off",
    ),
    "inference": _Words(
        does="this line runs under `torch.inference_mode()`, which switches gradients off",
        advice="Compute the loss outside `torch.inference_mode()`, which is for evaluation.",
        reason="it was computed under `torch.inference_mode()`",
    ),
    "frozen": _Words(
        does="all the parameters that this line uses have `requires_grad=False`",
        advice="Before the forward pass, call `requires_grad_(True)` on the layers or the input that should learn.",
        reason="all the parameters that it depends on are frozen",
    ),
    "checkpoint": _Words(
        does=(
            "no input of this checkpoint has `requires_grad=True`. "
            "With `use_reentrant=True`, backward then skips everything inside the checkpoint"
        ),
        advice=NOT_REENTRANT,
        reason="a checkpoint with `use_reentrant=True` has no input that needs a gradient",
    ),
}


def hides_the_error(loss: str = "loss") -> str:
    return f"Do not set `{loss}.requires_grad = True`: that hides the error, and the model learns nothing."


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
                ("frozen", "this line freezes the parameters")
                if cut.kind == "frozen"
                else ("turned off", "this line switches gradients off")
            )
            excerpts.append(Excerpt("saved", title, cut.switch, place(cut.switch), (does,)))
        notes = [_WORDS[cut.kind].does.format(op=_op(cut))]
        if is_first and cut.behind.count:
            notes.append(f"so no gradient reaches {listed(cut.behind)}")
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
            "This update makes a new tensor that has `requires_grad=False`. Change the old tensor in place instead: "
            "write `w -= lr * w.grad` inside `with torch.no_grad():`. Or call `.requires_grad_()` on the new tensor."
        )
    if cut.kind == "no_derivative" and _op(cut) in _COMPARISONS:
        return (
            f"Compute the loss from the values that {quoted(cut)} compares. "
            "Use the comparison only to report results, such as accuracy."
        )
    if cut.kind == "no_derivative" and _op(cut) in _CHOICES:
        return (
            f"Compute the loss from the scores that {quoted(cut)} chooses from, as `cross_entropy` expects. "
            "If the model itself must choose, multiply the chosen output by its softmax probability."
        )
    if cut.kind == "grad_off" and cut.switch is None:
        return f"Gradients were switched off {BEFORE_THE_CHECK}. Run `torch.set_grad_enabled(True)`."
    if cut.kind == "grad_off" and _switches_inside(cut):
        return (
            "This call switches gradients off while it runs. Use a call that keeps gradients. "
            "For `sample()`, use `rsample()` or `log_prob()`. "
            "For `generate()` or a function under `@torch.no_grad()`, call the model directly."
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
