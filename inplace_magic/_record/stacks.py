"""Call stacks, captured cheaply: code and instruction now, source only when a report needs it."""

from __future__ import annotations

import dis
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .._compat.torch_private import MODULE_CALL

if TYPE_CHECKING:
    from torch.nn import Module

    from .log import Operand
    from .optimizers import OptimizerStep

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
class CallStack:
    """One place in the program. A check makes one object for each, so identity compares them."""

    calls: tuple[Call, ...]  # innermost first
    module: weakref.ref[Module] | None = None  # the innermost module that was running
    module_type: str | None = None
    visits: int = 0

    @classmethod
    def within(cls, module: Module | None, calls: tuple[Call, ...]) -> CallStack:
        return cls(calls) if module is None else cls(calls, weakref.ref(module), type(module).__name__)

    @classmethod
    def of(cls, frames: list[tuple[FrameType, int, int | None]]) -> CallStack:
        """From the (frame, instruction, line) of a traceback, innermost first."""
        module = next((frame.f_locals["self"] for frame, _, _ in frames if frame.f_code is MODULE_CALL), None)
        return cls.within(module, tuple(call for entry in frames if (call := _note_call(*entry)[1])))

    def runs(self, code: CodeType | None) -> bool:
        return any(call.code is code for call in self.calls)

    def is_inside(self, outer: CallStack) -> bool:
        return len(self.calls) > len(outer.calls) and self.calls[-len(outer.calls) :] == outer.calls


@dataclass(slots=True, eq=False)
class Moment:
    """One visit to a place. Anomaly mode keeps it in each node that the visit made, in place of its own stack."""

    stack: CallStack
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
    caller: Any = None  # the frame that called that function
    moment: Moment | None = None  # of that function, once something has asked for it
    custom_call: Moment | None = None  # of a custom Function whose forward has run no op yet
    step: OptimizerStep | None = None
    started_at: CallStack | None = None  # for a worker, where it was given its work
    probing: bool = False  # we are reading saves, not backward


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


this_thread = _PerThread()


class CallStacks:
    """Captures stacks. It stops at the checked code's own frame, since the frames of the kernel cost time."""

    def __init__(self, outermost: FrameType | None, runner: CodeType | None) -> None:
        self._outermost = outermost
        self._runner = runner
        self._known: dict[tuple[int, ...], CallStack] = {}

    def close(self) -> None:
        self._outermost = None

    def visit(self, frame: FrameType) -> Moment:
        stack = self.at(frame)
        stack.visits += 1
        return Moment(stack, next_tick(), stack.visits)

    def glance(self, frame: FrameType) -> Moment:
        """A moment that does not count as a pass through its line."""
        return Moment(self.at(frame), next_tick())

    def at(self, innermost: FrameType) -> CallStack:
        # Hashing a code object is slow, so the key holds ids; the stack in the table keeps them valid.
        outer = this_thread.state.started_at
        key, module = [id(outer)], None
        outermost, runner, module_call = self._outermost, self._runner, MODULE_CALL
        frame: FrameType | None = innermost
        while frame is not None and (code := frame.f_code) is not runner:
            key += (id(code), frame.f_lasti)
            if code is module_call and module is None:
                module = frame.f_locals["self"]
                key[0] ^= id(module)
            if frame is outermost:
                break
            frame = frame.f_back
        stack = self._known.get(known_as := tuple(key))
        if stack is None or (stack.module is not None and stack.module() is not module):
            stack = self._known[known_as] = self._new(innermost, known_as, module, outer)
        return stack

    def _new(self, frame: Any, key: tuple[int, ...], module: Module | None, outer: CallStack | None) -> CallStack:
        if len(self._known) > _MOST_STACKS:
            self._known.clear()
        calls, parts = [], [key[0]]
        for position in range(1, len(key), 2):
            _, call = _calls.get(key[position : position + 2]) or _note_call(frame, key[position + 1], frame.f_lineno)
            if call:
                calls.append(call)
                parts += (key[position], call.instruction)
            frame = frame.f_back
        twin = self._known.get(settled := tuple(parts))
        if twin is None or (twin.module is not None and twin.module() is not module):
            twin = self._known[settled] = CallStack.within(module, (*calls, *(outer.calls if outer else ())))
        return twin


# Stacks share most of their calls, and finding a line takes time. An entry's code keeps the id in its key valid.
_calls: dict[tuple[int, ...], tuple[CodeType, Call | None]] = {}


def _note_call(frame: FrameType, instruction: int, line: int | None) -> tuple[CodeType, Call | None]:
    """There is no call for a frame of our own."""
    if len(_calls) > _MOST_STACKS:
        _calls.clear()
    code = frame.f_code
    call = None if code.co_filename.startswith(PACKAGE) else Call(code, _call_instruction(code, instruction), line or 0)
    return _calls.setdefault((id(code), instruction), (code, call))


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
