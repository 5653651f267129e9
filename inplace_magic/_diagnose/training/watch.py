"""Feeds the record with one check's backward calls and steps, and asks it for the notes.

A false alarm is worse than a miss. So a note needs a cause that was observed, and any later gradient takes it back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..._compat.torch_private import identity_of, is_in_backward, without_torch_function
from ..._facts import Note, TrainingRow
from ..._record.reader import BackwardCall, CallStack, OptimizerStep, Reader, running_frames
from ..._util.tensors import PLAIN_TENSORS, parameters_of
from ..._util.weak import WeakTable
from ..backward.monitor import BackwardMonitor
from ..names.names import GLANCE, THOROUGH, Names
from ..sites.sites import Sources
from .discarded import discarded_notes
from .histories import Loss
from .idle_parameters import IdleParameters, Suspicion
from .kept_graphs import KeptGraphs
from .losses import describe_loss, source_of
from .nan_loss import NanLoss
from .nan_parameters import NanWatch
from .non_leaves import NonLeaves
from .not_optimized import LeftOut, find_left_out
from .record import TrainingRecord
from .rows import training_rows
from .zero_gradients import zero_gradient_notes

# A loop may make a new optimizer, or generate new code, in each pass.
_MOST_EXAMINATIONS = 64
_MOST_SEARCHES = 32  # of the user's variables, for names
_MOST_MODELS = 12
_MOST_LOSSES = 256
_MOST_CLEARINGS = 64


@dataclass
class _Examined:
    """What has been found out at one optimizer's steps."""

    progress: tuple[int, int] | None = None  # that of the record at the last look
    suspicions: list[Suspicion] = field(default_factory=list)


