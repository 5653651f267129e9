"""Chooses what each view shows, and what stays folded."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Collection
from typing import Literal

from .flow import Flow
from .folding import Fold, Piece, around, run_of, split, unfold
from .subject import Subject

View = Literal["cause", "nearby", "step"]

TITLES: dict[View, str] = {"cause": "Cause", "nearby": "Neighbourhood", "step": "Whole step"}

_MOST_NEARBY = 8
_COMFORTABLE = 24  # pieces, up to which the whole step opens its modules unasked
_CROWDED = 60
_KEPT_BESIDE = 5  # pieces on each side of an actor, in a crowded view
MOST_MATCHES = 30


def views_of(subject: Subject) -> list[View]:
    """The first is the one to open on."""
    return [*TITLES] if subject.cause else ["step"]


def select(subject: Subject, view: View, unfolded: Collection[str] = ()) -> list[Piece]:
    """`unfolded` holds the keys of further folds to open."""
    flow, shown = subject.flow, {*subject.actors, *subject.loss}
    if view == "step" or subject.cause is None:
        pieces = _opened(flow, split(flow, flow.order), shown, ())
        if len(pieces) > _CROWDED:
            pieces = _thinned(flow, pieces, shown)
        pieces = _opened_while_small(flow, pieces, repeats_too=subject.cause is None)
    else:
        if view == "nearby":
            shown.update(_nearby(flow, subject.actors or subject.loss))
        pieces = around(flow, sorted({*subject.cause.path, *shown}, key=flow.position.__getitem__), shown)
    return _opened(flow, pieces, shown, unfolded)


def matching(flow: Flow, query: str) -> list[int]:
    """The ops whose variable, module, parameter or torch name contains the query."""
    wanted = query.casefold()
    names = (f"{node.name} {node.label or ''} {node.module or ''} {node.module_type or ''}" for node in flow.nodes)
    found = {number for number, name in enumerate(names) if wanted in name.casefold()}
    return [op for op in flow.order if op in found or not found.isdisjoint(flow.parameters[op])]


def select_matches(subject: Subject, matches: list[int], unfolded: Collection[str]) -> list[Piece]:
    shown = {*subject.actors, *subject.loss, *matches[:MOST_MATCHES]}
    return _opened(subject.flow, around(subject.flow, subject.flow.order, shown), shown, unfolded)


def _nearby(flow: Flow, starts: list[int]) -> list[int]:
    found = list(starts)
    for op in found:  # it grows as we go
        neighbours = itertools.chain(flow.inputs[op][:3], flow.users[op][:3])
        found += [neighbour for neighbour in neighbours if neighbour not in found]
        if len(found) >= _MOST_NEARBY:
            break
    return found


def _opened(flow: Flow, pieces: list[Piece], shown: set[int], unfolded: Collection[str]) -> list[Piece]:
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
    """Opening every module around the actors can still show too much, so what is far from them is folded again."""
    places = [place for place, piece in enumerate(pieces) if not isinstance(piece, Fold) and piece in shown]
    kept = {place + offset for place in places for offset in range(-_KEPT_BESIDE, _KEPT_BESIDE + 1)}
    result: list[Piece] = []
    for is_kept, members in itertools.groupby(enumerate(pieces), lambda entry: entry[0] in kept):
        stretch = [piece for _, piece in members]
        result += stretch if is_kept or len(stretch) == 1 else [run_of(flow, stretch)]
    return result


def _opened_while_small(flow: Flow, pieces: list[Piece], repeats_too: bool) -> list[Piece]:
    """Outer folds first. A repeat opens no more than its first pass."""
    size, keys = len(pieces), set()
    pending = deque(piece for piece in pieces if isinstance(piece, Fold))
    while pending:
        fold = pending.popleft()
        if fold.kind == "repeat" and not repeats_too:
            continue
        inside = unfold(flow, fold, ())
        if size + len(inside) - 1 <= _COMFORTABLE:
            size += len(inside) - 1
            keys.add(fold.key)
            folds = (piece for piece in inside if isinstance(piece, Fold))
            pending += (piece for piece in folds if not fold.kind == piece.kind == "repeat")
    return _opened(flow, pieces, set(), keys)
