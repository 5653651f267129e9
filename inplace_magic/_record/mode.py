"""The torch function mode, through which every eager op passes.

This is the hot path. A call or an object more for each op shows in the cost of a check, so the handler is one function.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._util.internal_errors import InternalErrors
from .._util.tensors import tensors_in
from .._util.tracebacks import entries_of
from .._util.weak import dropping
from .events import next_tick
from .gradient_access import GradientAccess
from .movable_mode import MovableMode
from .non_finite import NonFiniteTrace
from .numpy_aliases import NumpyAliases
from .op_effects import OpEffects
from .op_kinds import DROPPED_ARGUMENTS, OpKind, name_of, op_kind_of
from .stacks import this_thread

# Looking up a member of an enum is slow.
_PASS = OpKind.PASS
_READ = OpKind.READ
_GRADIENT = OpKind.GRADIENT
_READING = (OpKind.READ, OpKind.GET_DATA, OpKind.DETACH, OpKind.EXPORT)


class FailedOp:
    """A call of a torch function that raised."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._func, self._args, self._kwargs = func, args, kwargs

    @property
    def name(self) -> str:
        return name_of(self._func)

    def tensors(self) -> list[Tensor]:
        """The tensors among its arguments. The first is the one that it would write to."""
        return list(tensors_in((self._kwargs.get("out"), *self._args, *self._kwargs.values())))


class RecordingMode(MovableMode):
    """Gives each op a tick and a caller, and has its effects noted."""

    def __init__(
        self,
        effects: OpEffects,
        numpy_aliases: NumpyAliases,
        gradients: GradientAccess,
        non_finite: NonFiniteTrace,
        internal_errors: InternalErrors,
    ) -> None:
        self._effects = effects
        self._numpy_aliases = numpy_aliases
        self._gradients = gradients
        self._non_finite = non_finite
        self._internal_errors = internal_errors
        # By the id of the handler's frame, which owns the entry.
        self._failed_ops: dict[int, weakref.ref[FailedOp]] = {}
        self.op_kinds: dict[Any, OpKind] = {}
        self.closed = False  # a thread that outlives the check still has the mode

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        if kwargs is None:
            kwargs = {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        try:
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
            if op_kind is _GRADIENT:
                result = func(*args, **kwargs)
                self._gradients.accessed(args, result, sys._getframe().f_back)
                return result

            state = this_thread.state
            outer = state.op_tick, state.caller, state.moment
            try:
                state.caller = sys._getframe(1)
            except ValueError:  # a built-in function is a hook on one of the engine's device threads
                state.caller = sys._getframe()
            state.op_tick, state.moment, state.custom_call = next_tick(), None, None
            try:
                pending = None
                if op_kind not in _READING or self._numpy_aliases.followed or "out" in kwargs:
                    pending = self._effects.before(op_kind, func, args, kwargs, state)
                    if self._non_finite.requests:
                        self._non_finite.before(op_kind, func, args, state)
                result = func(*args, **kwargs)
                self._effects.after(op_kind, func, args, kwargs, result, pending, state)
                if self._non_finite.requests:
                    self._non_finite.after(op_kind, func, args, kwargs, result, state)
                return result
            finally:
                state.op_tick, state.caller, state.moment = outer
        except RecursionError:  # there may be no room for another call
            raise
        except RuntimeError:
            # Only this frame holds the record, so its tensors live no longer than the traceback does.
            failed_op = FailedOp(func, args, kwargs)
            key = id(sys._getframe())
            self._failed_ops[key] = weakref.ref(failed_op, dropping(self._failed_ops, key))
            raise

    def failed_op(self, error: BaseException) -> FailedOp | None:
        """The innermost op that an error came out of."""
        for entry in reversed(entries_of(error)):
            if entry.tb_frame.f_code is HANDLER:
                reference = self._failed_ops.get(id(entry.tb_frame))
                return reference() if reference else None
        return None


HANDLER = RecordingMode.__torch_function__.__code__


def _restore_argument(func: Any, kwargs: dict[str, Any], handler: FrameType) -> None:
    """Put back the argument that torch's function left out when it handed its call to the mode."""
    name = DROPPED_ARGUMENTS[func]
    dispatcher = handler.f_back
    first_call = dispatcher.f_back if dispatcher else None
    if name in kwargs or first_call is None or first_call.f_code is not func.__code__:
        return
    if name in first_call.f_locals:
        kwargs[name] = first_call.f_locals[name]
