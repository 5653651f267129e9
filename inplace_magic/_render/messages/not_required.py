"""The message for a gradient that is asked of a tensor with `requires_grad=False`."""

from __future__ import annotations

from ..._facts import Finding
from .cut_words import listed
from .message import Message
from .parts import error_message, excerpt, tensor_of
from .phrases import named

_WHY = "Torch can give a gradient only for a tensor that had `requires_grad=True` during the forward pass."


def message_for(finding: Finding) -> Message:
    tensor, site = tensor_of(finding), finding.mutation.site
    warning = None
    if finding.detail == "frozen":
        frozen = listed(finding.unexplained)
        headline = f"a gradient is asked for {tensor}, which is frozen"
        says = f"this sets `requires_grad=False` on {tensor}" if site else f"no line was seen to freeze {tensor}"
        origin = excerpt("overwritten", "frozen", site, says)
        advice = (
            f"If {frozen} should stay frozen, ask only for `[p for p in model.parameters() if p.requires_grad]`. "
            "Otherwise call `.requires_grad_()` on each before the forward pass."
        )
    else:
        says = f"this makes {tensor} with `requires_grad=False`" if site else f"no line was found that makes {tensor}"
        origin = excerpt("overwritten", "made", site, says)
        if finding.detail == "integers":
            headline = f"a gradient is asked for {tensor}, which holds no floating-point numbers"
            advice = "Whole numbers have no gradient. For token ids, ask for the gradient of their embeddings."
        else:
            headline = f"a gradient is asked for {tensor}, which has `requires_grad=False`"
            advice = (
                f"Call `.requires_grad_()` on {named(finding.tensor.label, 'the input')} before the forward pass. "
                "Then ask for that very tensor, not for a slice or a copy of it."
            )
            if finding.mutation.op and site:
                advice = (
                    f"{named(site.expression, 'This line')} cuts {tensor} off from the graph. "
                    "If gradients should flow back through that line, as in meta-learning, remove the cut. "
                    f"If not, call `.requires_grad_()` on {tensor} before the forward pass."
                )
            warning = "Calling `.requires_grad_()` after the forward pass is too late: it only gives another error."
    asked = excerpt("needed", "asked", finding.backward.site, f"this asks for the gradient of {tensor}")
    return error_message(finding, headline=headline, excerpts=[origin, asked], why=_WHY, advice=advice, warning=warning)
