"""The note on a fix that has changed which layers learn from which loss."""

from __future__ import annotations

from ...._facts import Note
from ..cut_words import cut_excerpts
from ..message import Message
from ..parts import excerpt, layers_in, note_message
from ..phrases import named


def message_for(note: Note) -> Message:
    return _gained(note) if note.cause == "gained" else _lost(note)


def _gained(note: Note) -> Message:
    layers, loss = layers_in(note), named(note.loss, "another loss")
    return note_message(
        note,
        headline=f"the error is gone, but {loss} now also trains {layers}",
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this call adds to the gradients of {layers}"),
            excerpt("overwritten", "stepped", note.step, f"before your edit, this step did not use {loss}"),
        ],
        advice=(
            f"If you did not intend this, tell {loss} which model to train: "
            "`backward(inputs=list(model.parameters()))`."
        ),
    )


def _lost(note: Note) -> Message:
    layers, loss = layers_in(note), named(note.loss, "the loss")
    excerpts = []
    if note.backward:
        excerpts.append(excerpt("saved", "computed", note.backward, f"before your edit, this call trained {layers}"))
    if note.step:
        excerpts.append(excerpt("needed", "stepped", note.step, f"this step now updates {layers} without {loss}"))
    if note.cuts:
        excerpts = [*cut_excerpts(note.cuts), *excerpts[:1]]
    return note_message(
        note,
        headline=f"the error is gone, but {loss} no longer trains {layers}",
        excerpts=excerpts,
        advice=(
            "If you did not intend this, undo the edit. A new `.detach()`, `.data` or `zero_grad()` is the usual cause."
        ),
    )
