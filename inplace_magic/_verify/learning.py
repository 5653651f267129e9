"""What learned in a trial, read from its record. It judges a fix where there are no gradients to compare with."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import permutations

from .._diagnose.training.histories import Loss, ParameterHistory
from .._diagnose.training.record import TrainingRecord
from .._facts import TrainingRow
from .._facts.training import LEARNING, layers_of

_FEWEST_STEPS_TO_STOP = 3  # with fewer, a layer that has learned once may only be waiting for its turn


@dataclass(frozen=True)
class TrialLearning:
    """Parameters, by their names."""

    rows: tuple[TrainingRow, ...] = ()
    learning: frozenset[str] = frozenset()
    idle: frozenset[str] = frozenset()  # their optimizer steps, and they get no gradient, or only a first one
    doubled: frozenset[str] = frozenset()  # one update has used the gradient of one loss twice
    due: frozenset[str] = frozenset()  # a loss has reached them, or would have if its backward had not failed

    @classmethod
    def of(cls, record: TrainingRecord, rows: tuple[TrainingRow, ...]) -> TrialLearning:
        histories = record.parameters.all()
        idle = _names(filter(_is_idle, histories))
        updated = {name for row in rows if row.status in LEARNING for name in row.parameters}
        failing = [history for loss in record.losses if loss.has_failed for history in loss.graph.leaves.values()]
        return cls(
            rows=rows,
            learning=frozenset(updated - idle),
            idle=idle,
            doubled=_names(filter(_counts_a_loss_twice, histories)),
            due=_names([*failing, *(history for history in histories if history.has_had_gradient)]),
        )

    def layers(self, parameters: Collection[str]) -> tuple[str, ...]:
        """The fewest paths that cover these parameters."""
        return tuple(layers_of(sorted(parameters), self.rows))


def _names(histories: Iterable[ParameterHistory]) -> frozenset[str]:
    return frozenset(label for history in histories if (label := history.label))


def _is_idle(history: ParameterHistory) -> bool:
    steps = history.optimizer.steps if history.optimizer else 0
    if not (steps and history.requires_grad) or history.is_updated_by_hand:
        return False
    is_weight_at_rest = bool(history.has_only_zeros) and len(history.leaf.shape or ()) > 1  # a bias can cancel out
    has_stopped = history.updates == 1 and steps >= _FEWEST_STEPS_TO_STOP
    return is_weight_at_rest or has_stopped or not history.updates


def _counts_a_loss_twice(history: ParameterHistory) -> bool:
    """Whether one update used two backward calls, of which one went back through the other's loss."""
    pairs = permutations(history.losses.items(), 2)
    return any(use.update == other_use.update and _is_part_of(loss, other) for (loss, use), (other, other_use) in pairs)


def _is_part_of(part: Loss, whole: Loss) -> bool:
    """Whether the very number that one backward started from is in the graph of another."""
    if not part.graph.moments:
        return False
    made, (_, shape) = part.graph.moments[0], part.graph.outlines[0]
    return made is not None and shape == () and any(moment is made for moment in whole.graph.moments)
