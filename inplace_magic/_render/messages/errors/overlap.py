"""The message for a write to a tensor whose elements share memory."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, tensor_of


def message_for(finding: Finding) -> Message:
    tensor = tensor_of(finding)
    if finding.detail == "partial":
        return error_message(
            finding,
            headline=f"the write to {tensor} reads from the memory that it is overwriting",
            excerpts=[culprit(finding, "its source and its target are overlapping parts of one tensor")],
            why="The result would depend on the order in which the elements are written.",
            advice="`.clone()` the right-hand side.",
        )
    return error_message(
        finding,
        headline=f"{tensor} cannot be changed in place, because several of its elements share one piece of memory",
        excerpts=[culprit(finding, "this would write different values to the same address")],
        why="`expand` and broadcasting repeat a tensor without copying it.",
        advice="Use the out-of-place form, or `.clone()` the expanded tensor first.",
    )
