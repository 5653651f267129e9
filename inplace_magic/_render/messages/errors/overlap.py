"""The message for a write to a tensor whose elements share memory."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, excerpt, tensor_of


def message_for(finding: Finding) -> Message:
    tensor = tensor_of(finding)
    if finding.detail == "partial":
        return error_message(
            finding,
            headline=f"one part of {tensor} is overwritten with another part, and the two parts overlap",
            excerpts=[culprit(finding, "this line reads and overwrites the same elements")],
            why="The result would depend on the order in which the elements are written.",
            advice="Add `.clone()` to the part that is read, on the right-hand side.",
        )
    excerpts = [culprit(finding, f"this line overwrites {tensor} instead of making a new tensor")]
    if made := finding.consumer.site:
        excerpts.insert(0, excerpt("saved", "made", made, "this line repeats values without copying them"))
    return error_message(
        finding,
        headline=f"{tensor} cannot be changed in place, because it repeats values that are stored only once",
        excerpts=excerpts,
        why="Repeats from `expand` or the like cannot take different values.",
        advice="Make a new tensor, as in `x = x + y` for `x += y`. Or add `.clone()` after `expand`.",
    )
