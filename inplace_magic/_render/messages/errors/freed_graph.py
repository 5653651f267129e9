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
    loss = "the loss"
    if finding.backward.loss != carrier_name:
        loss = named(finding.backward.loss, loss)

    if finding.detail == "derived_parameter":
        return _derived_parameter(finding, shared)
    if is_left_over(finding):
        unseen = "If the error comes back, put that line inside the check too."
        advice = f"{create_again(finding)} {LEFT_BY_FAILURE if finding.consumer.site else unseen}"
        warning = None
    elif finding.unwatched:
        advice = (
            "If a result is kept from one iteration to the next, `.detach()` that result. "
            "If two losses share a result, add the losses up and call `backward()` once."
        )
        warning = (
            "Do not add `retain_graph=True` if an optimizer steps between the two calls: you would get another error."
        )
    elif finding.stepped_between:
        advice = (
            f"To use {shared} as a constant, `.detach()` it. "
            f"To train through {shared}, compute it again before each `backward()`."
        )
        warning = (
            "Do not add `retain_graph=True`: "
            f"you would get another error, because `{finding.stepped_between}` has changed the weights since."
        )
    elif finding.detail == "same_loss":
        advice = "Remove one of the two `backward()` calls. Both are for the same loss."
        warning = None
    else:
        advice = "Add the losses up and call `backward()` once. Or pass `retain_graph=True` to the first `backward()`."
        warning = None

    return error_message(
        finding,
        headline=f"{loss} depends on {shared}, but an earlier `backward()` has already freed the graph of {shared}",
        excerpts=_freed_excerpts(finding, shared),
        why="The graph is torch's record of how a result was computed. `backward()` frees it after use.",
        advice=advice,
        warning=warning,
    )


def _derived_parameter(finding: Finding, name: str) -> Message:
    return error_message(
        finding,
        headline=f"{name} is not a parameter: it was computed from one, once, so only the first `backward()` works",
        excerpts=_freed_excerpts(finding, name),
        why=(
            "An operation on an `nn.Parameter`, such as `* 0.1` or `.to(...)`, gives a plain tensor. "
            "No optimizer trains that tensor."
        ),
        advice=f"Where {name} is made, call `nn.Parameter` last, as in `nn.Parameter(values * 0.1)`.",
        warning=f"Do not hide the error with `.detach()` or `retain_graph=True`: {name} would never learn.",
    )


def _freed_excerpts(finding: Finding, shared: str) -> list[Excerpt]:
    """The op that saved, the backward that freed, and the backward that came too late."""
    consumer = finding.consumer
    layer = module(consumer.module, consumer.module_type)
    keeps = f"{'this line' if consumer.site else 'the forward pass'} saves tensors for the backward pass"
    returns = f"this call needs the saved tensors again, for {shared}"
    if finding.carrier:
        returns += origin(finding.carrier, finding.backward.site)
    return [
        excerpt("saved", "saved", consumer.site, keeps, layer=layer),
        excerpt("overwritten", "freed", finding.mutation.site, "this call used the saved tensors, then freed them"),
        excerpt("needed", "needed", finding.backward.site, returns),
    ]
