"""The message for a write to a view that torch forbids writing to."""

from __future__ import annotations

from dataclasses import dataclass

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, excerpt, tensor_of


@dataclass(frozen=True)
class _ViewRule:
    """The words for one kind of view that torch forbids writing to."""

    what: str
    why: str
    advice: str


_VIEW_RULES = {
    "multiple": _ViewRule(
        what="a piece from a call such as `chunk`, `split` or `unbind`",
        why="The pieces are not copies, and torch cannot track a change to one piece.",
        advice="Make a new tensor, as in `x = x + y` for `x += y`. Or `.clone()` the piece before you change it.",
    ),
    "function": _ViewRule(
        what="a custom Function's result that shares another tensor's memory",
        why="After an in-place change, torch would skip the Function's own `backward`.",
        advice="Return a `.clone()` from the Function's `forward`. Or replace `x += y` with `x = x + y`.",
    ),
    "hook": _ViewRule(
        what="an input or output of a layer that has a backward hook",
        why="After an in-place change, torch would skip the hook.",
        advice=(
            "Remove `inplace=True` from the layers next to the hooked layer. Replace `x += y` with `x = x + y` there."
        ),
    ),
    "no_grad": _ViewRule(
        what="a slice or view that was made with gradients switched off",
        why="A view shares the memory of another tensor. With gradients off, torch did not record which tensor.",
        advice=(
            "Put both lines inside `torch.no_grad()`, or both outside: "
            "the one that makes the view, and the one that changes it."
        ),
    ),
}


def message_for(finding: Finding) -> Message:
    rule = _VIEW_RULES.get(finding.detail or "", _VIEW_RULES["multiple"])
    excerpts = []
    if finding.consumer.site:
        excerpts.append(
            excerpt(
                "saved", "made", finding.consumer.site, "the result of this line shares its memory with another tensor"
            )
        )
    excerpts.append(culprit(finding, "this line overwrites the shared memory instead of making a new tensor"))
    if finding.noticed:
        excerpts.append(excerpt("needed", "used", finding.noticed, "torch raises its error only here"))
    return error_message(
        finding,
        headline=f"{tensor_of(finding)} was changed in place, which torch forbids for {rule.what}",
        excerpts=excerpts,
        why=rule.why,
        advice=rule.advice,
    )
