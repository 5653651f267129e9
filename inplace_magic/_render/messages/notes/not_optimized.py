"""The note on layers that get gradients and are in no optimizer."""

from __future__ import annotations

from ...._facts import Note
from ..message import Message
from ..parts import excerpt, layers_in, note_message, optimizer_of

_BUILD_AGAIN = "Then create the model, with new weights, and the optimizer again."


def message_for(note: Note) -> Message:
    layers, optimizer = layers_in(note), optimizer_of(note)
    first = excerpt("saved", "computed", note.backward, f"this call gives gradients to {layers}")
    if container := note.plain_container:
        plain, wrapper = ("dict", "ModuleDict") if container.is_dict else ("list", "ModuleList")
        because = f"`parameters()` does not look inside a plain {plain}"
        first = excerpt("saved", "made", container.site, f"this is a plain {plain}")
        advice = f"Put this {plain} inside `nn.{wrapper}(...)`, and run the class's code again. {_BUILD_AGAIN}"
    elif note.cause == "unregistered":
        because = "`parameters()` does not look inside a plain list or dict"
        advice = f"Keep the layers in an `nn.ModuleList` or an `nn.ModuleDict`. {_BUILD_AGAIN}"
    else:
        because = f"{optimizer} was created without those parameters"
        advice = f"Give the parameters of {layers} to the optimizer too, in the line that creates the optimizer."
    stepped = excerpt("overwritten", "stepped", note.step, f"this step does not update {layers}, and nothing else does")
    return note_message(
        note,
        headline=f"{layers} cannot learn, because {because}",
        excerpts=[first, stepped],
        advice=f"{advice} If a layer should stay fixed, call its `requires_grad_(False)` instead.",
    )
