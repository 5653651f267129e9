"""The note on a loss that is NaN or infinite, and did not stop its backward."""

from __future__ import annotations

from ...._facts import NonFinite, Note
from ..message import Message
from ..nan_words import advice_for_op, bad_value
from ..parts import excerpt, note_message
from ..phrases import named


def message_for(note: Note) -> Message:
    values = note.non_finite or NonFinite()
    op, value = named(note.site.expression if note.site else None, "an op"), bad_value(values)
    verb = "made" if note.op else "was given"
    return note_message(
        note,
        headline=f"the loss was not a finite number, because {op} {verb} {value}",
        excerpts=[
            excerpt("overwritten", "computed", note.site, f"this op {verb} {value}"),
            excerpt("needed", "backward", note.backward, "this call was given that loss"),
        ],
        advice=advice_for_op(note.op, values) if note.op else "Correct the code that prepares this op's inputs.",
        why=("No gradient was NaN, so torch did not stop.",),
    )
