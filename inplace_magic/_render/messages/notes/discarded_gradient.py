"""The note on gradients that are cleared before a step has used them."""

from __future__ import annotations

from ...._facts import Note
from ..message import Message
from ..parts import excerpt, layers_in, note_message
from ..phrases import named


def message_for(note: Note) -> Message:
    layers, optimizer, loss = layers_in(note), note.optimizer or "optimizer", named(note.loss, "the loss")
    excerpts = [
        excerpt("saved", "computed", note.backward, f"this call gives gradients to {layers}"),
        excerpt("overwritten", "cleared", note.cleared, "later, this call clears those gradients, still unused"),
    ]
    if note.step is None:
        headline = f"{layers} did not learn, because `{optimizer}.step()` never ran"
        advice = f"Call `{optimizer}.step()` after `backward()`. Without its `()`, `step` does nothing."
        return note_message(note, headline=headline, excerpts=excerpts, advice=advice)
    used = note.calls - note.discarded
    excerpts.append(
        excerpt(
            "needed",
            "stepped",
            note.step,
            f"this step used the gradients of {used:,} of the {note.calls:,} backward passes",
        )
    )
    return note_message(
        note,
        headline=f"the gradients of {loss} were thrown away unused {note.discarded:,} times out of {note.calls:,}",
        excerpts=excerpts,
        advice=(
            f"Call `{optimizer}.step()` after each backward pass of {loss}. "
            "To accumulate gradients over several batches, call `zero_grad()` only after `step()`."
        ),
    )
