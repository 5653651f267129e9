"""The note on layers that get gradients and are in no optimizer."""

from __future__ import annotations

from ...._facts import Note
from ..message import Message
from ..parts import excerpt, layers_in, note_message, optimizer_of


def message_for(note: Note) -> Message:
    layers, optimizer = layers_in(note), optimizer_of(note)
    if note.cause == "unregistered":
        because = "`parameters()` does not look inside a plain list or dict"
        advice = "Keep the layers in an `nn.ModuleList` or an `nn.ModuleDict`. Then create the optimizer again."
    else:
        because = f"{optimizer} was created without those parameters"
        advice = f"Give the parameters of {layers} to the optimizer too, in the line that creates the optimizer."
    return note_message(
        note,
        headline=f"{layers} cannot learn, because {because}",
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this call gives gradients to {layers}"),
            excerpt("overwritten", "stepped", note.step, f"this step does not update {layers}, and nothing else does"),
        ],
        advice=f"{advice} If {layers} should stay fixed, call `requires_grad_(False)` instead.",
    )
