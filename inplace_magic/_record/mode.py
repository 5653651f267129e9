"""The torch function mode, through which every eager op passes. This is the hot path."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode

from .._compat.torch_private import active_modes, base_of, pop_mode, push_mode, without_torch_function
from .._facts import Route
from .._util.internal_errors import InternalErrors
from .._util.tensors import PLAIN_TENSORS, memory_of, tensors_in, version_or_none
from .log import WHOLE, History, Write
from .numpy_aliases import ALIASES, may_share_with_numpy
from .op_kinds import DROPPED_ARGUMENTS, OpKind, name_of, op_kind_of
from .stacks import CallStacks, Moment, ThreadState, next_tick, this_thread
from .writes import Writes, may_be_saved, operand

# Looking up a member of an enum is slow.
_PASS, _READ, _WRITE, _COMPARE, _SCRIPT = OpKind.PASS, OpKind.READ, OpKind.WRITE, OpKind.COMPARE, OpKind.SCRIPT

# A write that was described beforehand, or a tensor's version from before the call.
_Pending = list[tuple[Tensor, tuple[History, Write] | int]]


class RecordingMode(TorchFunctionMode):
    def __init__(self, stacks: CallStacks, writes: Writes, internal_errors: InternalErrors) -> None:
        self._stacks, self._writes, self._internal_errors = stacks, writes, internal_errors
        self.op_kinds: dict[Any, OpKind] = {}
        self.closed = False  # a thread that outlives the check still has the mode

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        if kwargs is None:
            kwargs = {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        op_kind = self.op_kinds.get(func)
        if op_kind is _PASS:
            return func(*args, **kwargs)
        if op_kind is not _READ and func in DROPPED_ARGUMENTS:
            _restore_argument(func, kwargs, sys._getframe())
        if self.closed or self._internal_errors.first:
            return func(*args, **kwargs)
        if op_kind is None:
            op_kind = self.op_kinds[func] = op_kind_of(func)
            if op_kind is _PASS:
                return func(*args, **kwargs)

        state = this_thread.state
        outer = state.op_tick, state.caller, state.moment
        try:
            state.caller = sys._getframe(1)
        except ValueError:  # a built-in function is a hook on one of the engine's device threads
            state.caller = sys._getframe()
        state.op_tick, state.moment, state.custom_call = next_tick(), None, None
        try:
            pending = None
            if op_kind is not _READ or ALIASES.followed or "out" in kwargs:
                pending = self._before(op_kind, func, args, kwargs, state)
            result = func(*args, **kwargs)
            if op_kind is not _READ or pending or state.moment is not None:
                self._after(op_kind, func, args, kwargs, result, pending, state)
            return result
        finally:
            state.op_tick, state.caller, state.moment = outer

    def op_moment(self, state: ThreadState) -> Moment:
        """The moment of the running op, which all its nodes and writes share."""
        if state.moment is None:
            state.moment = self._stacks.visit(state.caller)
        return state.moment

    def _before(self, op_kind: OpKind, func: Any, args: Any, kwargs: Any, state: ThreadState) -> _Pending | None:
        try:
            with without_torch_function():  # tensor subclasses and other modes must not see us look
                if ALIASES.followed:
                    ALIASES.follow(self._stacks.glance(state.caller))
                is_activation = op_kind is _COMPARE and args and kwargs.get("inplace") is True
                if is_activation and not may_be_saved(args[0]):
                    self.op_moment(state)  # it still counts as a pass through its line
                    self._writes.count += 1
                    return None
                if op_kind is _WRITE or is_activation:
                    return self._prepare(func, args[:1] or [kwargs.get("input")], WHOLE, state, args, kwargs)
                if op_kind is _COMPARE:
                    return _versions((*args, *kwargs.values()))
                return self._before_rare(op_kind, func, args, kwargs, state)
        except Exception as error:
            self._internal_errors.note(error)
            return None

    def _before_rare(self, op_kind: OpKind, func: Any, args: Any, kwargs: Any, state: ThreadState) -> _Pending | None:
        if op_kind is OpKind.ASSIGN:
            return self._prepare(func, args[:1], args[1], state, args, kwargs)
        if op_kind is OpKind.BATCH_NORM:
            moves = kwargs.get("training") and kwargs.get("momentum") != 0
            at_risk = [each for each in args[1:3] if moves and each is not None and may_be_saved(each)]
            return self._prepare(func, at_risk, WHOLE, state) if at_risk else None
        if op_kind is _SCRIPT:
            module = (reference := self.op_moment(state).stack.module) and reference()
            buffers = module.buffers() if isinstance(module, ScriptModule) else ()
            return _versions((*args, *kwargs.values(), *buffers))
        if op_kind is OpKind.SET_DATA and isinstance(args[1], Tensor):
            self._writes.rebind(args[0], args[1], state.op_tick, lambda: self.op_moment(state))
        out = kwargs.get("out")
        return None if out is None else self._prepare(func, [out], WHOLE, state)

    def _prepare(
        self, func: Any, targets: Any, index: object, state: ThreadState, args: Any = (), kwargs: Any = None
    ) -> _Pending:
        moment, op = self.op_moment(state), name_of(func)
        pending: _Pending = []
        for tensor in tensors_in(targets):
            if prepared := self._writes.prepare(tensor, op, state.op_tick, moment, index):
                pending.append((tensor, prepared))
            if kwargs is not None and base_of(tensor) is not None and not moment.operands:
                # A write to a view gets a CopySlices node, which does not show what the op saved.
                moment.operands = tuple(map(operand, tensors_in((*args, *kwargs.values()))))
        return pending

    def _after(
        self,
        op_kind: OpKind,
        func: Any,
        args: Any,
        kwargs: Any,
        result: Any,
        pending: _Pending | None,
        state: ThreadState,
    ) -> None:
        try:
            with without_torch_function():
                if pending:
                    self._log_writes(op_kind, func, pending, state)
                if op_kind is not _READ and op_kind is not _WRITE and op_kind is not _COMPARE:
                    self._after_rare(op_kind, args, result, state)
                if (moment := state.moment) is not None and self._writes.last_node >= state.op_tick:
                    watch_numpy_arguments((*args, *kwargs.values()) if kwargs else args, moment)
        except Exception as error:
            self._internal_errors.note(error)

    def _log_writes(self, op_kind: OpKind, func: Any, pending: _Pending, state: ThreadState) -> None:
        for tensor, earlier in pending:
            if not isinstance(earlier, int):
                history, write = earlier
                fused: Route | None = "fused" if write.op.startswith("_fused_") else None
                self._writes.commit(tensor, history, write, "batch_norm" if op_kind is OpKind.BATCH_NORM else fused)
            elif version_or_none(tensor) != earlier:
                op = "TorchScript" if op_kind is _SCRIPT else name_of(func)
                self._writes.observed(tensor, op, state.op_tick, self.op_moment(state), earlier)

    def _after_rare(self, op_kind: OpKind, args: Any, result: Any, state: ThreadState) -> None:
        writes = self._writes
        if op_kind is OpKind.GET_DATA or (op_kind is OpKind.DETACH and writes.is_data_alias(args[0])):
            writes.note_data_alias(result)
        elif op_kind is OpKind.EXPORT and (storage := may_share_with_numpy(args[0])) is not None:
            moment = self._stacks.glance(state.caller)
            if ALIASES.watch(args[0], storage, moment):
                ALIASES.last_export = moment.tick
        elif op_kind is _SCRIPT:
            self._after_script(args, result, state)

    def _after_script(self, args: Any, result: Any, state: ThreadState) -> None:
        """A new result that is past version 0 was written inside the script."""
        moment, inputs, results = self.op_moment(state), [*tensors_in(args)], [*tensors_in([result])]
        given = {id(memory_of(tensor)) for tensor in inputs}
        for tensor in results:
            if id(memory_of(tensor)) not in given and not tensor.is_leaf and version_or_none(tensor):
                self._writes.observed(tensor, "TorchScript", state.op_tick, moment, 0)
        moment.operands, moment.is_script = tuple(map(operand, inputs + results)), True

    def remove(self) -> bool:
        """Take the mode off this thread's stack, wherever it is in it. Tells whether it was there."""
        modes = active_modes()
        if self not in modes:
            return False
        above = [pop_mode() for _ in modes[modes.index(self) :]][:-1]
        for mode in reversed(above):
            push_mode(mode)
        return True

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        if self in active_modes():
            yield
            return
        push_mode(self)
        try:
            yield
        finally:
            self.remove()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = self.remove()
        try:
            yield
        finally:
            if was_on:
                push_mode(self)


HANDLER = RecordingMode.__torch_function__.__code__


def watch_numpy_arguments(values: Any, moment: Moment) -> None:
    """The op may have saved its arguments, so NumPy must not change them from now on."""
    any_exported = ALIASES.last_export
    for value in values:
        kind = type(value)
        if kind in PLAIN_TENSORS:
            if (any_exported or value.is_leaf) and (storage := may_share_with_numpy(value)) is not None:
                moment.reads_numpy |= ALIASES.watch(value, storage, moment)
        elif kind is list or kind is tuple:
            watch_numpy_arguments(value, moment)


def _versions(values: Any) -> _Pending:
    return [(tensor, version) for tensor in tensors_in(values) if (version := version_or_none(tensor)) is not None]


def _restore_argument(func: Any, kwargs: dict[str, Any], handler: FrameType) -> None:
    name, caller = DROPPED_ARGUMENTS[func], handler.f_back and handler.f_back.f_back
    if name not in kwargs and caller is not None and caller.f_code is func.__code__ and name in caller.f_locals:
        kwargs[name] = caller.f_locals[name]