class TrainingWatch:
    """One check's record, and what is suspected of the parameters that do not learn."""

    def __init__(self, reader: Reader, sources: Sources) -> None:
        self.record = TrainingRecord(reader)
        self._reader = reader
        self._sources = sources
        self._nan = NanWatch(self.record.parameters)
        self.nan_loss = NanLoss(reader, sources)
        self._kept_graphs = KeptGraphs(self.record, reader, sources)
        self.non_leaves = NonLeaves(self.record, sources)
        self._losses: dict[object, Loss] = {}  # by where each is computed, and where its backward is called
        self._at_place: dict[CallStack, Loss] = {}  # that of the latest backward at each place
        self._models_built = 0
        self._latest: dict[Loss, None] = {}  # those whose gradients the next step is to use, oldest first
        self._has_stepped = False  # since the last of those
        self._cleared: set[int] = set()  # the ids of what has had its `zero_grad` since the last of those
        self._cleared_before_step: set[CallStack] = set()  # and where, if no step came first
        self._leading_to_learning: set[Loss] = set()  # those that have come just before a step that learns
        self._examined: WeakTable[_Examined | None] = WeakTable()
        self._suspects: list[_Examined] = []
        self._left_out: list[LeftOut] = []
        self._examinations = 0
        self._searches = 0

    def backward_starts(self, monitor: BackwardMonitor, names: Names | None) -> None:
        """`names` are given where the variables have just been searched anyway."""
        call = monitor.call
        loss = self._loss_of(monitor, names)
        if loss is None:
            return
        if not is_in_backward():
            self.record.backward_starts(loss, call.moment.tick)
        if not loss.has_inputs:
            self._note_latest(loss)

    def backward_ended(self, call: BackwardCall, has_failed: bool) -> None:
        if loss := self._at_place.get(call.moment.stack):
            loss.has_failed |= has_failed
        if not is_in_backward():
            self.record.backward_ended()

    def clearing(self, owner: Optimizer | Module | Tensor, stack: CallStack, leaves_zeros: bool) -> None:
        self.record.clearing(owner, stack, leaves_zeros)
        if len(self._cleared) < _MOST_CLEARINGS:
            self._cleared.add(id(owner))
        if not self._has_stepped:
            self._cleared_before_step.add(stack)

    def gradient_accessed(self, tensor: Tensor) -> None:
        self.record.gradient_accessed(tensor)

    def zeroing_last_read(self, stack: CallStack) -> None:
        self.record.zeroing_last_read(stack)

    def missing_gradient_read(self, tensor: Tensor, stack: CallStack) -> None:
        self.non_leaves.gradient_read(tensor, stack)

    def nodes_piling_up(self, stack: CallStack) -> None:
        self._kept_graphs.look_in_loop(stack)

    def rebinding(self, tensor: Tensor, new: Tensor) -> None:
        self.record.parameters.rebinding(tensor, new)

    def step_starts(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        self.record.step_starts(step, optimizer)

    def step_ended(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        self.record.step_ended(step, optimizer)
        self._has_stepped = True
        stepping = self.record.parameters.of_optimizer(optimizer)
        if stepping.steps == 1:
            self._nan.keep(parameters_of(optimizer), step.moment.stack)
            self._name_all_of(optimizer, step)
        if stepping.has_learned:
            self._leading_to_learning.update(self._latest)
        examined = self._examined.get(optimizer, None)
        if examined is None:
            examined = self._examined[optimizer] = _Examined()
        for suspicion in examined.suspicions:
            suspicion.look_for_changes(self.record)
        if examined.progress != self.record.progress and self._examinations < _MOST_EXAMINATIONS:
            self._examine(examined, optimizer, step)

    def look_at_variables(self, scopes: Iterable[dict[str, object]]) -> None:
        """Look for graphs in the variables that the check ends with."""
        self._kept_graphs.look_at_end(scopes)

    def close(self) -> None:
        """Bring the record up to date. Reading the norms waits for the GPU, so this is for the end of a check."""
        with without_torch_function():
            self.record.close()

    def notes(self, error: BaseException | None) -> tuple[Note, ...]:
        """What nothing has disproved by the end, one note for each line. `error` is what ended the run."""
        with without_torch_function():
            notes = self._standing_suspicions()
            causes = {note.cause for note in notes}
            explained = {note.backward for note in notes}
            if not causes & {"other_parameters", "replaced"}:  # those say why no optimizer has the parameters
                notes += filter(None, (each.note(self.record) for each in self._left_out))
                discarded = discarded_notes(self.record, self._reader, self._sources)
                notes += [note for note in discarded if note.backward not in explained]
            notes += self.non_leaves.notes()
            notes += self._kept_graphs.notes(error)
            notes += zero_gradient_notes(self.record, self._sources)
            notes += filter(None, [self.nan_loss.note, self._nan.note(self._sources)])
        first_of_each: dict[object, Note] = {}
        for note in notes:
            first_of_each.setdefault(note.cause_and_line, note)
        return tuple(first_of_each.values())

    def rows(self) -> Callable[[], tuple[TrainingRow, ...]]:
        """A function that builds the report's rows. Most clean reports are never read, so that work waits."""
        reader = self._reader
        histories, used = self.record.parameters.all(), list(reader.used_parameters().values())
        return functools.partial(training_rows, histories, used, reader.cut_places(), self._sources)

    def _loss_of(self, monitor: BackwardMonitor, names: Names | None) -> Loss | None:
        if self._models_built < self.record.models_built <= _MOST_MODELS:  # the same lines now run other layers
            self._models_built = self.record.models_built
            self._losses.clear()
        stack = monitor.call.moment.stack
        key = stack, source_of(monitor.outputs)
        if key not in self._losses and len(self.record.losses) < _MOST_LOSSES:
            self._losses[key] = self._new_loss(monitor, names)
        if key in self._losses:
            self._at_place[stack] = self._losses[key]
        return self._at_place.get(stack)

    def _new_loss(self, monitor: BackwardMonitor, names: Names | None) -> Loss:
        parameters, leaves = self.record.parameters, list(monitor.graph.leaves.values())
        if names := names or self._glance():
            parameters.meet(names, leaves)
        if parameters.lacks_names(leaves) and (thorough := self._search()):
            parameters.meet(thorough, leaves)
            self.non_leaves.look_at_loss(monitor, thorough)
        loss = describe_loss(monitor, self._reader, parameters, names, frozenset(self._cleared))
        self.record.losses.append(loss)
        if not any(history.optimizer for history in loss.graph.leaves.values()):
            self._nan.keep(leaves, step=None)
        return loss

    def _name_all_of(self, optimizer: Optimizer, step: OptimizerStep) -> None:
        """Search for the names of an optimizer and its parameters, where a glance has not found them."""
        parameters, held = self.record.parameters, parameters_of(optimizer)
        stepping = parameters.of_optimizer(optimizer)
        if (stepping.name is None or parameters.lacks_names(held)) and (names := self._search()):
            parameters.meet(names, held)
            stepping.name = stepping.name or names.of_optimizer(step)

    def _glance(self) -> Names | None:
        self._searches += 1
        return Names.in_use(running_frames(), GLANCE) if self._searches <= _MOST_SEARCHES else None

    def _search(self) -> Names | None:
        self._searches += 1
        return Names.in_frames(running_frames()) if self._searches <= _MOST_SEARCHES else None

    def _note_latest(self, loss: Loss) -> None:
        if self._has_stepped:
            self._latest, self._has_stepped = {}, False
        self._latest.pop(loss, None)
        self._latest[loss] = None
        self._cleared.clear()
        self._cleared_before_step.clear()

    def _examine(self, examined: _Examined, optimizer: Optimizer, step: OptimizerStep) -> None:
        """Look for the reason why some parameters do not learn, while the user's variables are there to ask."""
        examined.progress = self.record.progress
        self._examinations += 1
        in_use = functools.cache(lambda: Names.in_use(running_frames(), THOROUGH))
        self._left_out += find_left_out(self.record, step, in_use, self._reader, self._sources)

        idle = [parameter for parameter in parameters_of(optimizer) if self._is_idle(parameter)]
        if self.record.has_learned and not idle:
            return
        parameters = IdleParameters(
            record=self.record,
            reader=self._reader,
            sources=self._sources,
            names=Names.in_frames(running_frames()),
            step=step,
            held=parameters_of(optimizer),
            idle=idle,
            has_learned=self.record.parameters.of_optimizer(optimizer).has_learned,
            latest=list(self._latest),
        )
        if suspicions := parameters.suspicions(self._cleared_before_step):
            if not examined.suspicions:
                self._suspects.append(examined)
            examined.suspicions += suspicions

    def _is_idle(self, parameter: Tensor) -> bool:
        """Whether a parameter could learn, and has not. Another kind of tensor gets updates in some way of its own."""
        history = self.record.parameters.find(identity_of(parameter))
        if history is None or history.has_learned:
            return False
        self.record.look_for_change(history)
        return type(parameter) in PLAIN_TENSORS and parameter.requires_grad and not history.changes

    def _standing_suspicions(self) -> list[Note]:
        notes = []
        for examined in self._suspects:
            for suspicion in examined.suspicions:
                suspicion.look_for_changes(self.record)
                if note := suspicion.standing_note(self.record, self._leading_to_learning):
                    notes.append(note)
        return notes
