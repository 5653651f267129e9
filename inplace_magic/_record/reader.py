"""All that `_diagnose` may know of a recording: a `Reader`, the records that it hands out, and a way to read saves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from torch import Tensor

from .._compat.torch_private import identity_of
from .._util.snapshots import Elements
from .._util.tensors import Layout, Memory, memory_of
from .cuts.cut_values import CutOrigins, CutPlace, Passage, merged
from .cuts.upstream import Leaf, Outline, moment_of
from .events import BackwardCall, CallStack, History, Moment, Operand, OptimizerStep, Write, next_tick
from .mode import FailedOp
from .non_finite import NonFiniteOrigin
from .recomputation import CheckpointRuns, CheckpointSave, runs_behind
from .recorder import Recorder
from .save_hooks import Kept, Opaque, Packed, is_our_hook, is_wrapped_hook, probing
from .stacks import running_frames, stack_of_error

__all__ = [
    "BackwardCall",
    "CallStack",
    "CheckpointRuns",
    "CheckpointSave",
    "CutOrigins",
    "CutPlace",
    "FailedOp",
    "History",
    "Kept",
    "Leaf",
    "Moment",
    "NonFiniteOrigin",
    "Opaque",
    "Operand",
    "OptimizerStep",
    "Outline",
    "Packed",
    "Passage",
    "Reader",
    "Write",
    "is_our_hook",
    "is_wrapped_hook",
    "merged",
    "moment_of",
    "probing",
    "running_frames",
    "runs_behind",
]


class Reader:
    """One check's view of the recorder, which it may share with other checks."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._log = recorder.log
        self._numpy_aliases = recorder.numpy_aliases
        self._writes_before = recorder.writes.count
        self._steps_before = recorder.training.steps
        self.internal_errors = recorder.internal_errors
        self.started = next_tick()

    def now(self) -> int:
        """A tick that is later than all so far."""
        return next_tick()

    @property
    def write_count(self) -> int:
        """How many writes this check has seen, besides those of optimizers."""
        return self._recorder.writes.count - self._writes_before

    @property
    def step_count(self) -> int:
        """How many optimizer steps this check has seen."""
        return self._recorder.training.steps - self._steps_before

    @property
    def checks_nan(self) -> bool:
        return self._recorder.anomaly.is_asked_for_nan

    def non_finite_at(self, moment: Moment | None) -> NonFiniteOrigin | None:
        """Under `--nan`, the origin of the NaN or the infinity in an op's result; None if that result was finite."""
        return self._recorder.non_finite.origin_at(moment)

    def nan_in(self, tensor: Tensor) -> NonFiniteOrigin | None:
        """Under `--nan`, the origin of a tensor's NaN."""
        return self._recorder.non_finite.nan_in(tensor)

    @property
    def is_loss_scaled(self) -> bool:
        """Under `--nan`, whether a GradScaler has scaled a finite loss up, and so can still lower its scale."""
        return self._recorder.non_finite.is_loss_scaled

    def let_nan_pass(self) -> None:
        """Keep `--nan` from stopping the backward that is running."""
        self._recorder.anomaly.pause_nan_check(True)

    def may_keep_graphs(self) -> bool:
        """Whether the nodes from many visits to some place may be alive."""
        return self._recorder.living_nodes.are_piling_up()

    def activity(self) -> list[OptimizerStep | BackwardCall]:
        """The recent steps and backward calls, oldest first."""
        return list(self._recorder.activity)

    def history_of(self, tensor: Tensor) -> History | None:
        return self._log.find(memory_of(tensor))

    def histories(self) -> list[History]:
        return self._log.histories()

    def operand(self, tensor: Tensor) -> Operand:
        """A record of a tensor as it is now."""
        return self._log.operand(tensor)

    def may_have_escapes(self) -> bool:
        """Whether anything in this check may have written without torch noticing."""
        return max(self._log.last_risky_escape, self._numpy_aliases.last_watch) > self.started

    def safe_after(self) -> int:
        """The tick after which no save can be silently stale, unless its op read NumPy's memory."""
        return max(self._log.last_escape, self._numpy_aliases.last_export)

    def escapes_after(self, tick: int, elements: Elements, now: Moment) -> list[Write]:
        """The writes to a tensor's memory since `tick` that torch may not have noticed, NumPy's included."""
        return self._escapes_after(tick, elements.memory, elements.layout, elements.identity, now)

    def followed(self, operand: Operand, tick: int) -> Operand:
        """An op's argument, in the memory to which any `tensor.data = new` since `tick` has moved it."""
        moves = [write.moved_to for write in self._log.rebindings_after(tick, operand.identity) if write.moved_to]
        return replace(operand, history=moves[-1].history, layout=moves[-1].layout) if moves else operand

    def written_elements(self, operand: Operand, tick: int, now: Moment) -> Elements | None:
        """The values of an op's argument, if they have been written to since `tick` without torch noticing."""
        memory = operand.history.memory()
        if memory is None:
            return None
        for write in self._escapes_after(tick, memory, operand.layout, operand.identity, now):
            if write.snapshot or write.route in ("fused", "numpy"):  # these show that it holds plain numbers
                return Elements(memory, operand.layout, write.dtype, operand.identity, is_readable=True)
        return None

    def _escapes_after(
        self, tick: int, memory: Memory, layout: Layout | None, identity: int, now: Moment
    ) -> list[Write]:
        if layout and memory in self._numpy_aliases:
            self._numpy_aliases.refresh(memory, layout.span, now)
        return [write for write in self._log.escapes_after(tick, memory, identity) if write.may_have_changed(layout)]

    def last_write(self, memory: Memory, identity: int, after: int) -> Write | None:
        """The latest logged write since the tick `after` to a tensor, or to what shares its memory."""
        history = self._log.find(memory)
        if history and history.recent and history.recent[-1].tick > after:
            return history.recent[-1]
        return next(reversed(self._log.escapes_after(after, memory, identity)), None)

    @property
    def has_tensor_hooks(self) -> bool:
        """Whether the program has put a hook on a tensor in this check."""
        return self._recorder.gradients.last_hook > self.started

    def origins_in(self, values: Iterable[object]) -> CutOrigins:
        """The cuts that these values have come through."""
        return self._recorder.cut_values.origins_in(values)

    def origins_entering(self) -> dict[CallStack, CutOrigins]:
        """The same for the inputs of the nodes that were made at each place."""
        return self._recorder.cut_values.entering

    def cut_places(self) -> list[CutPlace]:
        return list(self._recorder.cuts.places.values())

    def used_parameters(self) -> Mapping[int, Leaf]:
        """The parameters that ops have taken, by identity."""
        return self._recorder.cuts.parameters.used

    def latest_uses(self, parameter: Tensor) -> list[Moment]:
        """The latest op at each place that took a parameter, and made a node."""
        return self._recorder.cuts.parameters.latest_uses(parameter)

    def checkpoints_using(self, parameter: Tensor) -> list[Moment]:
        """The latest calls of re-entrant checkpoints that ran a parameter, oldest first."""
        return list(self._recorder.cuts.parameters.checkpoints.get(identity_of(parameter), ()))

    def frozen_at(self, parameter: Tensor) -> CallStack | None:
        return self._recorder.cuts.frozen_at(parameter)

    def was_frozen_between(self, parameter: Tensor, start: int, end: int) -> bool:
        """Whether this check saw a parameter frozen at some time between two ticks."""
        ticks = self._recorder.cuts.parameters.frozen_ticks.get(identity_of(parameter))
        return ticks is not None and ticks.start < end and start < ticks.stop

    def swapped_layer(self) -> Moment | None:
        """The latest op of a non-reentrant checkpoint that backward repeated with another layer."""
        moment = self._recorder.recomputations.swapped_layer
        return moment if moment and moment.tick > self.started else None

    def was_unfrozen(self, leaf: Leaf) -> bool:
        return self._recorder.cuts.parameters.unfrozen.get(leaf.identity) == leaf

    def zero_products(self) -> set[CallStack]:
        """The places that have multiplied a result by the number zero."""
        return self._recorder.cuts.zero_products

    def exports(self) -> dict[CallStack, CutOrigins]:
        """The same for what last became a Python number or an array at each place."""
        return dict(self._recorder.cuts.exports)

    def stack_of(self, error: BaseException) -> CallStack:
        """The place where an error was raised."""
        return stack_of_error(error)

    def failed_op(self, error: BaseException) -> FailedOp | None:
        """The torch function that raised an error. It is known until our frames leave the traceback."""
        return self._recorder.mode.failed_op(error)
