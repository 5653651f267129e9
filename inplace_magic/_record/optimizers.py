"""Records optimizer steps through torch's global step hooks, which see foreach and fused steps too."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._compat.torch_private import (
    has_step_hooks,
    identity_of,
    push_mode,
    version_of,
    without_torch_function,
)
from .._util.internal_errors import InternalErrors
from .._util.patching import replaced
from .._util.tensors import memory_of, parameters_of
from .events import WHOLE, OptimizerStep, Write
from .log import WriteLog
from .mode import RecordingMode
from .stacks import CallStacks, ThreadState, this_thread
from .writes import NOTHING, VALUES, Writes


class Optimizers:
    def __init__(
        self,
        mode: RecordingMode,
        stacks: CallStacks,
        log: WriteLog,
        writes: Writes,
        internal_errors: InternalErrors,
        on_step: Callable[[OptimizerStep], None],
    ) -> None:
        self._mode = mode
        self._stacks = stacks
        self._log = log
        self._writes = writes
        self._internal_errors = internal_errors
        self._on_step = on_step
        self._counts: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with (
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
            replaced((Optimizer, "zero_grad"), self._unwatched(Optimizer.zero_grad)),
        ):
            try:
                yield
            finally:
                this_thread.state.step = None

    def _unwatched(self, zero_grad: Callable[..., None]) -> Callable[..., None]:
        """Dropping gradients writes to no tensor, and the mode would see two calls for each parameter."""
        mode = self._mode

        @functools.wraps(zero_grad)
        def unwatched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            if is_dynamo_compiling() or args or kwargs.get("set_to_none", True) is not True:
                return zero_grad(optimizer, *args, **kwargs)
            with mode.paused():
                return zero_grad(optimizer, **kwargs)

        return unwatched

    def recover(self, state: ThreadState) -> None:
        """A step that raises never reaches its post hook. It makes no node, so any node shows that it is over."""
        if state.step is not None and state.step.mode_is_off:
            state.step = state.step.outer
            push_mode(self._mode)

    def _before(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling() or self._internal_errors.first:
            return
        with self._internal_errors.contained(), without_torch_function():
            state = this_thread.state
            closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
            number, moment = self._counts.get(optimizer, 0) + 1, self._stacks.visit(sys._getframe(1))
            name, code = type(optimizer).__name__, getattr(closure, "__code__", None)
            step = state.step = OptimizerStep(weakref.ref(optimizer), name, number, moment, code, state.step)
            if closure is None and _runs_only_torch_code(optimizer) and self._mode.remove():
                step.mode_is_off = True
                self._note_versions(optimizer, step)

    def _note_versions(self, optimizer: Optimizer, step: OptimizerStep) -> None:
        """Note what `_log_parameters` will need, for each parameter that a node may have saved."""
        moment = step.moment
        for parameter in parameters_of(optimizer):
            exposure = self._writes.exposure(parameter)
            if exposure is NOTHING:
                continue
            step.versions[id(parameter)] = version_of(parameter)
            if exposure is VALUES and (prepared := self._writes.prepare(parameter, "step", moment.tick, moment)):
                step.prepared[id(parameter)] = prepared

    def _after(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling():
            return
        state = this_thread.state
        step = state.step
        if step is None or step.optimizer() is not optimizer:
            return
        with self._internal_errors.contained(), without_torch_function():
            if step.mode_is_off:
                push_mode(self._mode)
                self._log_parameters(optimizer, step)
            self._counts[optimizer] = step.number
            if step.outer is None or step.outer.optimizer() is not optimizer:
                self._on_step(step)
        state.step, step.outer, step.versions, step.prepared = step.outer, None, {}, {}

    def _log_parameters(self, optimizer: Optimizer, step: OptimizerStep) -> None:
        moment = step.moment
        for group in optimizer.param_groups:
            is_fused = group.get("fused") and (isinstance(group["lr"], Tensor) or group["lr"] != 0)
            for parameter in group["params"]:
                if (before := step.versions.get(id(parameter))) is None:
                    continue
                after = version_of(parameter)
                if prepared := step.prepared.get(id(parameter)):
                    fused = is_fused and parameter.grad is not None
                    self._writes.commit(parameter, *prepared, "fused" if fused else None)
                elif after != before or (is_fused and parameter.grad is not None):
                    owner, history = identity_of(parameter), self._log.of(memory_of(parameter))
                    write = Write(moment.tick, moment, "step", before, after, owner, parameter.dtype, None, WHOLE, step)
                    if after != before:
                        history.add(write)
                    else:
                        write.route = "fused"
                        self._log.add_escape(history, write)


def _runs_only_torch_code(optimizer: Optimizer) -> bool:
    """Then it writes only to its parameters and its own state, and its many small ops need no watching."""
    is_torchs = type(optimizer).__module__.startswith("torch.optim.")
    return is_torchs and not has_step_hooks(optimizer) and not optimizer.defaults.get("differentiable")
