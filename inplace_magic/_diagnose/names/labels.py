"""Chooses the one name by which a report calls a saved tensor. No name is better than a misleading one."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from ..._facts import WriteFacts
from ..._record.reader import Moment, Write
from ..._util.tensors import Layout, is_leaf, layout_of, overlap
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import StaleTensor
from ..sites.user_lines import Line, lines_of
from .names import GLANCE, Names
from .paths import shortest_first
from .results import receivers_of
from .sightings import Meanings, Sighting, sightings_of
from .source_names import only_operand, written_name
from .variables import Variables
from .write_facts import WriteNotes, frames_of


class Label(NamedTuple):
    """A name, and the elements that it stands for."""

    name: str
    layout: Layout | None


class Labels:
    """Names the saves of one backward call. It holds the user's objects, so it must not outlive that call."""

    def __init__(self, live: LiveGraph, backward: Moment, names: Names, write_notes: WriteNotes) -> None:
        self._live = live
        self._backward = backward
        self._names = names
        self._write_notes = write_notes

    def choose(
        self, stale: StaleTensor, aliases: list[Tensor], whole: Layout | None, maker: int | None
    ) -> Label | None:
        """`whole` is the layout of the tensor that the user has in mind, and `maker` the node that made the save."""
        if aliases and self._names.is_registered(aliases[0]):
            name = self._names.best(aliases[0])
            return Label(name, whole) if name else None

        write = stale.write if stale.write and stale.write.route != "numpy" else None
        saving = _lines_at(stale.saved_at(self._live))
        writing = _lines_at(write.moment if write else None)
        received = [] if maker is None else receivers_of(self._live, maker)
        noted = self._write_notes.of(write.moment.stack, stale.saved.history.key) if write and stale.saved else None
        overlapping = sightings_of(noted.aliases, writing) if noted else ()
        is_hit = write is not None and not (stale.layout and write.layout and not covers(write.layout, stale.layout))
        written = _written(writing, noted) if is_hit else []  # else they are names of another piece
        sightings = [*received, *written, *overlapping, *self._at_backward(aliases)]
        sightings += self._at_save(stale, maker, saving, write)
        needing = _lines_at(self._backward)
        meanings = Meanings(sightings, saving, writing, needing, is_write_seen=is_hit and noted is not None)

        held = self._held(aliases)
        guesses = [label for label in held if saving and saving[0].mentions(label.name)]
        if aliases and aliases[0].requires_grad and is_leaf(aliases[0]):  # a write may call it by a loop's variable
            guesses += held
        if stale.layout in (None, whole) and not self._ran_again(maker, write):
            quoted = [*saving, *writing]
            guesses += [Label(each.name, whole) for each in received if any(map(each.line.in_same_function, quoted))]
        if write and _is_to_all_of(write, whole):
            guesses += [Label(each.name, write.layout or whole) for each in written]
        guesses += held
        guesses.sort(key=lambda label: (_is_piece(label.layout, whole), not meanings.is_known_at_write(label.name)))
        return next((label for label in guesses if not meanings.misleads(label.name)), None)

    def _held(self, aliases: list[Tensor]) -> list[Label]:
        """The paths that lead to the tensor now, shortest first."""
        layouts = {path: layout_of(alias) for alias in aliases for path in self._names.paths(alias)}
        return [Label(path, layouts[path]) for path in shortest_first(layouts)]

    def _ran_again(self, maker: int | None, write: Write | None) -> bool:
        """Whether a later pass through the maker's line had given its variable another tensor by the write."""
        made = None if maker is None else self._live.moments[maker]
        if made is None or write is None or made.visit == made.stack.visits:
            return False
        at_same_place = (each for each in self._live.moments if each and each.stack is made.stack)
        return any(made.tick < each.tick < write.tick for each in at_same_place)

    def _at_save(self, stale: StaleTensor, maker: int | None, lines: list[Line], write: Write | None) -> list[Sighting]:
        """The saving call's only argument, where the tensor comes from outside that call."""
        made = None if maker is None else self._live.moments[maker]
        is_result = (stale.slot or "result").startswith("result")
        if not lines or is_result or (made is None and stale.producer):
            return []
        if any(moment and lines[0].is_running_in(moment.stack) for moment in (made, write and write.moment)):
            return []
        return [Sighting(name, lines[0])] if (name := only_operand(lines[0].stack)) else []

    def _at_backward(self, aliases: list[Tensor]) -> Iterator[Sighting]:
        lines = _lines_at(self._backward)
        for alias in aliases:
            yield from sightings_of(self._variables.references(alias), lines)

    @functools.cached_property
    def _variables(self) -> Variables:
        return Variables(frames_of(self._backward.stack), GLANCE)


def covers(whole: Layout, part: Layout) -> bool:
    """Whether a part lies within the other tensor. The pieces of a `chunk` may interleave and share nothing."""
    span = part.span
    if len(overlap(whole.span, span)) != len(span):
        return False
    return not span or whole.size >= len(whole.span) or whole == part or whole.overlaps(part)


def _written(lines: list[Line], noted: WriteFacts | None) -> list[Sighting]:
    """What the writing lines call the written tensor."""
    name = written_name(lines[0].stack) if lines else None
    found = [Sighting(name, lines[0])] if name else []
    if noted:
        found += [each for each in sightings_of(noted.target, lines) if each.line.mentions(each.name)]
    return found


def _lines_at(moment: Moment | None) -> list[Line]:
    return lines_of(moment.stack, moment.tick) if moment else []


def _is_to_all_of(write: Write, whole: Layout | None) -> bool:
    return write.layout is None or whole is None or write.layout.size == whole.size


def _is_piece(named: Layout | None, whole: Layout | None) -> bool:
    return named is not None and whole is not None and named.size < whole.size
