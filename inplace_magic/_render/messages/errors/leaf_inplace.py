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
            excerpts=[culprit(finding, f"this line stores a result of your model in {tensor}")],
            why="A tensor that collects results does not need `requires_grad=True`. Gradients reach the model anyway.",
            advice=f"Remove `requires_grad=True` from the line that creates {tensor}.",
            warning=(
                "Do not hide the error with `torch.no_grad()` or `.data`: the model would not learn from these results."
            ),
        )
    may_be_update = finding.mutation.op in ("sub_", "add_")
    return error_message(
        finding,
        headline=(
            f"{tensor} has `requires_grad=True`, so it can be changed in place only inside `with torch.no_grad():`"
        ),
        excerpts=[culprit(finding, f"this line changes {tensor} in place while gradients are on")],
        why="Torch cannot record overwriting a trainable tensor. `torch.no_grad()` pauses the recording.",
        advice=(
            f"To update or initialise {tensor}, put this line inside `with torch.no_grad():`. "
            f"To compute something from {tensor}, store the result under a new name, as in `y = w * 2`."
        ),
        warning=_rebinding(finding.tensor.label) if may_be_update else None,
    )


def _rebinding(label: str | None) -> str:
    name = label if label and label.isidentifier() else "w"
    return f"Do not write `{name} = {name} - ...` instead: the new `{name}` would get no `.grad`."
