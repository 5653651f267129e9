"""Installs every part of the recording, and takes it all away again."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, ClassVar, Protocol

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._compat.torch_checkpoints import reentrant_arguments
from .._compat.torch_private import (
    FORMAT_STACK,
    RUN_BACKWARD,
    VARIABLE_CALL,
    applies_custom_function,
    custom_function_arguments,
    is_tracing,
    without_dispatch_modes,
    without_torch_function,
)
from .._util.collector import collector_paused
from .._util.deep_graphs import unlink_from_parents
from .._util.internal_errors import InternalErrors
from .._util.patching import replaced
from .._util.tensors import tensors_in
from . import replicas, threads, transparency
from .anomaly import AnomalyMode
from .cuts.cut_ops import Cuts
from .cuts.cut_values import CutValues
from .events import BackwardCall, CallStack, Moment, OptimizerStep, next_tick
from .gradient_access import GradientAccess
from .listener import Broadcast, TrainingListener
from .living_nodes import LivingNodes
from .log import WriteLog
from .mode import RecordingMode
from .non_finite import NonFiniteTrace
from .numpy_aliases import NumpyAliases
from .op_effects import OpEffects
from .optimizers import Optimizers
from .parameter_reads import call_being_recomputed, note_custom_call
from .recomputation import Recomputations
from .save_hooks import Kept, Packed, SaveHooks
from .stacks import CallStacks, ThreadState, program_thread, this_thread
from .writes import Writes

_RECENT_ACTIVITY = 200


class BackwardListener(Protocol):
    """Follows one backward call."""

    def unpacked(self, packed: Packed, tensor: Tensor, given: Tensor) -> None:
        """Called when the program's unpack hook has returned a tensor. Backward gets `given`, which may be a copy."""

    def saves_exposed(self) -> None:
        """Called when code that backward runs may write to saved memory without torch noticing."""

    def read_copy(self, kept: Kept, given: Tensor) -> None:
        """Called when backward reads a copy that `--keep-going` made."""

    def ended(self, error: BaseException | None, failed_at: Moment | None) -> Exception | None:
        """Called when backward is over. May return an error for it to raise."""


