"""The message for a tensor from `torch.inference_mode()` that is used outside it."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, tensor_of


def message_for(finding: Finding) -> Message:
    if finding.detail == "saved":
        forbidden = "used in a gradient"
        line = culprit(finding, "this op has to save it for backward", title="used")
    else:
        forbidden = "changed in place outside it"
        line = culprit(finding, "this writes to it")
    return error_message(
        finding,
        headline=f"{tensor_of(finding)} was made under `torch.inference_mode()`, so it cannot be {forbidden}",
        excerpts=[line],
        why="Inference tensors have no version counter, so autograd cannot keep them safe.",
        advice="`.clone()` it after the block, or make it under `torch.no_grad()` instead.",
    )
