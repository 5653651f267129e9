"""The message for a tensor from `torch.inference_mode()` that is used outside it."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, tensor_of


def message_for(finding: Finding) -> Message:
    tensor = tensor_of(finding)
    if finding.detail == "saved":
        forbidden = "used to compute gradients"
        line = culprit(finding, f"this line has to save {tensor} for the backward pass", title="used")
    else:
        forbidden = "changed in place outside that mode"
        line = culprit(finding, f"this line overwrites {tensor} instead of making a new tensor")
    return error_message(
        finding,
        headline=f"{tensor} was made under `torch.inference_mode()`, so it cannot be {forbidden}",
        excerpts=[line],
        why="A new tensor that is made outside inference mode has no such limit.",
        advice=(
            f"Use a `.clone()` of {tensor}, made outside inference mode. "
            "Or replace `torch.inference_mode()` with `torch.no_grad()`."
        ),
    )
