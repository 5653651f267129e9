"""Copies a generator without advancing it: its variables, the iterators of its loops, and the code that is left."""

from __future__ import annotations

import functools
import gc
import inspect
import linecache
import sys
from collections.abc import Generator
from types import CellType, FunctionType
from typing import Any, NamedTuple

from ..._render.messages import unverified
from ..._source.remaining_code import RemainingCode, remaining_code
from ..protocol import Ending
from ..trial.ending import end_trial
from .namespaces import Namespaces
from .reduction import Reduction, in_two_steps, set_attributes


class _Paused(NamedTuple):
    remaining: RemainingCode
    namespace: Any  # in a trial, its globals
    arguments: list[Any]
    closure: tuple[CellType, ...]
    variable: str


def reduce_generator(generator: Any, namespaces: Namespaces, variable: str) -> Reduction:
    """Raises for one that cannot be copied."""
    state = inspect.getgeneratorstate(generator)
    if state == inspect.GEN_CLOSED:
        return iter, ((),)
    if state == inspect.GEN_RUNNING:
        raise ValueError("the check is within it")
    code, frame = generator.gi_code, generator.gi_frame
    values = frame.f_locals
    names = tuple(name for name in dict.fromkeys(code.co_varnames + code.co_cellvars) if name in values)
    line = frame.f_lineno if state == inspect.GEN_SUSPENDED else None
    remaining = remaining_code(code, code.co_filename, line, names)
    cells, iterators = _cells_and_iterators(generator, remaining.iterators)
    closure = tuple(cells[name] for name in remaining.code.co_freevars)
    arguments = [*(values[name] for name in names), *iterators]
    namespaces.note_code(code, frame.f_globals)
    paused = _Paused(remaining, namespaces.of(frame.f_globals), arguments, closure, variable)
    return in_two_steps(CopiedGenerator, (), set_attributes, {"_paused": paused})


def _cells_and_iterators(generator: Any, count: int) -> tuple[dict[str, CellType], list[Any]]:
    """Only the garbage collector sees these. It lists a frame's free variables and then its stack, last of all."""
    held = gc.get_referents(generator if sys.version_info >= (3, 11) else generator.gi_frame)
    if held[-1] is None:  # in place of an exception being handled
        held.pop()
    iterators = [held.pop() for _ in range(count)][::-1]
    cells = {name: held.pop() for name in reversed(generator.gi_code.co_freevars)}
    are_iterators = all(hasattr(type(each), "__next__") for each in iterators)
    if not are_iterators or any(type(cell) is not CellType for cell in cells.values()):
        raise ValueError("its frame does not match its source")
    return cells, iterators


class CopiedGenerator(Generator[Any, Any, Any]):
    """It starts at its first use, when all the variables that it reads have been loaded."""

    _paused: _Paused

    def send(self, value: Any) -> Any:
        return self._running.send(value)

    def throw(self, *error: Any) -> Any:
        return self._running.throw(*error)

    @functools.cached_property
    def _running(self) -> Any:
        remaining, namespace, arguments, closure, variable = self._paused
        source = "".join(linecache.getlines(remaining.code.co_filename))
        if source and remaining.text not in source:
            end_trial(Ending("blocked", unverified.uses_earlier_generator(variable)))
        generator = FunctionType(remaining.code, namespace, closure=closure)(*arguments)
        next(generator)  # to where it had paused
        return generator
