"""Tells in which pass of the user's training loop a moment was.

A line's own visits do not tell, since it may be skipped in some passes, or make no node. A backward or a step is seen
each time it runs, so one that the source shows to run once in every pass serves as the loop's counter.
"""

from __future__ import annotations

import ast
import bisect
import itertools
import re
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._record.reader import Call, CallStack, Moment, Reader
from .._util.ownership import is_users
from .calls import user_calls, visits_are_passes
from .catching import SWALLOWS
from .expressions import statement_at

_COUNTED_CALL = re.compile(r"\b(backward|step|grad)\(")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)
_BRANCHING = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda)
_JUMPS = (ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)


class Pass(NamedTuple):
    """One pass of a loop."""

    number: int  # from 1
    call: Call  # one that stands in the loop
    loop: ast.stmt


@dataclass(frozen=True)
class _Counter:
    """A place that runs exactly once in each pass of the only loop around it."""

    stack: CallStack
    calls: list[Call]  # the user's, outermost first
    depth: int  # of the call that stands in the loop
    loop: Any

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
        body = self.loop.body
        if depth == self.depth and not body[0].lineno <= theirs.lineno <= body[-1].end_lineno:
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
            is_after = counter.comes_after(moment.stack)
            completed = _runs_up_to(moment, runs)
            if is_after is not None and completed is not None:
                found = Pass(completed + is_after, counter.calls[counter.depth], counter.loop)
                return found if max(found.number, counter.stack.visits) > 1 else None
        return None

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
        self._runs.sort(key=lambda entry: -entry[0].stack.visits)


def _runs_up_to(moment: Moment, runs: list[Moment]) -> int | None:
    """How often a counter had run by a moment; None where that is too long ago to tell."""
    position = bisect.bisect_right(runs, moment.tick, key=lambda run: run.tick)
    if position:
        return runs[position - 1].visit
    return 0 if runs[0].visit == 1 else None


def _counter_at(stack: CallStack) -> _Counter | None:
    calls = _users_own_chain(stack)
    statements: list[Any] = [statement_at(call) for call in calls]
    if not calls or not visits_are_passes(stack) or not all(map(_is_straight, statements)):
        return None
    outers = [(depth, outer) for depth, each in enumerate(statements) for outer in _around(each)]
    loops = [(depth, outer) for depth, outer in outers if isinstance(outer, _LOOPS)]
    if len(loops) != 1 or not _COUNTED_CALL.search(ast.unparse(statements[-1])):
        return None
    ((depth, loop),) = loops
    in_called_functions = all(_always_runs(each, within=_around(each)[-1]) for each in statements[depth + 1 :])
    if not (in_called_functions and _always_runs(statements[depth], within=loop)):
        return None
    return _Counter(stack, calls, depth, loop)


def _users_own_chain(stack: CallStack) -> list[Call]:
    """The user's calls, outermost first; none if other code calls one of their functions, since that may loop."""
    outwards = list(itertools.dropwhile(lambda call: not is_users(call.code), stack.calls))
    own = list(itertools.takewhile(lambda call: is_users(call.code), outwards))
    beyond = outwards[len(own) :]
    is_whole_script = bool(own) and own[-1].code.co_name == "<module>"
    return own[::-1] if not beyond or is_whole_script else []


def _is_straight(statement: ast.stmt | None) -> bool:
    """Whether a statement makes each of its calls exactly once."""
    if statement is None or hasattr(statement, "body"):
        return False
    return not any(isinstance(node, _BRANCHING) for node in ast.walk(statement))


def _around(statement: Any) -> list[Any]:
    """What encloses a statement, innermost first, up to its function or module."""
    outers = [statement.parent]
    while not isinstance(outers[-1], _SCOPES):
        outers.append(outers[-1].parent)
    return outers


def _always_runs(statement: ast.stmt, within: Any) -> bool:
    """Whether each run of the body of a loop or a function gets to the statement, unless it ends the loop."""
    outers = _around(statement)
    between = outers[: outers.index(within)]
    if [statement, *between][-1] not in within.body or not all(map(_is_plain_with, between)):
        return False
    earlier = (node for node in ast.walk(within) if getattr(node, "lineno", statement.lineno) < statement.lineno)
    return not any(isinstance(node, _JUMPS) for node in earlier)


def _is_plain_with(node: ast.AST) -> bool:
    return isinstance(node, ast.With) and not any(SWALLOWS.search(ast.unparse(item)) for item in node.items)
