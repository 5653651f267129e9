"""The note on parameters that end as NaN."""

from __future__ import annotations

from ...._facts import Note
from ..cut_words import listed
from ..message import Message
from ..parts import excerpt, note_message


def message_for(note: Note) -> Message:
    excerpts = [excerpt("overwritten", "stepped", note.step, "this step updates those parameters")] if note.step else []
    return note_message(
        note,
        headline=f"training ended with NaN in {listed(note.parameters)}",
        excerpts=excerpts,
        advice="Build the model again, since a NaN never goes away. Then check with `--nan` to find where it starts.",
        why=("The usual causes are too high a learning rate, NaN in the data, and `log` or `sqrt` of zero.",),
    )
