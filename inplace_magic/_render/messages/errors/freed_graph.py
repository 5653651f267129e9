"""The message for a backward through a graph that an earlier backward has freed."""

from __future__ import annotations

from ...._facts import Finding
from ..advice import LEFT_BY_FAILURE, create_again, is_left_over, origin
from ..message import Excerpt, Message
from ..parts import error_message, excerpt
from ..phrases import module, named


def message_for(finding: Finding) -> Message:
    carrier = finding.carrier
    carrier_name = carrier.name if carrier else None
    shared = named(carrier_name, "an earlier result")
    loss = "backward"
    if finding.backward.loss != carrier_name:
        loss = named(finding.backward.loss, "backward")

    if finding.detail == "derived_parameter":
        return _derived_parameter(finding, shared)
    if is_left_over(finding):
        unseen = "If the error comes back, check the code that creates it too."
        advice = f"{create_again(finding)} {LEFT_BY_FAILURE if finding.consumer.site else unseen}"
        warning = None
    elif finding.unwatched:
        advice = "`.detach()` a result that is carried from one pass to the next, or add up losses that share one."
        warning = "After an optimizer step, `retain_graph=True` would only bring on the in-place error."
    elif finding.stepped_between:
        advice = f"`.detach()` {shared} if no gradient should flow back through it, or compute it again each time."
        warning = (
            f"`retain_graph=True` would only bring on the in-place error: `{finding.stepped_between}` has "
            "changed weights that this graph needs."
        )
    elif finding.detail == "same_loss":
        advice = "Call `backward()` once for each loss: remove one of the two calls."
        warning = None
    else:
        advice = "Add the losses up and call `backward()` once, or pass `retain_graph=True` to the earlier call."
        warning = None

    return error_message(
        finding,
        headline=f"{loss} goes through {shared}, whose graph an earlier backward has freed",
        excerpts=_freed_excerpts(finding, shared),
        why="A backward pass frees the tensors that its graph saved, so each part of a graph can be used once.",
        advice=advice,
        warning=warning,
    )


def _derived_parameter(finding: Finding, name: str) -> Message:
    return error_message(
        finding,
        headline=f"{name} is not a parameter: it was computed from one, and an earlier backward has freed that graph",
        excerpts=_freed_excerpts(finding, name),
        why="An op on an `nn.Parameter`, such as `* 0.1` or `.to(...)`, gives a plain tensor. No optimizer trains it.",
        advice=f"Where {name} is made, do the op first and call `nn.Parameter` last: `nn.Parameter(values * 0.1)`.",
        warning=f"`.detach()` or `retain_graph=True` stops the error, but {name} would never learn.",
    )


def _freed_excerpts(finding: Finding, shared: str) -> list[Excerpt]:
    """The op that saved, the backward that freed, and the backward that came too late."""
    consumer = finding.consumer
    layer = module(consumer.module, consumer.module_type)
    keeps = f"{named(consumer.node, 'an op')} keeps tensors to compute its gradient"
    returns = f"it goes there again through {shared}"
    if finding.carrier:
        returns += origin(finding.carrier, finding.backward.site)
    return [
        excerpt("saved", "saved", consumer.site, keeps, layer=layer),
        excerpt("overwritten", "freed", finding.mutation.site, "this backward used them, then freed them"),
        excerpt("needed", "needed", finding.backward.site, returns),
    ]
