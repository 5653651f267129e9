"""The message for a backward that has no way to what it should differentiate."""

from __future__ import annotations

from ...._facts import Finding, code_of
from .. import not_required
from ..cut_words import advice_for, cut_excerpts, hides_the_error, listed, quoted, reason_for
from ..message import Excerpt, Message
from ..phrases import named, place

_UNSEEN = "The line that stops the gradients of {} was not observed. It may be in another cell."


def message_for(finding: Finding) -> Message:
    if finding.detail in ("not_required", "frozen", "integers"):
        return not_required.message_for(finding)
    cuts = finding.cuts
    excerpts = [*cut_excerpts(cuts), *_unused_excerpts(finding), _backward_excerpt(finding)]
    notes = ["The graph is torch's record of how the loss was computed."]
    if len(cuts) > 1:
        notes.append("Each of these lines stops the gradient. Some may be intended, but at least one must change.")
    if cuts and finding.only_targets:
        notes.append(f"If these values are the target, this line is right. {_UNSEEN.format('the prediction')}")
    elif cuts and finding.unexplained.count:
        others = listed(finding.unexplained)
        notes.append(
            f"If the loss is meant to train {others}, this line may be right. {_UNSEEN.format('those parameters')}"
        )
    return Message(
        severity="error",
        code=code_of(finding.kind),
        headline=_headline(finding),
        excerpts=tuple(excerpts),
        notes=tuple(notes),
        advice=(advice_for(cuts[0]) if cuts else _advice_without_cut(finding),),
        warnings=(_warning(finding),),
    )


def _headline(finding: Finding) -> str:
    cut = finding.cuts[0] if finding.cuts else None
    reason = cut and reason_for(cut)
    if finding.detail == "unused":
        result, wanted = named(finding.backward.loss, "the result"), named(finding.tensor.label, "a tensor")
        if cut is None:
            return f"`autograd.grad` is asked for the gradient of {wanted}, but {result} was not computed from it"
        if reason:
            return f"no gradient leads from {result} to {wanted}, because a line between them ran without gradients"
        return f"no gradient leads from {result} to {wanted}, because {quoted(cut)} cut the graph between them"
    loss = named(finding.tensor.label, "the loss")
    if cut is None:
        return f"{loss} has no gradient, and the line that causes this was not observed"
    if len(finding.cuts) > 1:
        return f"{loss} has no gradient, because the graph is cut in {len(finding.cuts)} places"
    return f"{loss} has no gradient, because {reason or f'{quoted(cut)} cut the graph'}"


def _unused_excerpts(finding: Finding) -> list[Excerpt]:
    """Where the tensor that is asked for was made, if nothing better is known."""
    site = finding.consumer.site
    if finding.cuts or site is None:
        return []
    return [
        Excerpt("saved", "made", site, place(site), ("this line makes a new tensor, which the result does not use",))
    ]


def _backward_excerpt(finding: Finding) -> Excerpt:
    site = finding.backward.site
    note = (
        "this call finds no "
        f"{'path to that tensor' if finding.detail == 'unused' else 'parameter to give a gradient to'}"
    )
    return Excerpt("needed", "needed", site, place(site), (note,))


def _advice_without_cut(finding: Finding) -> str:
    if finding.detail == "unused":
        return (
            "Pass `autograd.grad` the same tensor that the forward pass used, not a new slice or copy. "
            "That tensor needs `requires_grad=True` before the forward pass."
        )
    return (
        "The tensors that should learn need `requires_grad=True` before the forward pass. "
        "If another cell computes the loss, join the two cells and check again. "
        "If the loss is sometimes a constant, as for an empty batch, skip `backward()` then."
    )


def _warning(finding: Finding) -> str:
    if finding.detail == "unused":
        return "Do not add `allow_unused=True` unless the tensor is meant to be unused: its gradient would be `None`."
    return hides_the_error(finding.tensor.label or "loss")
