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


def message_for(finding: Finding) -> Message:
    rule = _VIEW_RULES.get(finding.detail or "", _VIEW_RULES["multiple"])
    excerpts = []
    if finding.consumer.site:
        excerpts.append(excerpt("saved", "made", finding.consumer.site, f"this made {rule.what}"))
    excerpts.append(culprit(finding, "this writes in place to the view, or to the tensor that it shares memory with"))
    if finding.noticed:
        excerpts.append(excerpt("needed", "used", finding.noticed, "torch only notices here"))
    return error_message(
        finding,
        headline=f"{tensor_of(finding)} was changed in place, which torch forbids for {rule.what}",
        excerpts=excerpts,
        why=rule.why,
        advice=rule.advice,
    )
