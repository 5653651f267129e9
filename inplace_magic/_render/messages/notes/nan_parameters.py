"""The note on parameters that end as NaN."""

from __future__ import annotations

from ...._facts import Note
from ..message import Message
from ..parts import excerpt, note_message
from ..phrases import count


def message_for(note: Note) -> Message:
    excerpts = [excerpt("overwritten", "stepped", note.step, "this updates them")] if note.step else []
    return note_message(
        note,
        headline=f"training ended with NaN in at least {count(note.parameters.count, 'parameter')}",
        excerpts=excerpts,
        advice="Build the model again, since NaN stays in it. Then `--nan` names the op at which it starts.",
        why=("The usual causes are too high a learning rate, NaN in the data, and `log` or `sqrt` of zero.",),
    )
