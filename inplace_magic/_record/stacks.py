"""Call stacks, captured cheaply: code and instruction now, source only when a report needs it."""

from __future__ import annotations

import dis
import threading
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from torch.nn import Module

from .._compat.torch_private import MODULE_CALL
from .._util.ownership import is_our_file
from .._util.tracebacks import entries_of
from .events import Call, CallStack, Moment, OptimizerStep, next_tick

_MOST_STACKS = 50_000  # code that is generated in a loop would fill the table for ever
_CACHE, _PRECALL = dis.opmap.get("CACHE"), dis.opmap.get("PRECALL")


@dataclass(slots=True)
class ThreadState:
    """What one thread is in the middle of."""

    op_tick: int = 0  # not 0 while a torch function is running
    caller: Any = None  # the frame that called that function
    moment: Moment | None = None  # of that function, once something has asked for it
    custom_call: Moment | None = None  # of a custom Function whose forward has run no op yet
    step: OptimizerStep | None = None
    started_at: CallStack | None = None  # for a worker, where it was given its work
    probing: bool = False  # we are reading saves, not backward


class _PerThread(threading.local):
    """Holds a `ThreadState`, whose slots are quicker to reach than a thread-local's own attributes."""

    def __init__(self) -> None:
        self.state = ThreadState()


this_thread = _PerThread()


class CallStacks:
    """Captures stacks. It stops at the checked code's own frame, since the frames of the kernel cost time."""

    def __init__(self, outermost: FrameType | None, runner: CodeType | None) -> None:
        """Stacks end at the frame `outermost`, or just inside a frame that runs `runner`."""
        self._outermost = outermost
        self._runner = runner
        self._known: dict[tuple[int, ...], CallStack] = {}

    def close(self) -> None:
        """Let go of the outermost frame, and so of its variables."""
        self._outermost = None

    def visit(self, frame: FrameType) -> Moment:
        """A moment that counts as one more pass through its line."""
        stack = self.at(frame)
        stack.visits += 1
        return Moment(stack, next_tick(), stack.visits)

    def glance(self, frame: FrameType) -> Moment:
        """A moment that does not count as a pass through its line."""
        return Moment(self.at(frame), next_tick())

    def at(self, innermost: FrameType) -> CallStack:
        """The place that a frame is at. Nearly every op comes here, so the walk is written out in one tight loop."""
        # Hashing a code object is slow, so the key holds ids; the stack in the table keeps them valid.
        # Its first entry stands for the thread's start and the module, and then each frame has two.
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
        known_as = tuple(key)
        stack = self._known.get(known_as)
        # A new module can have the id of one that is gone.
        if stack is None or (stack.module is not None and stack.module() is not module):
            stack = self._known[known_as] = self._new(innermost, known_as, module, outer)
        return stack

    def _new(self, frame: Any, key: tuple[int, ...], module: Module | None, outer: CallStack | None) -> CallStack:
        """The stack for a key that is not in the table.

        Several keys can mean one place, since they include our own frames and offsets that Python changes. So the
        stack is looked up again, under a key without those.
        """
        if len(self._known) > _MOST_STACKS:
            self._known.clear()
        calls = []
        settled = [key[0]]
        for code_id, instruction in zip(key[1::2], key[2::2], strict=True):
            _, call = _calls.get((code_id, instruction)) or _note_call(frame, instruction, frame.f_lineno)
            if call:
                calls.append(call)
                settled += (code_id, call.instruction)
            frame = frame.f_back
        stack = self._known.get(tuple(settled))
        if stack is None or (stack.module is not None and stack.module() is not module):
            if outer:
                calls += outer.calls
            stack = self._known[tuple(settled)] = CallStack.within(module, tuple(calls))
        return stack


def stack_of_error(error: BaseException) -> CallStack:
    """The place where an error was raised, from its traceback."""
    module = None
    calls = []
    for entry in reversed(entries_of(error)):
        frame = entry.tb_frame
        if module is None and frame.f_code is MODULE_CALL:
            module = frame.f_locals["self"]
        _, call = _note_call(frame, entry.tb_lasti, entry.tb_lineno)
        if call:
            calls.append(call)
    return CallStack.within(module, tuple(calls))


# Stacks share most of their calls, and finding a line takes time. An entry's code keeps the id in its key valid.
_calls: dict[tuple[int, ...], tuple[CodeType, Call | None]] = {}


def _note_call(frame: FrameType, instruction: int, line: int | None) -> tuple[CodeType, Call | None]:
    """A frame's entry in `_calls`. It has no call if the frame is one of our own."""
    if len(_calls) > _MOST_STACKS:
        _calls.clear()
    code = frame.f_code
    call = None
    if not is_our_file(code.co_filename):
        call = Call(code=code, instruction=_call_instruction(code, instruction), line=line or 0)
    return _calls.setdefault((id(code), instruction), (code, call))


def _call_instruction(code: CodeType, instruction: int) -> int:
    """The one offset that stands for a call. Python reports several as it specialises the code."""
    bytecode = code.co_code
    while bytecode[instruction] == _CACHE:
        instruction -= 2
    if bytecode[instruction] == _PRECALL:
        instruction += 2
        while bytecode[instruction] == _CACHE:
            instruction += 2
    return instruction
