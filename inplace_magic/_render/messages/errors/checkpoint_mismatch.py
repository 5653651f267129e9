"""The message for a checkpoint whose function did not do the same when backward ran it again."""

from __future__ import annotations

from ...._facts import Finding, Recomputation
from ..message import Message
from ..parts import culprit, error_message, excerpt
from ..phrases import named

_WHY = (
    "To save memory, `checkpoint` runs its function twice: in the forward pass, and again during backward. "
    "Both runs must do the same."
)
_ADVICE = (
    "Find the value that changes between the two runs: often a number from `random` or NumPy, a counter, a cache "
    "or a loop's variable. Compute that value outside the function, and pass it in: "
    "`checkpoint(function, x, value, use_reentrant=False)`. Change `requires_grad` only after `backward()`."
)
_SWITCH_LATER = "Call `.{}()` only after `backward()`. Look for that call between the forward pass and `backward()`."
_NOT_SEEN = "Run the forward pass and `backward()` in one checked cell, to see which line differs."
_WARNING = (
    'Do not pass `use_reentrant=True` or `determinism_check="none"` to stop the error. '
    "Torch then no longer compares the two runs, and the gradients can be wrong."
)


def message_for(finding: Finding) -> Message:
    facts = finding.recomputation
    backward = excerpt("needed", "repeated", finding.backward.site, "this runs the checkpoint's function again")
    if facts is None:
        headline = "a checkpoint ran differently during backward, and the line that differed was not observed"
        advice = _NOT_SEEN if finding.detail == "before_check" else _ADVICE
        return error_message(finding, headline=headline, excerpts=[backward], why=_WHY, advice=advice, warning=_WARNING)
    excerpts = [culprit(finding, _what_differed(facts), title="differs")]
    if facts.branch and not facts.branch.same_line(finding.mutation.site):
        excerpts.append(excerpt("overwritten", "condition", facts.branch, "this decides whether that line runs"))
    if facts.checkpoint and not facts.checkpoint.same_line(finding.mutation.site):
        excerpts.append(excerpt("overwritten", "checkpoint", facts.checkpoint, "the first run starts here"))
    return error_message(
        finding,
        headline=_headline(finding, facts),
        excerpts=[*excerpts, backward],
        why=_WHY,
        advice=_SWITCH_LATER.format(facts.switched_to) if facts.switched_to else _ADVICE,
        warning=_WARNING,
    )


def _headline(finding: Finding, facts: Recomputation) -> str:
    site = finding.mutation.site
    line = f"line {site.line}" if site else "an op"
    if facts.switched_to:
        layer = named(finding.mutation.module, "a layer")
        return f"{layer} was switched to `{facts.switched_to}()` mode before backward ran the checkpoint again"
    if facts.difference == "result":
        result = named(finding.tensor.label, f"the result of {line}")
        return f"{result} had {_both(facts)}"
    if facts.difference == "saved":
        return f"{line} used a tensor that had {_both(facts)}"
    return f"{line} ran differently when backward ran the checkpoint again"


def _both(facts: Recomputation) -> str:
    aspect = "dtype" if facts.is_dtype else "shape"
    return f"{aspect} {facts.first} in the forward pass, but {facts.second} when backward ran the checkpoint again"


def _what_differed(facts: Recomputation) -> str:
    match facts.difference:
        case "result":
            return "this is the first line that was seen to give a different result"
        case "saved":
            return "an earlier line may have made that tensor: lines that need no gradient are not compared"
        case "saved_count":
            return f"tensors that this kept for backward: {facts.first} in the first run, {facts.second} in the second"
        case "first_only":
            return "this was a step of the first run. The second run skipped it, or recorded nothing for it"
        case "second_only":
            return "this was a step of the second run. The first run skipped it, or recorded nothing for it"
