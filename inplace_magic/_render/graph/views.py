"""Chooses what each view shows, and what stays folded."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Collection
from typing import Literal

from .flow import Flow
from .folding import Fold, Piece, around, folds_in, run_of, split, unfold
from .subject import Subject

View = Literal["overview", "cause", "nearby", "step"]

TITLES: dict[View, str] = {"cause": "Cause", "nearby": "Neighbourhood", "step": "Whole step", "overview": "Layers"}

_MOST_NEARBY = 8
_COMFORTABLE = 24  # pieces, up to which the whole step opens its modules unasked
_CROWDED = 60
_KEPT_BESIDE = 5  # pieces on each side of an actor, in a crowded view
MOST_MATCHES = 30


def views_of(subject: Subject) -> list[View]:
    """The views of a subject's graph, starting with the one to open on."""
    return ["cause", "nearby", "step"] if subject.cause else ["step"]


def select(subject: Subject, view: View, unfolded: Collection[str] = ()) -> list[Piece]:
    """The pieces that a view shows, in running order. `unfolded` holds the keys of further folds to open."""
    flow = subject.flow
    shown = {*subject.actors, *subject.loss}
    if view == "step" or subject.cause is None:
        pieces = _whole_step(subject, shown)
    else:
        if view == "nearby":
            shown.update(_nearby(flow, subject.actors or subject.loss))
        ops = sorted({*subject.cause.path, *shown}, key=flow.position.__getitem__)
        pieces = around(flow, ops, shown)
    return _opened(flow, pieces, shown=shown, unfolded=unfolded)


def select_matches(subject: Subject, matches: list[int], unfolded: Collection[str]) -> list[Piece]:
    """The pieces that a filter shows: its matches and the actors, with all else folded."""
    flow = subject.flow
    shown = {*subject.actors, *subject.loss, *matches[:MOST_MATCHES]}
    return _opened(flow, around(flow, flow.order, shown), shown=shown, unfolded=unfolded)


def _whole_step(subject: Subject, shown: set[int]) -> list[Piece]:
    """The outline of the whole graph, open around the `shown` ops, and elsewhere as far as there is room."""
    flow = subject.flow
    pieces = _opened(flow, split(flow, flow.order), shown=shown, unfolded=())
    if len(pieces) > _CROWDED:
        pieces = _thinned(flow, pieces, shown)
    return _opened_while_small(flow, pieces, repeats_too=subject.cause is None)


def _nearby(flow: Flow, starts: list[int]) -> list[int]:
    """The `starts` and the few ops nearest to them."""
    found = list(starts)
    for op in found:  # it grows as we go
        neighbours = itertools.chain(flow.inputs[op][:3], flow.users[op][:3])
        found += [neighbour for neighbour in neighbours if neighbour not in found]
        if len(found) >= _MOST_NEARBY:
            break
    return found


def _opened(flow: Flow, pieces: list[Piece], shown: set[int], unfolded: Collection[str]) -> list[Piece]:
    """The pieces, once every fold is open that hides a `shown` op or whose key is in `unfolded`."""
    result: list[Piece] = []
    pending = pieces[::-1]
    while pending:
        piece = pending.pop()
        if isinstance(piece, Fold) and (piece.key in unfolded or not shown.isdisjoint(piece.ops)):
            pending += reversed(unfold(flow, piece, shown))
        else:
            result.append(piece)
    return result


def _thinned(flow: Flow, pieces: list[Piece], shown: set[int]) -> list[Piece]:
    """The pieces, with those far from a `shown` op folded again. Opening the modules around it can show too much."""
    kept: set[int] = set()
    for place, piece in enumerate(pieces):
        if not isinstance(piece, Fold) and piece in shown:
            kept.update(range(place - _KEPT_BESIDE, place + _KEPT_BESIDE + 1))

    result: list[Piece] = []
    for is_kept, places in itertools.groupby(range(len(pieces)), kept.__contains__):
        stretch = [pieces[place] for place in places]
        if is_kept or len(stretch) == 1:
            result += stretch
        else:
            result.append(run_of(flow, stretch))
    return result


def _opened_while_small(flow: Flow, pieces: list[Piece], repeats_too: bool) -> list[Piece]:
    """The pieces, with as many folds open as fit comfortably, outer ones first."""
    size = len(pieces)
    keys = set()
    pending = deque(folds_in(pieces))
    while pending:
        fold = pending.popleft()
        if fold.kind == "repeat" and not repeats_too:
            continue
        inside = unfold(flow, fold, wanted=())
        size_if_open = size - 1 + len(inside)
        if size_if_open > _COMFORTABLE:
            continue
        size = size_if_open
        keys.add(fold.key)
        inner_folds = folds_in(inside)
        if fold.kind == "repeat":  # it opens no more than its first pass
            inner_folds = [inner for inner in inner_folds if inner.kind != "repeat"]
        pending += inner_folds
    return _opened(flow, pieces, shown=set(), unfolded=keys)
