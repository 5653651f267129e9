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
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._compat.torch_private import (
    OVERFLOW_FLAG,
    active_modes,
    default_device_mode,
    has_step_hooks,
    identity_of,
    unobserved,
    version_of,
    without_torch_function,
)
from .._facts import Route
from .._util.internal_errors import InternalErrors
from .._util.patching import replaced
from .._util.snapshots import can_snapshot
from .._util.tensors import layout_of, memory_of, parameters_of
from .._util.weak import WeakTable
from .events import WHOLE, OptimizerStep, Overflow, Write
from .listener import TrainingListener
from .log import WriteLog
from .mode import RecordingMode
from .stacks import CallStacks, ThreadState, this_thread
from .writes import NOTHING, VALUES, Writes


class Optimizers:
    """The hooks around each optimizer step."""

    def __init__(
        self,
        mode: RecordingMode,
        stacks: CallStacks,
        log: WriteLog,
        writes: Writes,
        internal_errors: InternalErrors,
        listener: TrainingListener,
    ) -> None:
        self._mode = mode
        self._stacks = stacks
        self._log = log
        self._writes = writes
        self._internal_errors = internal_errors
        self._listener = listener
        self._counts: WeakTable[int] = WeakTable()

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with (
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
            replaced((Optimizer, "zero_grad"), self._announced(Optimizer.zero_grad)),
            replaced((Module, "zero_grad"), self._announced(Module.zero_grad)),
        ):
            try:
                yield
            finally:
                this_thread.state.step = None

    def _announced(self, zero_grad: Callable[..., None]) -> Callable[..., None]:
        """`zero_grad` for the listener. Dropping gradients writes nothing, so that spares its many calls the mode."""
        mode = self._mode

        @functools.wraps(zero_grad)
        def announced(owner: Optimizer | Module, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            if is_dynamo_compiling() or self._internal_errors.first:
                return zero_grad(owner, *args, **kwargs)
            leaves_zeros = (args[0] if args else kwargs.get("set_to_none", True)) is not True
            with self._internal_errors.contained():
                self.recover(this_thread.state)
                with without_torch_function():
                    self._listener.clearing(owner, self._stacks.at(sys._getframe(1)), leaves_zeros)
            with contextlib.nullcontext() if leaves_zeros else mode.paused():
                return zero_grad(owner, *args, **kwargs)

        return announced

    def recover(self, state: ThreadState) -> None:
        """Put the mode back after a step that raised, and so never reached its post hook.

        Such a step makes no node and clears no gradient, so either shows that it is over.
        """
        step = state.step
        if step is None or step.modes_below is None:
            return
        default_device = default_device_mode()
        # While that mode handles an op it is off the stack, and it would come back on top of ours.
        if default_device is None or default_device in active_modes():
            state.step = step.outer
            self._mode.put_back(step.modes_below)

    def _before(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        """Start a step. Where it is safe, the mode stays off until `_after`."""
        if is_dynamo_compiling() or self._internal_errors.first:
            return
        with self._internal_errors.contained(), without_torch_function():
            state = this_thread.state
            closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
            step = OptimizerStep(
                optimizer=weakref.ref(optimizer),
                optimizer_type=type(optimizer).__name__,
                number=self._counts.get(optimizer, 0) + 1,
                moment=self._stacks.visit(sys._getframe(1)),
                closure=getattr(closure, "__code__", None),
                has_closure=closure is not None,
                overflow=_overflow_of(optimizer),
                outer=state.step,
            )
            state.step = step
            self._listener.step_starts(step, optimizer)
            if closure is None and _runs_only_torch_code(optimizer):
                step.modes_below = self._mode.remove()
            if step.modes_below is not None:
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
        """End a step, and log what the mode did not see of it."""
        if is_dynamo_compiling():
            return
        state = this_thread.state
        step = state.step
        if step is None or step.optimizer() is not optimizer:
            return
        with self._internal_errors.contained(), without_torch_function():
            if step.modes_below is not None:
                self._mode.put_back(step.modes_below)
                self._log_parameters(optimizer, step)
            self._counts[optimizer] = step.number
            is_call_of_super = step.outer is not None and step.outer.optimizer() is optimizer
            if not is_call_of_super:
                self._listener.step_ended(step, optimizer)
        state.step = step.outer
        # The log keeps the step, which must not keep all this.
        step.outer, step.modes_below, step.versions, step.prepared = None, None, {}, {}

    def _log_parameters(self, optimizer: Optimizer, step: OptimizerStep) -> None:
        """Log the updates of a step that ran with the mode off."""
        for group in optimizer.param_groups:
            is_fused = _moves_by_fused_kernel(group)
            for parameter in group["params"]:
                if id(parameter) in step.versions:
                    is_fused_update = is_fused and parameter.grad is not None
                    self._log_parameter(parameter, step, "fused" if is_fused_update else None)

    def _log_parameter(self, parameter: Tensor, step: OptimizerStep, unversioned: Route | None) -> None:
        """Log one update, if it took place. `unversioned` says that it did, whatever the version says."""
        if prepared := step.prepared.get(id(parameter)):
            self._writes.commit(parameter, *prepared, unversioned)
            return
        before, after = step.versions[id(parameter)], version_of(parameter)
        if after == before and unversioned is None:
            return
        # By position, since this runs for each parameter at each step.
        moment, owner = step.moment, identity_of(parameter)
        write = Write(moment.tick, moment, "step", before, after, owner, parameter.dtype, None, WHOLE, step)
        history = self._log.of(memory_of(parameter))
        if after != before:
            history.add(write)
        else:
            write.route = unversioned
            write.layout = layout_of(parameter)  # cuDNN keeps all the weights of an RNN in one storage
            self._log.add_escape(history, write)


def _overflow_of(optimizer: Optimizer) -> Overflow | None:
    """What GradScaler has told the step that is starting, if it has left the decision to the kernel."""
    flag = vars(optimizer).get(OVERFLOW_FLAG)
    if not isinstance(flag, Tensor) or not can_snapshot(flag):
        return None
    with unobserved():
        return Overflow(flag.to("cpu", non_blocking=True, copy=True), flag.device)


def _moves_by_fused_kernel(group: dict[str, Any]) -> bool:
    """Whether a group's parameters change in a kernel that may leave their versions alone."""
    if not group.get("fused"):
        return False
    return isinstance(group["lr"], Tensor) or bool(group["lr"] != 0)  # reading a tensor would wait for the GPU


def _runs_only_torch_code(optimizer: Optimizer) -> bool:
    """Whether a step writes only to its parameters and its own state, so that its many small ops need no watching."""
    if not type(optimizer).__module__.startswith("torch.optim."):
        return False
    return not has_step_hooks(optimizer) and not optimizer.defaults.get("differentiable")
