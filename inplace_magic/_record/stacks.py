"""Call stacks, captured cheaply: code and instruction now, source only when a report needs it."""

from __future__ import annotations

import dis
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .._compat.torch_private import MODULE_CALL

if TYPE_CHECKING:
    from torch.nn import Module

    from .log import Operand
    from .optimizers import Step

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_STACKS = 50_000  # code that is generated in a loop would fill the table for ever
_CACHE, _PRECALL = dis.opmap.get("CACHE"), dis.opmap.get("PRECALL")

# One clock for all checks, since a graph can outlive the check that saw it made.
next_tick = itertools.count(1).__next__


class Call(NamedTuple):
    code: CodeType
    instruction: int
    line: int


@dataclass(slots=True, eq=False)
class Stack:
    """One place in the program. A check makes one object for each, so identity compares them."""

    calls: tuple[Call, ...]  # innermost first
    module: weakref.ref[Module] | None = None  # the innermost module that was running
    module_type: str | None = None
    visits: int = 0

    @classmethod
    def of(cls, frames: Iterable[tuple[FrameType, int, int | None]], outer: Stack | None = None) -> Stack:
        """From (frame, instruction, line), innermost first. With no line, it is the one that the frame is at."""
        calls, module = [], None
        for frame, instruction, line in frames:
            if call := _call_at(frame, instruction, line):
                calls.append(call)
                if module is None and call.code is MODULE_CALL:
                    module = frame.f_locals["self"]
        if outer:
            calls += outer.calls
        if module is None:
            return cls(tuple(calls))
        return cls(tuple(calls), weakref.ref(module), type(module).__name__)

    def runs(self, code: CodeType | None) -> bool:
        return any(call.code is code for call in self.calls)

    def is_inside(self, outer: Stack) -> bool:
        return len(self.calls) > len(outer.calls) and self.calls[-len(outer.calls) :] == outer.calls


@dataclass(slots=True, eq=False)
class Moment:
    """One visit to a place. Anomaly mode keeps it in each node that the visit made, in place of its own stack."""

    stack: Stack
    tick: int
    visit: int | None = None
    operands: tuple[Operand, ...] = ()  # only of ops whose nodes hide their saves
    reads_numpy: bool = False
    is_script: bool = False

    # Torch formats the stack of the failing node and no other, which tells us where backward failed.
    formatted: ClassVar[list[Moment]] = []

    def __iter__(self) -> Iterator[str]:
        if not Moment.formatted:
            Moment.formatted.append(self)
        calls = reversed(self.stack.calls)
        return iter(traceback.format_list([(c.code.co_filename, c.line, c.code.co_name, None) for c in calls]))


@dataclass(slots=True)
class ThreadState:
    op_tick: int = 0  # not 0 while a torch function is running
    moment: Moment | None = None  # of that function, once something has asked for it
    custom_call: Moment | None = None  # of a custom Function whose forward has run no op yet
    step: Step | None = None
    started_at: Stack | None = None  # for a worker, where it was given its work
    probing: bool = False  # we are reading saves, not backward


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


this_thread = _PerThread()


class Stacks:
    """Captures stacks. It stops at the checked code's own frame, since the frames of the kernel cost time."""

    def __init__(self, outermost: FrameType | None, runner: CodeType | None) -> None:
        self._outermost = outermost
        self._runner = runner
        self._known: dict[tuple[int, ...], Stack] = {}

    def close(self) -> None:
        self._outermost = None

    def visit(self, frame: FrameType) -> Moment:
        stack = self.at(frame)
        stack.visits += 1
        return Moment(stack, next_tick(), stack.visits)

    def glance(self, frame: FrameType) -> Moment:
        """A moment that does not count as a pass through its line."""
        return Moment(self.at(frame), next_tick())

    def at(self, innermost: FrameType) -> Stack:
        # Hashing a code object is slow, so the key holds ids; the stack in the table keeps them valid.
        outer = this_thread.state.started_at
        key, module = [id(outer)], None
        outermost, runner = self._outermost, self._runner
        frame: FrameType | None = innermost
        while frame is not None:
            code = frame.f_code
            if code is runner:
                break
            key += (id(code), frame.f_lasti)
            if code is MODULE_CALL and module is None:
                module = frame.f_locals["self"]
                key[0] ^= id(module)
            frame = None if frame is outermost else frame.f_back
        stack = self._known.get(known_as := tuple(key))
        if stack is None or (stack.module is not None and stack.module() is not module):
            stack = self._known[known_as] = self._new(innermost, known_as, module, outer)
        return stack

    def _new(self, frame: Any, key: tuple[int, ...], module: Module | None, outer: Stack | None) -> Stack:
        if len(self._known) > _MOST_STACKS:
            self._known.clear()
        frames = []
        for instruction in key[2::2]:
            frames.append((frame, instruction, None))
            frame = frame.f_back
        stack, parts = Stack.of(frames, outer), [key[0]]
        for code, instruction, _ in stack.calls:
            parts += (id(code), instruction)
        twin = self._known.get(settled := tuple(parts))
        if twin is None or (twin.module is not None and twin.module() is not module):
            twin = self._known[settled] = stack
        return twin


_calls: dict[tuple[int, int], tuple[CodeType, Call | None]] = {}  # each entry keeps the id in its key valid


def _call_at(frame: FrameType, instruction: int, line: int | None) -> Call | None:
    """None in our own code. Stacks share most of their calls, and finding a line takes time."""
    code = frame.f_code
    entry = _calls.get((id(code), instruction))
    if entry is None:
        if len(_calls) > _MOST_STACKS:
            _calls.clear()
        is_ours = code.co_filename.startswith(PACKAGE)
        call = None if is_ours else Call(code, _call_instruction(code, instruction), line or frame.f_lineno or 0)
        entry = _calls[id(code), instruction] = code, call
    return entry[1]


def _call_instruction(code: CodeType, instruction: int) -> int:
    """Python reports one call at several offsets as it specialises the code. Settle on one."""
    bytecode = code.co_code
    while bytecode[instruction] == _CACHE:
        instruction -= 2
    if bytecode[instruction] == _PRECALL:
        instruction += 2
        while bytecode[instruction] == _CACHE:
            instruction += 2
    return instruction
