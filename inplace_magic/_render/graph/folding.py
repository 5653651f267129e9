"""Folds ops by module and by repetition.

A fold is always a stretch of the running order. So a module that is called twice is drawn twice, and folding never
makes a cycle.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from .flow import Flow

_FEWEST_REPEATS = 3
_LONGEST_PERIOD = 400  # with the next, it keeps the search for repeats linear
_PERIODS_TRIED = 6
_MOST_SIBLINGS = 40


@dataclass(frozen=True, slots=True)
class Fold:
    kind: Literal["module", "repeat", "run"]
    ops: Sequence[int]
    depth: int  # the levels of module that have been entered
    times: int = 1  # of a repeat, or of the loop that makes up most of a run

    @property
    def key(self) -> str:
        return f"{self.kind}-{self.ops[0]}-{len(self.ops)}"


Piece = int | Fold


def ops_of(piece: Piece) -> Sequence[int]:
    return piece.ops if isinstance(piece, Fold) else (piece,)


def id_of(piece: Piece) -> str:
    return piece.key if isinstance(piece, Fold) else f"n{piece}"


def around(flow: Flow, ops: Sequence[int], shown: Collection[int]) -> list[Piece]:
    """The `shown` ops, and one fold for each stretch between them."""
    pieces: list[Piece] = []
    for is_shown, members in itertools.groupby(ops, shown.__contains__):
        stretch = list(members)
        if is_shown:
            pieces += stretch
        else:
            repeats = _repeats([_signature(flow, op) for op in stretch])
            loops = (times for _, period, times in repeats if 2 * period * times > len(stretch))
            pieces.append(run_of(flow, stretch, next(loops, 1)))
    return pieces


def run_of(flow: Flow, pieces: Iterable[Piece], times: int = 1) -> Fold:
    ops = _all_ops(pieces)
    return Fold("run", ops, len(flow.shared_module(ops)), times)


def split(flow: Flow, ops: Sequence[int], depth: int = 0) -> list[Piece]:
    """One level of the outline: each call of a child module is a fold, and so is each repeat."""
    pieces: list[Piece] = []
    for child, members in itertools.groupby(ops, lambda op: flow.modules[op][depth : depth + 1]):
        call = list(members)
        pieces += [Fold("module", call, len(flow.shared_module(call)))] if child and len(call) > 1 else call
    pieces = list(_with_repeats_folded(flow, pieces, depth))
    if len(pieces) <= _MOST_SIBLINGS:
        return pieces
    size = math.ceil(len(pieces) / (_MOST_SIBLINGS // 4))
    return [run_of(flow, pieces[start : start + size]) for start in range(0, len(pieces), size)]


def unfold(flow: Flow, fold: Fold, wanted: Collection[int]) -> list[Piece]:
    """A repeat gives up only the passes that hold a `wanted` op, or else its first."""
    if fold.kind != "repeat":
        return split(flow, fold.ops, fold.depth)
    period = len(fold.ops) // fold.times
    opened = {position // period for position, op in enumerate(fold.ops) if op in wanted} or {0}
    pieces: list[Piece] = []
    for is_open, members in itertools.groupby(range(fold.times), opened.__contains__):
        passes = [fold.ops[number * period : (number + 1) * period] for number in members]
        if is_open or len(passes) == 1:
            pieces += [piece for ops in passes for piece in split(flow, ops, fold.depth)]
        else:
            pieces.append(Fold("repeat", [op for ops in passes for op in ops], fold.depth, len(passes)))
    return pieces


def _all_ops(pieces: Iterable[Piece]) -> list[int]:
    return [op for piece in pieces for op in ops_of(piece)]


def _with_repeats_folded(flow: Flow, pieces: list[Piece], depth: int) -> Iterator[Piece]:
    done = 0
    for start, period, times in _repeats([_signature(flow, piece) for piece in pieces]):
        yield from pieces[done:start]
        done = start + period * times
        yield Fold("repeat", _all_ops(pieces[start:done]), depth, times)
    yield from pieces[done:]


def _signature(flow: Flow, piece: Piece) -> Hashable:
    """Equal for the same piece in each pass of a loop, also of a loop over numbered layers."""
    ops = ops_of(piece)
    last = flow.nodes[ops[-1]]
    return len(ops), last.name, last.site, _without_numbers(last.module)


@functools.lru_cache(maxsize=1024)
def _without_numbers(module: str | None) -> str:
    return re.sub(r"\d+", "", module or "")


def _repeats(signatures: list[Hashable]) -> Iterator[tuple[int, int, int]]:
    """Each stretch that repeats, as (start, period, times)."""
    size = len(signatures)
    next_alike, latest = [size] * (size + 1), dict[Hashable, int]()
    for position in reversed(range(size)):
        next_alike[position] = latest.get(signatures[position], size)
        latest[signatures[position]] = position
    start = 0
    while start < size:
        again, best = start, (1, 1)
        for _ in range(_PERIODS_TRIED):
            again = next_alike[again]
            if again == size or again - start > _LONGEST_PERIOD:
                break
            period, end = again - start, again
            while end < size and signatures[end] == signatures[end - period]:
                end += 1
            times = (end - start) // period
            if times >= _FEWEST_REPEATS and period * times > math.prod(best):
                best = (period, times)
        if best != (1, 1):
            yield start, *best
        start += math.prod(best)
