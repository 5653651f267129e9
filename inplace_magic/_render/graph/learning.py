"""What became of each parameter's gradient, summed up for a layer or a fold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..._facts import Diagnosis
from ..._facts.training import TrainingRow, TrainingStatus, prefixes_of
from ..messages import learning as words
from ..messages.captions import Facts
from ..messages.learning import Look
from .diagram import Line

_LOOKS: dict[TrainingStatus, Look] = {
    "learned": "learns",
    "updated": "learns",
    "frozen": "frozen",
    "grad_off": "frozen",
    "zero_gradient": "stuck",
    "cut": "stuck",
    "no_gradient": "stuck",
    "no_optimizer": "stuck",
    "not_stepped": "stuck",
}
_MOST_TELLING_FIRST: tuple[Look, ...] = ("stuck", "learns", "frozen", "waiting")


@dataclass(frozen=True)
class Parameter:
    """One parameter of a training row."""

    name: str
    row: TrainingRow
    norm: float | None
    look: Look


class Learning:
    """The training rows of a report, by parameter and by layer."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.under: defaultdict[str, list[Parameter]] = defaultdict(list)  # by each path that leads to them
        pending = _pending_statuses(diagnosis)
        for row in diagnosis.training:
            look = "waiting" if row.status in pending else _LOOKS[row.status]
            norms = dict(zip(row.parameters, row.gradient_norms, strict=False))
            for name in row.parameters:
                self.parameters[name] = Parameter(name, row, norms.get(name), look)
                for prefix in prefixes_of(name):
                    self.under[prefix].append(self.parameters[name])

    def named(self, names: Iterable[str | None]) -> list[Parameter]:
        """The parameters with these names, each once."""
        return [self.parameters[name] for name in dict.fromkeys(names) if name in self.parameters]


def look_of(parameters: Iterable[Parameter]) -> Look:
    """The look of a layer. One parameter that is stuck must show, however many others learn."""
    return min((each.look for each in parameters), key=_MOST_TELLING_FIRST.index)


def marks_of(parameters: Sequence[Parameter]) -> list[Line]:
    """A line for each status among these parameters, the most telling first."""
    ordered = sorted(parameters, key=lambda each: _MOST_TELLING_FIRST.index(each.look))
    texts = {words.mark(each.row.status, each.look): each.look for each in ordered}
    return [Line(text, look) for text, look in texts.items()]


def norm_of(parameters: Iterable[Parameter]) -> float | None:
    """The norm of their gradients together; None where none was measured."""
    norms = [each.norm for each in parameters if each.norm is not None]
    return math.hypot(*norms) if norms else None


def facts_of(parameters: Sequence[Parameter]) -> Facts:
    """What a card says of these parameters' training."""
    by_status: defaultdict[str, list[str]] = defaultdict(list)
    for each in parameters:
        by_status[words.explanation(each.row, each.look)].append(each.name)
    rows = list({id(each.row): each.row for each in parameters}.values())
    return words.training_facts(by_status, rows, norm_of(parameters))


def _pending_statuses(diagnosis: Diagnosis) -> tuple[TrainingStatus, ...]:
    """The statuses that say only that the run did not get as far as an update."""
    if diagnosis.findings or diagnosis.ended_by:
        return ("no_gradient", "no_optimizer", "not_stepped")
    if not any(row.status == "learned" for row in diagnosis.training):
        return ("no_optimizer", "not_stepped")
    return ()
