"""The note on gradients that are cleared before a step has used them."""

from __future__ import annotations

from ...._facts import Note
from ..message import Message
from ..parts import excerpt, layers_in, note_message
from ..phrases import named


def message_for(note: Note) -> Message:
    layers, optimizer, loss = layers_in(note), note.optimizer or "optimizer", named(note.loss, "the loss")
    excerpts = [
        excerpt("saved", "computed", note.backward, f"this gives gradients to {layers}"),
        excerpt("overwritten", "cleared", note.cleared, "this throws the gradients away before a step has used them"),
    ]
    if note.step is None:
        headline = f"{layers} did not learn, because `{optimizer}.step()` never ran"
        advice = f"Call `{optimizer}.step()`, with its brackets, after `backward()`."
        return note_message(note, headline=headline, excerpts=excerpts, advice=advice)
    used = note.calls - note.discarded
    excerpts.append(excerpt("needed", "stepped", note.step, f"this used {used:,} of the {note.calls:,}"))
    return note_message(
        note,
        headline=f"the gradients of {loss} were thrown away unused {note.discarded:,} times out of {note.calls:,}",
        excerpts=excerpts,
        advice=(
            f"Call `{optimizer}.step()` after each backward of {loss}. "
            "To add up several gradients for one step, call `zero_grad()` only after that step."
        ),
    )