class Observer(Protocol):
    """One check's ear on the recorder."""

    @property
    def training(self) -> TrainingListener: ...

    def array_addresses(self) -> list[int]: ...
    def write_starts(self, stack: CallStack, op: str, tensor: Tensor, operands: Sequence[object]) -> None: ...
    def backward_starts(
        self, call: BackwardCall, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> BackwardListener: ...


class Recorder:
    """All the parts of a recording. Torch's hooks are global, so checks that overlap share one recorder."""

    _current: ClassVar[Recorder | None] = None
    _lock: ClassVar[threading.RLock] = threading.RLock()
    # These outlive every recorder, so that a write in one checked cell explains a failure in the next.
    log: ClassVar[WriteLog] = WriteLog()
    numpy_aliases: ClassVar[NumpyAliases] = NumpyAliases(log)
    cut_values: ClassVar[CutValues] = CutValues()

    def __init__(self, outermost: FrameType | None, runner: CodeType | None) -> None:
        self.internal_errors = InternalErrors()
        self.anomaly = AnomalyMode()
        self.stacks = CallStacks(outermost, runner)
        self.writes = Writes(self.log, self.numpy_aliases)
        self.cuts = Cuts(self.cut_values, self.stacks)
        self.activity: deque[OptimizerStep | BackwardCall] = deque(maxlen=_RECENT_ACTIVITY)
        self.training = Broadcast(self._training_listeners, self.activity)
        self.gradients = GradientAccess(self.training, self.stacks, self.internal_errors)
        self.living_nodes = LivingNodes(self.training)
        effects = OpEffects(
            stacks=self.stacks,
            log=self.log,
            numpy_aliases=self.numpy_aliases,
            writes=self.writes,
            cuts=self.cuts,
            gradients=self.gradients,
            living_nodes=self.living_nodes,
            internal_errors=self.internal_errors,
            on_write=self._write_starts,
        )
        self.non_finite = NonFiniteTrace(self.stacks, self.internal_errors)
        self.mode = RecordingMode(effects, self.numpy_aliases, self.gradients, self.non_finite, self.internal_errors)
        self.recomputations = Recomputations(self.stacks, self.internal_errors)
        self.save_hooks = SaveHooks(
            self.log, self.recomputations, self.internal_errors, self._unpacked, self._read_copy
        )
        self._optimizers = Optimizers(
            self.mode, self.stacks, self.log, self.writes, self.internal_errors, self.training
        )
        self._observers: dict[int, Observer] = {}  # by the number of a check
        self._recomputed: list[Moment] = []  # the reentrant checkpoints that the running backward has been through
        self._installed = contextlib.ExitStack()
        self._stock_format_stack = getattr(*FORMAT_STACK)
        self._stock_run_backward = getattr(*RUN_BACKWARD)

    @classmethod
    def shared(cls, outermost: FrameType | None, runner: CodeType | None) -> Recorder:
        """The recorder that is running, or else a new one. See `CallStacks` for the arguments."""
        with cls._lock:
            if cls._current is None:
                cls._current = cls(outermost, runner)
            return cls._current

    @contextlib.contextmanager
    def reporting_to(self, observer: Observer) -> Iterator[None]:
        """Record for one check. The first to start installs the hooks, and the last to end removes them."""
        number, state = next_tick(), this_thread.state
        try:
            state.checks += (number,)
            with self._lock:
                self._observers[number] = observer
                if len(self._observers) == 1:
                    self._install()
            with self.mode.on_this_thread():
                yield
        finally:
            state.checks = tuple(other for other in state.checks if other != number)
            with self._lock:
                self._observers.pop(number, None)
                if not self._observers:
                    self._uninstall()

    def _install(self) -> None:
        transparency.hide_from_compiler()
        _leave_forked_children_alone()
        self.numpy_aliases.find_arrays = self._array_addresses
        for part in (
            replaced(FORMAT_STACK, self._format_stack),
            replaced(RUN_BACKWARD, self._run_backward),
            self.anomaly.held_on(),
            self._optimizers.hooked(),
            self.save_hooks.wrapped(),
            threads.into_threads(self.mode, self.stacks),
            threads.into_native_calls(self.mode),
            replicas.noted(),
            replaced(VARIABLE_CALL, self._making_variables()),
            transparency.fast_paths_kept(self.mode),
            transparency.warnings_readdressed(),
        ):
            self._installed.enter_context(part)

    def _uninstall(self) -> None:
        Recorder._current = None
        self.mode.closed = True
        self.mode.remove()
        self.stacks.close()
        this_thread.state.grad_off_at = None  # unchecked code may turn them on and off again
        this_thread.state.custom_forward = None
        self.numpy_aliases.stop_following()
        self._installed.close()

    def _format_stack(self) -> Any:
        """The moment for a new node. Anomaly mode calls this, and keeps the result in the node."""
        state = this_thread.state
        moment = state.moment
        if moment is None:
            if is_tracing() or self.internal_errors.first:  # AOTAutograd reads the result as a list of strings
                return self._stock_format_stack()
            try:
                if state.op_tick:
                    moment = self.stacks.op_moment(state)
                else:
                    moment = self._moment_outside_op(sys._getframe().f_back)
            except Exception as error:
                self.internal_errors.note(error)
                return []
        self.writes.last_node = moment.tick
        return moment

    def _moment_outside_op(self, frame: FrameType | None) -> Moment:
        """The moment for a node that no torch function is making, such as a custom Function's."""
        if frame is None:  # on the engine's device threads
            return self.stacks.glance(sys._getframe())
        state = this_thread.state
        self._optimizers.recover(state)
        if not applies_custom_function(frame):
            return self.stacks.glance(frame)
        if state.custom_call and state.custom_call.stack is self.stacks.at(frame):
            return state.custom_call  # the call has made an AccumulateGrad too
        moment = state.custom_call = self.stacks.visit(frame)
        with without_torch_function():
            arguments = custom_function_arguments(frame)
            note_custom_call(moment, arguments, state)
            self.numpy_aliases.watch_arguments(arguments, moment)
            self.cut_values.note_entering(self.cut_values.origins_in(arguments), moment.stack)
            if moment.visit == 1 or moment.stack.may_vary_parameters:
                self.cuts.parameters.note_place(arguments, moment.stack)
            self.cuts.function_starts(reentrant_arguments(frame), moment, state)
        return moment

    def _run_backward(self, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for torch's way into the engine, and tells the observers of each backward."""
        __tracebackhide__ = True
        if self.mode.closed or is_tracing():
            return self._stock_run_backward(outputs, *args, **kwargs)
        listeners = self._backward_starts(outputs, *args)
        state = this_thread.state
        outer_op = state.op_tick, state.moment
        state.op_tick, state.moment = 0, None
        owner = program_thread()
        owner.listeners.append(listeners)
        try:
            # Torch took the mode off to let us handle `backward()`; hooks and recomputation need it back.
            with self.anomaly.as_wanted(), self.mode.on_this_thread(), self.stacks.calling_engine(sys._getframe(1)):
                result = self._stock_run_backward(outputs, *args, **kwargs)
        except BaseException as error:
            self._backward_ended(owner, listeners, error)
            raise
        else:
            if strict_errors := self._backward_ended(owner, listeners, None):
                raise strict_errors.pop()  # a variable that held it would make a cycle with this frame
            self._note_gradients(outputs, result, *args)
            return result
        finally:
            state.op_tick, state.moment = outer_op
            if self.non_finite.requests and not owner.listeners:
                self.anomaly.pause_nan_check(False)
            if self._recomputed and not owner.listeners:
                self._release_parameters(*args)

    def _release_parameters(self, *args: Any) -> None:
        """A checkpoint whose graph a backward has freed will not read its parameters again."""
        _, retains_graph, *_ = args
        recomputed, self._recomputed = self._recomputed, []
        if not retains_graph:
            for call in recomputed:
                call.parameters = None

    def _note_gradients(self, outputs: Any, gradients: Any, *args: Any) -> None:
        """What `autograd.grad` returns is cut off from the graph, unless it was asked to make one."""
        _, _, creates_graph, *_ = args
        if not gradients or self.internal_errors.first:
            return
        with self.internal_errors.contained(), without_torch_function():
            if not creates_graph:
                self.cuts.differentiated(outputs, gradients, self.stacks.at(sys._getframe(2)))
            elif not self.anomaly.wanted:
                for gradient in tensors_in(gradients):
                    unlink_from_parents(gradient.grad_fn)

    def _making_variables(self) -> Callable[..., Any]:
        """Stands in for the call of `Variable`, which old advice puts round a loss to silence torch's error."""

        def make(kind: type, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            variable = type.__call__(kind, *args, **kwargs)
            if args and not is_dynamo_compiling():
                with self.internal_errors.contained(), without_torch_function():
                    self.cuts.detached("Variable", args[0], variable, self.stacks.at(sys._getframe(1)))
            return variable

        return make

    def _backward_starts(self, outputs: Any, *args: Any) -> list[BackwardListener]:
        """Each observer's listener for a backward, given the engine's arguments."""
        listeners: list[BackwardListener] = []
        Moment.formatted.clear()
        if self.internal_errors.first:
            return listeners
        with self.internal_errors.contained(), without_torch_function(), without_dispatch_modes(), collector_paused():
            _, retains_graph, _, inputs, *_ = args
            moment = self.stacks.visit(sys._getframe(2))
            call = BackwardCall(moment, bool(retains_graph), call_being_recomputed(), has_inputs=bool(inputs))
            if call.recomputes:
                self._recomputed.append(call.recomputes)
            self.numpy_aliases.follow(call.moment)
            self.numpy_aliases.followed.clear()
            self.activity.append(call)
            for observer in self._own_observers():
                listeners.append(observer.backward_starts(call, outputs, inputs))
        return listeners

    def _backward_ended(
        self, owner: ThreadState, listeners: list[BackwardListener], error: BaseException | None
    ) -> list[Exception]:
        """Tell the listeners how a backward went. Returns the errors that they want it to raise."""
        owner.listeners[:] = [running for running in owner.listeners if running is not listeners]
        failed_at = Moment.formatted.pop() if Moment.formatted else None
        strict_errors = []
        for listener in listeners:
            with self.internal_errors.contained(), without_torch_function(), collector_paused():
                if strict_error := listener.ended(error, failed_at):
                    strict_errors.append(strict_error)
        return strict_errors

    def _own_observers(self) -> list[Observer]:
        """Those of the checks that this thread is working for. What other threads do is not their business."""
        return [observer for number in program_thread().checks if (observer := self._observers.get(number))]

    def _array_addresses(self) -> list[int]:
        return [address for observer in self._own_observers() for address in observer.array_addresses()]

    def _training_listeners(self) -> list[TrainingListener]:
        return [observer.training for observer in self._own_observers()]

    def _innermost_listeners(self) -> list[BackwardListener]:
        running = program_thread().listeners
        return running[-1] if running else []

    def _unpacked(self, packed: Packed, tensor: Tensor, given: Tensor) -> None:
        with self.internal_errors.contained(), without_torch_function():
            for listener in self._innermost_listeners():
                listener.unpacked(packed, tensor, given)

    def _read_copy(self, kept: Kept, given: Tensor) -> None:
        with self.internal_errors.contained(), without_torch_function():
            for listener in self._innermost_listeners():
                listener.read_copy(kept, given)

    def _write_starts(self, moment: Moment, op: str, tensor: Tensor, operands: Sequence[object]) -> None:
        step = this_thread.state.step
        if self.writes.needs_no_fix(tensor) or (step is not None and step.made(moment.stack)):
            return
        for observer in list(self._observers.values()):
            observer.write_starts(moment.stack, op, tensor, operands)


@functools.cache
def _leave_forked_children_alone() -> None:
    """Stop recording in a forked child, such as a DataLoader worker, which has nobody to report to."""

    def stop_recording() -> None:
        if Recorder._current is not None:
            Recorder._current.mode.closed = True

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=stop_recording)
