"""The message for a write to a leaf that requires a gradient."""

from __future__ import annotations

from ...._facts import Finding
from ..message import Message
from ..parts import culprit, error_message, tensor_of


def message_for(finding: Finding) -> Message:
    tensor = tensor_of(finding)
    if finding.detail == "collector":
        return error_message(
            finding,
            headline=f"{tensor} was made with `requires_grad=True`, so results cannot be written into it",
            excerpts=[culprit(finding, "this writes a result of your model into it")],
            why="A tensor that collects results needs no `requires_grad=True`: gradients flow through it without that.",
            advice="Make it without `requires_grad=True`.",
            warning="`torch.no_grad()` or `.data` stops the error, but no gradient then reaches what was written.",
        )
    what = "a view of a leaf" if finding.detail == "view" else "a leaf"
    note = f"this writes to {what}: a tensor that you made with `requires_grad=True`, or a parameter"
    return error_message(
        finding,
        headline=f"{tensor} gets a gradient of its own, so it cannot be changed in place while autograd is recording",
        excerpts=[culprit(finding, note)],
        why="Gradients are taken with respect to a leaf's value, so that value must not change inside the graph.",
        advice=(
            "To update or initialise it, put the line under `with torch.no_grad():`. "
            "To compute something from it, use the out-of-place form under a new name."
        ),
        warning="`w = w - lr * w.grad` makes `w` a new tensor that gets no `.grad`, and `.data` hides real mistakes.",
    )
