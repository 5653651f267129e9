"""The message for a backward that has no way to what it should differentiate."""

from __future__ import annotations

from ...._facts import Finding, code_of
from ..cut_words import advice_for, cut_excerpts, hides_the_error, listed, quoted, reason_for
from ..message import Excerpt, Message
from ..phrases import named, place

_UNSEEN = "No line was seen to cut {} off, as happens when it is in another cell."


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


def _headline(finding: Finding) -> str:
    cut = finding.cuts[0] if finding.cuts else None
    reason = cut and reason_for(cut)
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
    return hides_the_error(finding.tensor.label or "loss")
