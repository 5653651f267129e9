"""Compares a check with the failed one before it: does each layer still learn from the same losses?

Line numbers move with an edit, so a loss is known by its name and its code. What cannot be matched proves nothing.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..._facts import Note
from ..._record.reader import Leaf
from ..sites.sites import Sources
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
    is_due: bool  # it had learned, or an optimizer was about to get the failing loss's gradient for it
    was_cleared_first: bool


@dataclass(frozen=True)
class FailedRun:
    """The record of a check that had findings, as plain data."""

    losses: frozenset[_Signature]
    parameters: dict[int, _Expected]  # by identity

    @classmethod
    def of(cls, record: TrainingRecord, sources: Sources) -> FailedRun:
        signatures = _signatures(record, sources)
        failing = [loss for loss in record.losses if loss.has_failed]
        reached = {loss: set(loss.graph.leaves.values()) for loss in failing}
        parameters = {}
        for history in record.parameters.all():
            waiting = [*history.gradients, *(loss for loss in failing if history in reached[loss])]
            is_in_failing_graph = any(loss.has_failed for loss in waiting)
            if history.losses or waiting:
                parameters[history.leaf.identity] = _Expected(
                    leaf=history.leaf._replace(memory=history.memory),
                    updates=history.updates,
                    used=frozenset(signatures[loss] for loss in history.losses),
                    waiting=frozenset(signatures[loss] for loss in waiting),
                    is_due=history.updates > 0 or (history.optimizer is not None and is_in_failing_graph),
                    was_cleared_first=history.was_cleared_first,
                )
        return cls(frozenset(signatures.values()), parameters)

    def expected_of(self, history: ParameterHistory) -> _Expected | None:
        expected = self.parameters.get(history.leaf.identity)
        memory = expected.leaf.memory() if expected else None
        return expected if memory is not None and memory is history.leaf.memory() else None


class _Change(NamedTuple):
    cause: Literal["gained", "lost"]
    former: _Signature


class TrainingComparison:
    """One check's record beside that of the failed run."""

    def __init__(self, failed: FailedRun, record: TrainingRecord, sources: Sources) -> None:
        self._record = record
        self._sources = sources
        self._former = _matched(_signatures(record, sources), failed.losses)
        self._histories = record.parameters.all()
        self._expected = {each: expected for each in self._histories if (expected := failed.expected_of(each))}
        self._optimizers_using: defaultdict[Loss, set[object]] = defaultdict(set)
        for history in self._histories:
            for loss, use in history.losses.items():
                self._optimizers_using[loss].add(use.optimizer)

    @property
    def is_of_same_parameters(self) -> bool:
        """Whether this check has stepped any of those that the failed one was training."""
        return any(each.updates or (each.optimizer and each.optimizer.steps) for each in self._expected)

    def notes(self) -> list[Note]:
        """One for each loss that some layers have gained, and for each that some have lost."""
        changed: defaultdict[_Change, list[ParameterHistory]] = defaultdict(list)
        for history, expected in self._expected.items():
            for change in (*self._gained(history, expected), *self._lost(history, expected)):
                changed[change].append(history)
        return [self._note(change, histories) for change, histories in changed.items()]

    def is_same(self) -> bool:
        """Whether all that was learning still does, and all that learns is known to learn from what it did."""
        due = [history for history, expected in self._expected.items() if expected.is_due]
        learning = [history for history in self._histories if history.updates]
        return all(map(self._has_same_losses, [*due, *learning]))

    def _has_same_losses(self, history: ParameterHistory) -> bool:
        expected = self._expected.get(history)
        is_weight_at_rest = history.has_only_zeros and len(history.leaf.shape or ()) > 1  # a bias can cancel out
        if expected is None or not history.losses or is_weight_at_rest:
            return False
        now = {self._former.get(loss) for loss in history.losses}
        counted = {(self._former.get(loss), use.update) for loss, use in history.losses.items()}
        if not expected.used <= now <= expected.used | expected.waiting or len(counted) < len(history.losses):
            return False
        # A loss that was only waiting has leaked if it is another optimizer's.
        later = [loss for loss in history.losses if self._former[loss] not in expected.used]
        return not (expected.updates and any(self._is_anothers(loss, history) for loss in later))

    def _gained(self, history: ParameterHistory, expected: _Expected) -> list[_Change]:
        before = expected.used if expected.updates else expected.waiting
        gained = []
        for loss, use in history.losses.items():
            # The failed run did not get to a later update, but a loop that starts by clearing would have kept it clean.
            is_repeat = expected.was_cleared_first and use.optimizer is history.optimizer
            is_comparable = use.update <= max(expected.updates, 1) or is_repeat
            former = self._former.get(loss)
            if is_comparable and former and former not in before and self._is_anothers(loss, history):
                gained.append(_Change("gained", former))
        return gained

    def _lost(self, history: ParameterHistory, expected: _Expected) -> list[_Change]:
        """A waiting gradient might have been cleared, so it counts only if nothing is left to learn from."""
        if not expected.is_due or not history.requires_grad or history.is_updated_by_hand:
            return []
        now = {self._former.get(loss) for loss in history.losses}
        if history.updates and (not now or None in now):  # a loss under a new name may hold the old one
            return []
        if history.updates:
            return [_Change("lost", former) for former in expected.used - now if former in self._former.values()]
        # The failing loss may only have spilled into a model whose optimizer rests.
        has_stepped = history.optimizer is not None and history.optimizer.steps > 0
        return [_Change("lost", former) for former in expected.used or (expected.waiting if has_stepped else ())]

    def _is_anothers(self, loss: Loss, history: ParameterHistory) -> bool:
        return bool(self._optimizers_using[loss] - {history.losses[loss].optimizer})

    def _note(self, change: _Change, histories: list[ParameterHistory]) -> Note:
        loss = next((loss for loss, former in self._former.items() if former == change.former), None)
        backward = self._sources.of(loss.stack) if loss else None
        optimizer = histories[0].optimizer
        step = optimizer.first_step if optimizer else None
        return Note(
            kind="changed_training",
            site=backward,
            cause=change.cause,
            parameters=describe_layers(histories, self._record),
            optimizer=optimizer.label if optimizer else None,
            step=self._sources.of(step.moment.stack) if step else None,
            backward=backward,
            loss=change.former.name,
        )


def _signatures(record: TrainingRecord, sources: Sources) -> dict[Loss, _Signature]:
    signatures = {}
    for loss in record.losses:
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
