"""Call stacks, captured cheaply: code and instruction now, source only when a report needs it."""

from __future__ import annotations

import contextlib
import dis
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.nn import Module

from .._compat.torch_private import MODULE_CALL, is_in_backward
from .._source.compiled_code import Call
from .._source.texts import versions_of
from .._util.ownership import is_our_file, is_users_file
from .._util.tracebacks import entries_of
from .events import CallStack, Moment, OptimizerStep, next_tick

_MOST_STACKS = 50_000  # code that is generated in a loop would fill the table for ever
_LONGEST_KEY = 400  # those of a deep recursion would take more memory than all else
_INNER_FRAMES = 16  # in which one op's stack is likely to differ from the next one's
_CACHE, _PRECALL = dis.opmap.get("CACHE"), dis.opmap.get("PRECALL")


class EngineCall(NamedTuple):
    """Where a thread of the program's is waiting for a backward."""

    frame: FrameType
    stack: CallStack


class ReentrantCall(NamedTuple):
    """A call of a re-entrant checkpoint, which runs its function with gradients off."""

    moment: Moment
    cuts_at: CallStack | None  # set where no input requires a gradient, so that backward will never enter it


@dataclass(slots=True, eq=False)
class ThreadState:
    """What one thread is in the middle of."""

    op_tick: int = 0  # not 0 while a torch function is running
    caller: Any = None  # the frame that called that function
    moment: Moment | None = None  # of that function, once something has asked for it
    custom_call: Moment | None = None  # of a custom Function whose forward has run no op yet
    custom_forward: Moment | None = None  # of the latest custom Function that no other was running
    step: OptimizerStep | None = None
    started_at: CallStack | None = None  # for a worker, where it was given its work
    grad_off_at: CallStack | None = None  # where gradients were last turned off in this check
    checkpoint: ReentrantCall | None = None  # the latest custom Function, if that was one
    recomputed: list[Any] | None = None  # takes the saves of the recomputation that an unpack hook may start
    probing: bool = False  # we are reading saves, not backward
    checks: tuple[int, ...] = ()  # the numbers of those that it is in, or was given its work in
    engine_call: EngineCall | None = None  # the innermost
    listeners: list[list[Any]] = field(default_factory=list)  # of each backward under way for it, outermost first


class _PerThread(threading.local):
    """Holds a `ThreadState`, whose slots are quicker to reach than a thread-local's own attributes."""

    def __init__(self) -> None:
        self.state = ThreadState()


this_thread = _PerThread()
_waiting: list[ThreadState] = []  # the threads that have an `engine_call`


def program_thread() -> ThreadState:
    """The thread that this one is working for: itself, unless it is the engine's thread for a device.

    The engine does not say whose backward it is running, so that is known only while a single thread is waiting.
    """
    state, waiting = this_thread.state, _waiting[:]
    if state.engine_call is None and len(waiting) == 1 and is_in_backward():
        return waiting[0]
    return state


def _call_being_served() -> EngineCall | None:
    """On the engine's thread for a device, the program's call that led here."""
    owner = program_thread()
    return None if owner is this_thread.state else owner.engine_call


def running_frames() -> list[FrameType]:
    """The running frames but ours, innermost first. From a device's thread, they go on in the program's."""
    call = _call_being_served()
    starts = [sys._getframe(1), call.frame] if call else [sys._getframe(1)]
    frames = [frame for start in starts for frame, _ in traceback.walk_stack(start)]
    return [frame for frame in frames if not is_our_file(frame.f_code.co_filename)]


class _Reading(NamedTuple):
    """A key, with an entry for each of its frames. Those of our own frames are None and 0."""

    key: tuple[int, ...]
    calls: list[Call | None]
    numbers: list[int]  # the same for all the offsets of one call


class _Path(NamedTuple):
    """The frames of a key, without our own."""

    calls: tuple[Call, ...]
    numbers: tuple[int, ...]


