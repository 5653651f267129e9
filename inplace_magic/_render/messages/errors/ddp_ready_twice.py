"""The message for a parameter whose gradient DistributedDataParallel was told of twice in one step."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...._facts import Arrival, Finding
from ..cut_words import NOT_REENTRANT
from ..ddp_words import way_on
from ..message import Excerpt, Message
from ..parts import error_message, excerpt
from ..phrases import named

_ONCE = "DistributedDataParallel (DDP) shares each gradient between processes once in a step, as soon as it is ready."
_OWN_BACKWARD = f"{_ONCE} A checkpoint with `use_reentrant=True` runs a backward of its own, which DDP counts too."
_SEARCH = (
    "With `find_unused_parameters=True`, DistributedDataParallel (DDP) looks only at what `forward` returns. "
    "A parameter that plays no part in that result counts as unused. DDP fails if it then gets a gradient."
)


class _Words(NamedTuple):
    """What to say of one variety."""

    because: str
    why: str
    advice: str


_WORDS: dict[str | None, _Words] = {
    "two_checkpoints": _Words("two runs of a checkpoint use it", _OWN_BACKWARD, NOT_REENTRANT),
    "checkpoint_and_use": _Words("it is used both inside and outside a checkpoint", _OWN_BACKWARD, NOT_REENTRANT),
    "hidden_by_checkpoint": _Words("a checkpoint hides it from `find_unused_parameters`", _SEARCH, NOT_REENTRANT),
    "own_backward": _Words(
        "a custom `Function` runs a backward of its own through it",
        f"{_ONCE} DDP also counts a `backward()` call inside the `backward` of a `Function`.",
        "If the `Function` is a checkpoint, replace it with `torch.utils.checkpoint.checkpoint`, and pass "
        "`use_reentrant=False`. Otherwise pass the parameters to `apply`, and return their gradients from "
        "`torch.autograd.grad`.",
    ),
    "outside_forward": _Words(
        "the loss uses it outside the model's `forward`",
        _SEARCH,
        "Move the first line above into the model's `forward`, where the model is `self`. "
        "Return that line's result too, "
        "as in `return output, extra`. Then compute the loss from `output, extra = model(...)`.",
    ),
    "not_returned": _Words(
        "the loss uses a result that DDP did not find in what `forward` returns",
        _SEARCH,
        "Return that result from the model's `forward` with the other outputs, as a tensor or in a tuple or a dict. "
        "DDP does not look inside an object of your own class.",
    ),
    "two_backwards": _Words(
        "two `backward()` calls reach it after one forward pass",
        _ONCE,
        "Add the losses up, and call `backward()` once. If an optimizer must step between the two calls, "
        "give each part of the model a DDP wrapper of its own.",
    ),
    "old_wrapper": _Words(
        "an earlier DDP wrapper still has it",
        "A DDP wrapper that has failed keeps watching the model's parameters, even if you wrap the model again.",
        "Go on with a new model that has the same weights.",
    ),
    None: _Words(
        "of a use that was not observed",
        _ONCE,
        "Common causes are a checkpoint with `use_reentrant=True`, and a parameter that is used outside `forward`.",
    ),
}
_TITLES = {"checkpoint": "checkpoint", "function": "function", "use": "used", "backward": "backward"}
_DOES = {
    "checkpoint": "this checkpoint uses {}, and sends it a gradient separately",
    "function": "this `Function` uses {}, and sends it a gradient separately",
    "use": "this uses {}",
    "backward": "this sends a gradient to {}",
}


def message_for(finding: Finding) -> Message:
    words, parameter = _WORDS[finding.detail], named(finding.tensor.label, "a parameter")
    excerpts = _arrival_excerpts(finding.arrivals, parameter)
    if finding.detail != "two_backwards":
        excerpts.append(excerpt("needed", "backward", finding.backward.site, "DDP raises its error here"))
    message = error_message(
        finding,
        headline=f"DDP counted the gradient of {parameter} twice, because {words.because}",
        excerpts=excerpts,
        why=words.why,
        advice=words.advice,
    )
    return replace(message, outlook=way_on(finding))


def _arrival_excerpts(arrivals: tuple[Arrival, ...], parameter: str) -> list[Excerpt]:
    if len(arrivals) == 2 and arrivals[0].site == arrivals[1].site:
        first = arrivals[0]
        does = f"{_DOES[first.kind].format(parameter)}. It ran more than once in this step"
        return [excerpt("overwritten", _TITLES[first.kind], first.site, does)]
    return [
        excerpt("overwritten", _TITLES[each.kind], each.site, _DOES[each.kind].format(parameter)) for each in arrivals
    ]
