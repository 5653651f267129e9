"""Tells in which pass of the user's training loop a moment was.

A line's own visits do not tell, since it may be skipped in some passes, or make no node. A backward or a step is seen
each time it runs, so one that the source shows to run once in every pass serves as the loop's counter.
It cannot tell where an epoch ended, so in nested loops the loops' own variables say that, while they can be read.
"""

from __future__ import annotations

import bisect
import itertools
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from ..._record.reader import CallStack, Moment, Reader, running_frames
from ..._source.compiled_code import Call
from ..._source.control_flow import always_runs, loop_variables, may_end_before, runs_each_call_once
from ..._source.running_code import statement_at
from ..._source.spelling import spelled
from ..._source.tree import LOOPS, Loop, covers, enclosing
from ..._util.ownership import is_users
from .calls import user_calls, visits_are_passes
from .scopes import is_hidden_name, locals_of

_COUNTED_CALL = re.compile(r"\b(backward|step|grad)\(")


class Pass(NamedTuple):
    """One pass of a loop."""

    number: int  # from 1
    call: Call  # one that stands in the loop
    loop: Loop
    is_inner: bool  # the number counts on through all passes of the loops around it
    indices: tuple[str, ...]  # "epoch=1", "i=2"


@dataclass(frozen=True)
class _Counter:
    """A place that runs exactly once in each pass of the innermost loop around it."""

    stack: CallStack
    calls: list[Call]  # the user's, outermost first
    depth: int  # of the call that stands in the loop
    loop: Loop
    outer_loops: list[tuple[int, Loop]]  # outermost first, each with its depth

    def comes_after(self, stack: CallStack) -> bool | None:
        """Whether it runs later in a pass than another place; None where that place is not in the loop."""
        others = user_calls(stack)[::-1]
        for depth, (own, other) in enumerate(zip(self.calls, others, strict=False)):
            if own.code is not other.code:
                return None
            if own.instruction != other.instruction:
                return self._is_later(own, other, depth)
        return False if len(others) >= len(self.calls) else None

    def _is_later(self, own: Call, other: Call, depth: int) -> bool | None:
        ours, theirs = statement_at(own), statement_at(other)
        if ours is None or theirs is None or depth < self.depth:
            return None
        if depth == self.depth and not any(covers(each, theirs.lineno) for each in self.loop.body):
            return None
        return (ours.lineno, own.instruction) > (theirs.lineno, other.instruction)


class TrainingLoops:
    def __init__(self, reader: Reader) -> None:
        self._reader = weakref.ref(reader)  # a clean run's report outlives its recording
        self._counters: dict[CallStack, _Counter | None] = {}
        self._latest: Moment | None = None
        self._runs: list[tuple[_Counter, list[Moment]]] = []  # the recent ones of each counter, up to `_latest`

    def pass_of(self, moment: Moment) -> Pass | None:
        """None where the pass is not certain, or where there has been only one."""
        reader = self._reader()
        if reader is None or moment.tick < reader.started:
            return None
        self._catch_up([entry.moment for entry in reader.activity()])
        for counter, runs in self._runs:
            number = _number_of(moment, counter, runs)
            if number is None:
                continue
            if max(number, counter.stack.visits) == 1:
                return None
            is_inner = bool(counter.outer_loops)
            indices = self._indices(number, counter, runs) if is_inner else ()
            return Pass(number, counter.calls[counter.depth], counter.loop, is_inner, indices)
        return None

    def _indices(self, number: int, counter: _Counter, runs: list[Moment]) -> tuple[str, ...]:
        """The variables of nested loops in one pass. They can be read only while the program is still in it."""
        latest = self._latest
        if latest is None or _number_of(latest, counter, runs) != number:
            return ()
        frames = _frames_running(latest.stack)
        if not frames:
            return ()
        loops = [*counter.outer_loops, (counter.depth, counter.loop)]
        return tuple(index for depth, loop in loops for index in _indices_of(loop, frames[depth]))

    def _catch_up(self, activity: list[Moment]) -> None:
        if not activity or activity[-1] is self._latest:
            return
        self._latest = activity[-1]
        by_place: dict[CallStack, list[Moment]] = {}
        for moment in activity:
            by_place.setdefault(moment.stack, []).append(moment)
        for stack in by_place.keys() - self._counters.keys():
            self._counters[stack] = _counter_at(stack)
        self._runs = [(counter, runs) for stack, runs in by_place.items() if (counter := self._counters[stack])]
        self._runs.sort(key=lambda entry: (len(entry[0].outer_loops), -entry[0].stack.visits))


def _number_of(moment: Moment, counter: _Counter, runs: list[Moment]) -> int | None:
    """The pass of a counter's loop that a moment was in."""
    is_after = counter.comes_after(moment.stack)
    completed = _runs_up_to(moment, runs)
    return None if is_after is None or completed is None else completed + is_after


def _frames_running(stack: CallStack) -> list[FrameType]:
    """The user's frames, outermost first, if the program is at this place now."""
    running = running_frames()[: len(stack.calls)]
    if [(frame.f_code, frame.f_lineno) for frame in running] != [(call.code, call.line) for call in stack.calls]:
        return []
    users = [frame for frame in running if is_users(frame.f_code)]
    return users[: len(_users_own_chain(stack))][::-1]


def _indices_of(loop: Loop, frame: FrameType) -> Iterator[str]:
    """The whole numbers that a `for` has given its variables, unless its body may have changed them."""
    variables = locals_of(frame) or frame.f_globals
    for name in loop_variables(loop):
        value = variables.get(name)
        if type(value) is int and value.bit_length() < 64 and not is_hidden_name(name):
            yield f"{name}={value}"


def _runs_up_to(moment: Moment, runs: list[Moment]) -> int | None:
    """How often a counter had run by a moment; None where that is too long ago to tell."""
    position = bisect.bisect_right(runs, moment.tick, key=lambda run: run.tick)
    if position:
        return runs[position - 1].visit
    return 0 if runs[0].visit == 1 else None


def _counter_at(stack: CallStack) -> _Counter | None:
    """The counter that a place can serve as; None unless the source shows that it runs once in each pass."""
    calls = _users_own_chain(stack)
    statements = [each for each in map(statement_at, calls) if each and runs_each_call_once(each)]
    if not calls or len(statements) < len(calls) or not visits_are_passes(stack):
        return None
    outers = [(depth, outer) for depth, each in enumerate(statements) for outer in reversed(enclosing(each))]
    loops = [(depth, outer) for depth, outer in outers if isinstance(outer, LOOPS)]
    if not loops or not _COUNTED_CALL.search(spelled(statements[-1])):
        return None
    *outer_loops, (depth, loop) = loops
    between = [outer for _, outer in outers[outers.index(loops[0]) : outers.index(loops[-1])]]
    if outer_loops and may_end_before(loop, statements[depth], between):
        return None
    in_loop, *in_called_functions = statements[depth:]
    if not (always_runs(in_loop, loop) and all(map(always_runs, in_called_functions))):
        return None
    return _Counter(stack, calls, depth, loop, outer_loops)


def _users_own_chain(stack: CallStack) -> list[Call]:
    """The user's calls, outermost first; none if other code calls one of their functions, since that may loop."""
    outwards = list(itertools.dropwhile(lambda call: not is_users(call.code), stack.calls))
    own = list(itertools.takewhile(lambda call: is_users(call.code), outwards))
    beyond = outwards[len(own) :]
    is_whole_script = bool(own) and own[-1].code.co_name == "<module>"
    return own[::-1] if not beyond or is_whole_script else []
