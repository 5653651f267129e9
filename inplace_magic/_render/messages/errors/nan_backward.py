"""The message for a gradient that is NaN."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Excerpt, Message
from ..parts import culprit, error_message, excerpt
from ..phrases import named, place


def message_for(finding: Finding) -> Message:
    node = named(finding.consumer.node, "an op")
    site = finding.mutation.site
    expression = site.expression if site else None
    headline = f"the gradient of {named(expression, node)} is NaN"
    why = "Either its derivative is undefined at these values, as for `sqrt` or `log` at 0, or it was given NaN or inf."
    excerpts = [culprit(finding, f"{node} was the first to return NaN", title="computed")]

    if infinite := finding.infinite_at:
        headline += f", after that of `{infinite.expression}` was infinite"
        why = "Infinity times zero is NaN, so the op to change is the one with the infinite gradient."
        excerpts.append(excerpt("overwritten", "infinite", infinite, "its gradient is infinite here"))

    backward = finding.backward.site
    excerpts.append(Excerpt(role="needed", title="backward", site=backward, place=place(backward)))
    return error_message(
        finding,
        headline=headline,
        excerpts=excerpts,
        why=why,
        advice="Keep its input away from the bad value, for example with `.clamp(min=1e-12)`.",
        warning="Masking the result afterwards does not help: zero times NaN is still NaN.",
    )