class CallStacks:
    """Captures stacks. It stops at the checked code's own frame, since the frames of the kernel cost time."""

    def __init__(self, outermost: FrameType | None, runner: CodeType | None) -> None:
        """Stacks end at the frame `outermost`, or just inside a frame that runs `runner`."""
        self._outermost = outermost
        self._runner = runner
        self._known: dict[tuple[int, ...], CallStack] = {}
        self._paths: dict[tuple[int, ...], _Path] = {}  # by the frames of a key; all layers of one class share a path
        self._last_reading = _Reading((), [], [])

    def close(self) -> None:
        """Let go of the outermost frame, and so of its variables."""
        self._outermost = None

    def code_run(self) -> dict[str, set[str]]:
        """The names of the user's functions that some stack leads through, by the name of their file or cell."""
        names: dict[str, set[str]] = {}
        for stack in set(self._known.values()):
            for call in stack.calls:
                names.setdefault(call.code.co_filename, set()).add(call.code.co_name)
        return {filename: names[filename] for filename in names if is_users_file(filename)}

    @contextlib.contextmanager
    def calling_engine(self, frame: FrameType) -> Iterator[None]:
        """Around a backward: the engine's threads have no frames of the program's, so their stacks go on from here."""
        state = this_thread.state
        outer = state.engine_call
        if outer is None and is_in_backward():  # this is one of those threads
            yield
            return
        try:
            state.engine_call = EngineCall(frame, self.at(frame))
            if outer is None:
                _waiting.append(state)
            yield
        finally:
            state.engine_call = outer
            if outer is None and state in _waiting:
                _waiting.remove(state)

    def op_moment(self, state: ThreadState) -> Moment:
        """The moment of the running op, which all its nodes and writes share."""
        if state.moment is None:
            state.moment = self.visit(state.caller)
        return state.moment

    def visit(self, frame: FrameType) -> Moment:
        """A moment that counts as one more pass through its line."""
        stack = self.at(frame)
        stack.visits += 1
        stack.last_visit = tick = next_tick()
        return Moment(stack, tick, stack.visits)

    def glance(self, frame: FrameType) -> Moment:
        """A moment that does not count as a pass through its line."""
        return Moment(self.at(frame), next_tick())

    def at(self, innermost: FrameType) -> CallStack:
        """The place that a frame is at. Nearly every op comes here, so the walk is written out in one tight loop."""
        # Hashing a code object is slow, so the key holds ids; the stack in the table keeps them valid.
        # Its first entry stands for the thread's start and the module, and then each frame has two.
        outer = this_thread.state.started_at
        if _waiting and (call := _call_being_served()):
            outer = call.stack
        key, module = [id(outer)], None
        outermost, runner, module_call = self._outermost, self._runner, MODULE_CALL
        frame: FrameType | None = innermost
        while frame is not None and (code := frame.f_code) is not runner:
            key.append(id(code))
            key.append(frame.f_lasti)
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
            stack = self._new(innermost, known_as, module, outer)
            if len(known_as) < _LONGEST_KEY:
                self._known[known_as] = stack
        return stack

    def _new(self, frame: Any, key: tuple[int, ...], module: Module | None, outer: CallStack | None) -> CallStack:
        """The stack for a key that is not in the table.

        Several keys can mean one place, since they include our own frames and offsets that Python changes. So the
        stack is looked up again, under a key without those.
        """
        if len(self._known) > _MOST_STACKS:
            self._known.clear()
            self._paths.clear()
        path = self._paths.get(key[1:])
        if path is None:
            path = self._read(frame, key)
            if module is not None and len(key) < _LONGEST_KEY:
                self._paths[key[1:]] = path
        calls, settled = path.calls, (key[0], *path.numbers)
        stack = self._known.get(settled)
        if stack is None or (stack.module is not None and stack.module() is not module):
            stack = self._known[settled] = CallStack.within(module, calls + outer.calls if outer else calls)
        return stack

    def _read(self, frame: Any, key: tuple[int, ...]) -> _Path:
        """A key's path. A recursion has a new key at each depth, so this builds on the last."""
        last = self._last_reading
        shared = _shared_frames(key, last.key)
        calls: list[Call | None] = []
        for position in range(1, len(key) - 2 * shared, 2):
            code_id, instruction = key[position : position + 2]
            _, call = _calls.get((code_id, instruction)) or _note_call(frame, instruction, frame.f_lineno)
            calls.append(call)
            frame = frame.f_back
        numbers = [id(call.code) << 32 | call.instruction if call else 0 for call in calls]
        if shared:
            calls += last.calls[-shared:]
            numbers += last.numbers[-shared:]
        self._last_reading = _Reading(key, calls, numbers)
        return _Path(tuple(filter(None, calls)), tuple(filter(None, numbers)))


def _shared_frames(key: tuple[int, ...], other: tuple[int, ...]) -> int:
    """A number of outermost frames that two keys share. One guess is far quicker than a search for the most."""
    guess = min(len(key), len(other)) // 2 - _INNER_FRAMES
    return guess if guess > 0 and key[-2 * guess :] == other[-2 * guess :] else 0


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
    if is_users_file(code.co_filename):
        versions_of(code.co_filename)  # keeps the text, which may be edited before a report quotes it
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
