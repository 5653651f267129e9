"""Compares a check with the failed one before it: does each layer still learn from the same losses?

Line numbers move with an edit, so a loss is known by its name and its code. What cannot be matched proves nothing.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..._facts import Note
from ..._record.reader import Leaf
from ..sites import Sources
from .histories import Loss, ParameterHistory
from .layers import describe_layers
from .losses import name_of_loss
from .record import TrainingRecord


class _Signature(NamedTuple):
    """What a loss is known by in another check."""

    name: str
    code: str | None  # of the line that computed it


@dataclass(frozen=True)
class _Expected:
    """What one parameter was learning from when its check failed."""

    leaf: Leaf
    updates: int
    used: frozenset[_Signature]  # by those updates
    waiting: frozenset[_Signature]  # in its gradient, or about to be added to it by the failing backward


@dataclass(frozen=True)
class FailedRun:
    """The record of a check that had findings, as plain data."""

    losses: frozenset[_Signature]
    parameters: dict[int, _Expected]  # by identity

    @classmethod
    def of(cls, record: TrainingRecord, sources: Sources) -> FailedRun:
        signatures = _signatures(record, sources)
        failing = [loss for loss in record.losses.values() if loss.has_failed]
        reached = {loss: set(loss.graph.leaves.values()) for loss in failing}
        parameters = {}
        for history in record.parameters.all():
            waiting = [*history.gradients, *(loss for loss in failing if history in reached[loss])]
            if history.losses or waiting:
                parameters[history.leaf.identity] = _Expected(
                    leaf=history.leaf._replace(memory=history.memory),
                    updates=history.updates,
                    used=frozenset(signatures[loss] for loss in history.losses),
                    waiting=frozenset(signatures[loss] for loss in waiting),
                )
        return cls(frozenset(signatures.values()), parameters)

    def expected_of(self, history: ParameterHistory) -> _Expected | None:
        expected = self.parameters.get(history.leaf.identity)
        memory = expected.leaf.memory() if expected else None
        return expected if memory is not None and memory is history.leaf.memory() else None


class _Change(NamedTuple):
    cause: Literal["gained", "lost"]
    loss: Loss


class Comparison:
    """One check's record beside that of the failed run."""

    def __init__(self, failed: FailedRun, record: TrainingRecord, sources: Sources) -> None:
        self._record = record
        self._sources = sources
        self._former = _matched(_signatures(record, sources), failed.losses)
        histories = record.parameters.all()
        self._stepped = [each for each in histories if each.updates or (each.optimizer and each.optimizer.steps)]
        self._expected = {each: expected for each in self._stepped if (expected := failed.expected_of(each))}
        self._optimizers_using: defaultdict[Loss, set[object]] = defaultdict(set)
        for history in self._stepped:
            for loss in history.losses:
                self._optimizers_using[loss].add(history.optimizer)

    @property
    def is_of_same_parameters(self) -> bool:
        return bool(self._expected)

    def notes(self) -> list[Note]:
        """One for each loss that some layers have gained, and for each that some have lost."""
        changed: defaultdict[_Change, list[ParameterHistory]] = defaultdict(list)
        for history, expected in self._expected.items():
            for change in (*self._gained(history, expected), *self._lost(history, expected)):
                changed[change].append(history)
        return [self._note(change, histories) for change, histories in changed.items()]

    def is_same(self) -> bool:
        """Whether all that learns now is known to learn from what it did, or was about to."""
        learning = [history for history in self._stepped if history.updates]
        return bool(learning) and all(map(self._has_same_losses, learning))

    def _has_same_losses(self, history: ParameterHistory) -> bool:
        expected = self._expected.get(history)
        if expected is None or not history.losses or history.has_only_zeros:
            return False
        now = {self._former.get(loss) for loss in history.losses}
        if not expected.used <= now <= expected.used | expected.waiting:
            return False
        # A loss that was only waiting has leaked if it is another optimizer's.
        later = [loss for loss in history.losses if self._former[loss] not in expected.used]
        return not (expected.updates and any(self._is_anothers(loss, history) for loss in later))

    def _gained(self, history: ParameterHistory, expected: _Expected) -> list[_Change]:
        """Only as many updates are compared as the failed run got to."""
        before = expected.used if expected.updates else expected.waiting
        early = [loss for loss, update in history.losses.items() if update <= max(expected.updates, 1)]
        new = [loss for loss in early if loss in self._former and self._former[loss] not in before]
        return [_Change("gained", loss) for loss in new if self._is_anothers(loss, history)]

    def _lost(self, history: ParameterHistory, expected: _Expected) -> list[_Change]:
        """A waiting gradient might have been cleared, so it counts only if nothing is left to learn from."""
        if not history.requires_grad or history.was_changed or (history.updates and not history.losses):
            return []
        before = expected.used if history.updates else expected.used | expected.waiting
        now = {self._former.get(loss) for loss in history.losses}
        if None in now:  # a loss under a new name may hold the old one
            return []
        return [_Change("lost", loss) for loss, former in self._former.items() if former in before - now]

    def _is_anothers(self, loss: Loss, history: ParameterHistory) -> bool:
        return bool(self._optimizers_using[loss] - {history.optimizer})

    def _note(self, change: _Change, histories: list[ParameterHistory]) -> Note:
        optimizer, backward = histories[0].optimizer, self._sources.of(change.loss.stack)
        step = optimizer.first_step if optimizer else None
        return Note(
            kind="changed_training",
            site=backward,
            cause=change.cause,
            parameters=describe_layers(histories, self._record),
            optimizer=optimizer.label if optimizer else None,
            step=self._sources.of(step.moment.stack) if step else None,
            backward=backward,
            loss=name_of_loss(change.loss),
        )


def _signatures(record: TrainingRecord, sources: Sources) -> dict[Loss, _Signature]:
    signatures = {}
    for loss in record.losses.values():
        made = sources.of(loss.made_at) if loss.made_at else None
        signatures[loss] = _Signature(name_of_loss(loss), made.code if made else None)
    return signatures


def _matched(present: dict[Loss, _Signature], former: frozenset[_Signature]) -> dict[Loss, _Signature]:
    """The former signature of each loss that has one. A name that no other loss has is enough, as a fix edits code."""
    matched = {}
    for loss, signature in present.items():
        namesakes_then = [each for each in former if each.name == signature.name]
        namesakes_now = {each for each in present.values() if each.name == signature.name}
        if signature in former:
            matched[loss] = signature
        elif len(namesakes_then) == len(namesakes_now) == 1:
            matched[loss] = namesakes_then[0]
    return matched
