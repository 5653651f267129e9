"""The note on a list or a total that keeps the graph of each step."""

from __future__ import annotations

from ...._facts import Growth, Note
from ..message import Message
from ..parts import excerpt, note_message
from ..phrases import count, named

_GRAPH = "A tensor that the model computes keeps its graph: the record of every op that led to it."


def message_for(note: Note) -> Message:
    holder = named(note.variable, "a variable")
    step = "step" if note.cause == "after_backward" else "iteration"
    adds = f"this adds a tensor to {holder}, with its graph"
    if note.site is None:
        adds = f"no line was found that adds to {holder}"
    excerpts = [excerpt("overwritten", "kept", note.site, adds)]
    if note.computed and not note.computed.same_line(note.site):
        excerpts.insert(0, excerpt("saved", "computed", note.computed, "this result has a graph"))
    only_the_value = f"{holder} only the value: `.item()` for a single number, or `.detach()` for a tensor."
    advice = f"Give {only_the_value}"
    if note.cause == "no_backward":
        advice = (
            f"No `backward()` here used these graphs. If none will, give {only_the_value} "
            "A loop that trains nothing is best put inside `with torch.no_grad():`."
        )
    return note_message(
        note,
        headline=f"memory grows with every {step}, because {holder} keeps the graph of each one",
        excerpts=excerpts,
        advice=advice,
        why=(_GRAPH, *([_growth(note.growth, holder, step)] if note.growth else [])),
    )


def _growth(growth: Growth, holder: str, step: str) -> str:
    saved = f", with {_size(growth.saved_bytes)} of saved results" if growth.saved_bytes else ""
    each = f"Each {step} adds a graph of {count(growth.ops, 'op')}{saved}."
    return f"{each} {holder} held at least {growth.graphs:,} graphs."


def _size(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")
