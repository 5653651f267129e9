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
from typing import Literal, NamedTuple

from .flow import Flow

_FEWEST_REPEATS = 3
_LONGEST_PERIOD = 400  # with the next, it keeps the search for repeats linear
_PERIODS_TRIED = 6
_MOST_SIBLINGS = 40


@dataclass(frozen=True, slots=True)
class Fold:
    """Several ops that are drawn as one node: a call of a module, the passes of a loop, or any other run of them."""

    kind: Literal["module", "repeat", "run"]
    ops: Sequence[int]
    depth: int  # the levels of module that have been entered
    times: int = 1  # of a repeat, or of the loop that makes up most of a run

    @property
    def key(self) -> str:
        return f"{self.kind}-{self.ops[0]}-{len(self.ops)}"


Piece = int | Fold  # what is drawn as one node: an op, or a fold


class _Repeat(NamedTuple):
    """A stretch of a sequence, in which the same `period` items come several times."""

    start: int
    period: int
    times: int

    @property
    def length(self) -> int:
        return self.period * self.times


def ops_of(piece: Piece) -> Sequence[int]:
    return piece.ops if isinstance(piece, Fold) else (piece,)


def id_of(piece: Piece) -> str:
    """The id of the piece's node in a diagram."""
    return piece.key if isinstance(piece, Fold) else f"n{piece}"


def folds_in(pieces: Iterable[Piece]) -> list[Fold]:
    return [piece for piece in pieces if isinstance(piece, Fold)]


def around(flow: Flow, ops: Sequence[int], shown: Collection[int]) -> list[Piece]:
    """The `shown` ops, and one fold for each stretch between them."""
    pieces: list[Piece] = []
    for is_shown, members in itertools.groupby(ops, shown.__contains__):
        stretch = list(members)
        if is_shown:
            pieces += stretch
        else:
            pieces.append(run_of(flow, stretch, times=_passes_in(flow, stretch)))
    return pieces


def run_of(flow: Flow, pieces: Iterable[Piece], times: int = 1) -> Fold:
    """One fold for all these pieces."""
    ops = _all_ops(pieces)
    return Fold("run", ops, depth=len(flow.shared_module(ops)), times=times)


def split(flow: Flow, ops: Sequence[int], depth: int = 0) -> list[Piece]:
    """One level of the outline: each call of a child module is a fold, and so is each repeat."""
    pieces = _with_modules_folded(flow, ops, depth)
    pieces = _with_repeats_folded(flow, pieces, depth)
    if len(pieces) <= _MOST_SIBLINGS:
        return pieces
    size = math.ceil(len(pieces) / (_MOST_SIBLINGS // 4))
    return [run_of(flow, pieces[start : start + size]) for start in range(0, len(pieces), size)]


def unfold(flow: Flow, fold: Fold, wanted: Collection[int]) -> list[Piece]:
    """The pieces inside a fold. A repeat opens only the passes that hold a `wanted` op, or else its first."""
    if fold.kind != "repeat":
        return split(flow, fold.ops, fold.depth)

    period = len(fold.ops) // fold.times
    opened = {position // period for position, op in enumerate(fold.ops) if op in wanted}
    if not opened:
        opened = {0}

    pieces: list[Piece] = []
    for is_open, numbers in itertools.groupby(range(fold.times), opened.__contains__):
        passes = [fold.ops[number * period : (number + 1) * period] for number in numbers]
        if is_open or len(passes) == 1:
            for ops in passes:
                pieces += split(flow, ops, fold.depth)
        else:
            pieces.append(Fold("repeat", list(itertools.chain(*passes)), depth=fold.depth, times=len(passes)))
    return pieces


def _all_ops(pieces: Iterable[Piece]) -> list[int]:
    return [op for piece in pieces for op in ops_of(piece)]


def _passes_in(flow: Flow, ops: list[int]) -> int:
    """The passes of the loop that makes up most of these ops; 1 where there is no such loop."""
    for repeat in _repeats([_signature(flow, op) for op in ops]):
        if 2 * repeat.length > len(ops):
            return repeat.times
    return 1


def _with_modules_folded(flow: Flow, ops: Sequence[int], depth: int) -> list[Piece]:
    pieces: list[Piece] = []
    for child, members in itertools.groupby(ops, lambda op: flow.modules[op][depth : depth + 1]):
        call = list(members)
        if child and len(call) > 1:
            pieces.append(Fold("module", call, depth=len(flow.shared_module(call))))
        else:
            pieces += call
    return pieces


def _with_repeats_folded(flow: Flow, pieces: list[Piece], depth: int) -> list[Piece]:
    folded: list[Piece] = []
    done = 0
    for repeat in _repeats([_signature(flow, piece) for piece in pieces]):
        folded += pieces[done : repeat.start]
        done = repeat.start + repeat.length
        folded.append(Fold("repeat", _all_ops(pieces[repeat.start : done]), depth=depth, times=repeat.times))
    return folded + pieces[done:]


def _signature(flow: Flow, piece: Piece) -> Hashable:
    """A value that is equal for the same piece in each pass of a loop, also of a loop over numbered layers."""
    size, last_op = (1, piece) if isinstance(piece, int) else (len(piece.ops), piece.ops[-1])
    last = flow.nodes[last_op]
    return size, last.name, last.site, _without_numbers(last.module)


@functools.lru_cache(maxsize=1024)
def _without_numbers(module: str | None) -> str:
    return re.sub(r"\d+", "", module or "")


def _repeats(signatures: list[Hashable]) -> Iterator[_Repeat]:
    """The stretches that repeat, from left to right and without overlaps."""
    next_alike = _next_alike(signatures)
    start = 0
    while start < len(signatures):
        repeat = _longest_repeat(signatures, next_alike, start)
        if repeat is None:
            start += 1
        else:
            yield repeat
            start += repeat.length


def _next_alike(signatures: list[Hashable]) -> dict[int, int]:
    """For each position, the next one with the same signature, if there is one."""
    next_alike = {}
    last_seen: dict[Hashable, int] = {}
    for position, signature in enumerate(signatures):
        if signature in last_seen:
            next_alike[last_seen[signature]] = position
        last_seen[signature] = position
    return next_alike


def _longest_repeat(signatures: list[Hashable], next_alike: dict[int, int], start: int) -> _Repeat | None:
    """The longest repeat that begins at `start`. A second pass can only begin where its signature comes again."""
    candidates = []
    second_pass = start
    for _ in range(_PERIODS_TRIED):
        if second_pass not in next_alike:
            break
        second_pass = next_alike[second_pass]
        period = second_pass - start
        if period > _LONGEST_PERIOD:
            break
        end = second_pass
        while end < len(signatures) and signatures[end] == signatures[end - period]:
            end += 1
        times = (end - start) // period
        if times >= _FEWEST_REPEATS:
            candidates.append(_Repeat(start=start, period=period, times=times))
    return max(candidates, key=lambda repeat: repeat.length, default=None)
