"""Follows backward calls and optimizer steps through a whole check, for training that cannot be working.

A false alarm is worse than a miss. So a note needs a cause that was observed, and any later gradient takes it back.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from .._compat.torch_private import identity_of, unobserved, version_of, without_torch_function
from .._facts import Note
from .._record.reader import BackwardCall, CallStack, Leaf, OptimizerStep, Reader
from .._util.tensors import PLAIN_TENSORS, memory_of, parameters_of
from .._util.weak import WeakTable
from .cut_facts import origins_entering
from .idle_parameters import BackwardPlace, IdleParameters, Suspicion, own_parameters
from .live_graph import LiveGraph
from .nan_parameters import NanWatch
from .old_gradients import OldGradients
from .sites import Sources

_MOST_EXAMINATIONS = 64  # a loop may make a new optimizer in each pass
_MOST_CLEARINGS = 64


@dataclass(frozen=True)
class _Clearing:
    """A call of `zero_grad`."""

    owner: weakref.ref[Optimizer | Module]
    stack: CallStack
    leaves_zeros: bool
    follows_step: bool  # the last backward was then for another optimizer, or is used up


@dataclass
class _Watched:
    """What is known of one optimizer."""

    optimizer: weakref.ref[Optimizer]
    old_gradients: OldGradients
    versions: dict[int, int] = field(default_factory=dict)  # of its idle parameters, by identity, before its first step
    has_learned: bool = False
    owners: dict[int, weakref.ref[Module]] = field(default_factory=dict)  # of the parameters under suspicion
    places_examined: int = 0
    suspicions: list[Suspicion] = field(default_factory=list)
    # Where `zero_grad` has left zeros just before a step: whether anything refilled them, for each device.
    refilled: dict[object, Tensor] = field(default_factory=dict)


class TrainingWatch:
    """Which parameters have had a gradient at a step, and what is suspected of the others."""

    def __init__(self, reader: Reader, sources: Sources) -> None:
        self._reader = reader
        self._sources = sources
        self._nan = NanWatch(reader)
        self._trained: set[int] = set()  # identities: of parameters that had a gradient, or were updated without one
        self._places: dict[CallStack, BackwardPlace] = {}
        self._latest: dict[CallStack, BackwardPlace] = {}  # of the calls that the next step is to use, oldest first
        self._used: set[CallStack] = set()  # the places that have led up to a step of an optimizer that learns
        self._has_stepped = False  # since the last of those
        self._clearings: dict[int, _Clearing] = {}  # since the last of those, by the id of the owner
        self._optimizers: WeakTable[_Watched | None] = WeakTable()
        self._suspects: list[_Watched] = []
        self._examinations = 0

    def backward_starts(self, call: BackwardCall, graph: LiveGraph | None) -> None:
        """For a backward that gives all its leaves a gradient. `graph` is given on the first pass at each place."""
        stack = call.moment.stack
        if graph is not None:
            leaves = list(graph.leaves.values())
            origins = origins_entering(self._reader, graph)
            cleared = frozenset(self._clearings)
            self._places[stack] = BackwardPlace(stack, call.moment.tick, list(map(Leaf.of, leaves)), origins, cleared)
            self._nan.watch(leaves, step=None)
        if self._has_stepped:
            self._latest, self._has_stepped = {}, False
        if place := self._places.get(stack):
            self._latest.pop(stack, None)
            self._latest[stack] = place
        self._clearings.clear()

    def clearing(self, owner: Optimizer | Module, stack: CallStack, leaves_zeros: bool) -> None:
        if len(self._clearings) < _MOST_CLEARINGS:
            self._clearings.setdefault(id(owner), _Clearing(weakref.ref(owner), stack, leaves_zeros, self._has_stepped))

    def step_starts(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        watched = self._watch(optimizer)
        if step.number == 1 and self._places:
            reached = {leaf.identity for place in self._places.values() for leaf in place.leaves}
            watched.old_gradients.note(parameters_of(optimizer), reached, step.moment.tick)
        for parameter in self._still_idle(watched, optimizer, step):
            watched.versions.setdefault(identity_of(parameter), version_of(parameter))

    def step_ended(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        """A closure gives the gradients only during the step, so this is when they are judged."""
        self._has_stepped = True
        watched = self._watch(optimizer)
        idle = self._still_idle(watched, optimizer, step)
        if not watched.has_learned:
            watched.has_learned = not self._trained.isdisjoint(map(identity_of, parameters_of(optimizer)))
        is_undecided = step.number == 1 and bool(watched.old_gradients)  # they may have been set by hand
        if watched.has_learned or is_undecided:
            self._used.update(self._latest)
        is_new = watched.places_examined < len(self._places) and self._examinations < _MOST_EXAMINATIONS
        if is_new and not is_undecided and (idle or not self._trained):
            watched.places_examined = len(self._places)
            self._examine(watched, optimizer, idle, step)

    def notes(self) -> tuple[Note, ...]:
        """The suspicions that nothing has cleared by the end, one for each line."""
        with without_torch_function():
            notes = self._standing_notes()
        nan_note = self._nan.note(self._sources)
        return (*notes, nan_note) if nan_note else tuple(notes)

    def _standing_notes(self) -> list[Note]:
        notes: dict[object, Note] = {}
        for watched in self._suspects:
            if (optimizer := watched.optimizer()) is not None:
                self._last_look(watched, optimizer)
            if any(bool(flag) for flag in watched.refilled.values()):
                continue
            for suspicion in watched.suspicions:
                if note := suspicion.note_given(self._trained, self._used):
                    notes.setdefault(note.cause_and_line, note)
        return list(notes.values())

    def _watch(self, optimizer: Optimizer) -> _Watched:
        watched = self._optimizers.get(optimizer, None)
        if watched is None:
            watched = self._optimizers[optimizer] = _Watched(weakref.ref(optimizer), OldGradients(self._reader))
        return watched

    def _still_idle(self, watched: _Watched, optimizer: Optimizer, step: OptimizerStep) -> list[Tensor]:
        """The optimizer's parameters that could learn, and have had no gradient so far. The rest count as trained."""
        trained = self._trained
        untrained = [
            each for each in parameters_of(optimizer) if identity_of(each) not in trained and each.requires_grad
        ]
        if not untrained:
            return []
        zeroed = self._zeroed()
        idle: list[Tensor] = []
        learning: list[Tensor] = []
        for parameter in untrained:
            if type(parameter) not in PLAIN_TENSORS or not parameter.is_leaf:
                learning.append(parameter)  # it gets its updates in some way of its own
            elif parameter.grad is None:
                (learning if self._was_updated(watched, parameter) else idle).append(parameter)
            elif identity_of(parameter) in zeroed:
                _note_refill(watched, parameter.grad)
                idle.append(parameter)
            elif not watched.old_gradients.is_unchanged(parameter):
                learning.append(parameter)
            elif step.number > 1:
                idle.append(parameter)
        if learning:
            trained.update(map(identity_of, learning))
            self._nan.watch(learning, step.moment.stack)
        return idle

    def _zeroed(self) -> set[int]:
        """The parameters whose gradients `zero_grad` has filled with zeros since the last backward."""
        zeroing = [clearing for clearing in self._clearings.values() if clearing.leaves_zeros]
        return {identity_of(parameter) for clearing in zeroing for parameter in _cleared_by(clearing)}

    def _was_updated(self, watched: _Watched, parameter: Tensor) -> bool:
        """Whether something has changed it since training began, as a moving average or a target's copy does."""
        owner = watched.owners.get(identity_of(parameter))
        if owner and (module := owner()) is not None and identity_of(parameter) not in own_parameters(module):
            return True  # by putting a new parameter in its place
        version = watched.versions.get(identity_of(parameter))
        first = next(iter(self._places.values()), None)
        if version is None or first is None:
            return False
        return version != version_of(parameter) or self._reader.was_written(
            memory_of(parameter), identity_of(parameter), first.tick
        )

    def _last_look(self, watched: _Watched, optimizer: Optimizer) -> None:
        """Count in what has happened since the last step. A gradient that has arrived shows that a cut is over."""
        was_cleared = any(suspicion.note.cause == "cleared" for suspicion in watched.suspicions)
        for parameter in () if was_cleared else parameters_of(optimizer):
            if identity_of(parameter) not in watched.versions or watched.old_gradients.is_unchanged(parameter):
                continue
            if parameter.grad is not None or self._was_updated(watched, parameter):
                self._trained.add(identity_of(parameter))

    def _examine(self, watched: _Watched, optimizer: Optimizer, idle: list[Tensor], step: OptimizerStep) -> None:
        self._examinations += 1
        parameters = IdleParameters(
            reader=self._reader,
            sources=self._sources,
            step=step,
            held=parameters_of(optimizer),
            idle=idle,
            has_learned=watched.has_learned,
            trained=self._trained,
            places=list(self._places.values()),
            latest=list(self._latest.values()),
        )
        clearings = [(each.stack, _cleared_by(each)) for each in self._clearings.values() if not each.follows_step]
        if suspicions := parameters.suspicions(clearings):
            if not watched.suspicions:
                self._suspects.append(watched)
            watched.suspicions += suspicions
            watched.owners.update(parameters.owners())


def _cleared_by(clearing: _Clearing) -> list[Tensor]:
    owner = clearing.owner()
    if isinstance(owner, Module):
        return list(Module.parameters(owner))
    return [] if owner is None else parameters_of(owner)


def _note_refill(watched: _Watched, gradient: Tensor) -> None:
    """The answer stays on the gradient's device until the end, so that no step waits for it."""
    with unobserved():
        is_refilled = gradient.any()
        so_far = watched.refilled.get(gradient.device)
        watched.refilled[gradient.device] = is_refilled if so_far is None else is_refilled | so_far
