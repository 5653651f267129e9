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
from .diagram import TextLine

_LOOKS: dict[TrainingStatus, Look] = {
    "learned": "learns",
    "updated": "learns",
    "frozen": "frozen",
    "grad_off": "frozen",
    "zero_gradient": "stuck",
    "zero_rate": "stuck",
    "cut": "stuck",
    "no_gradient": "stuck",
    "no_optimizer": "stuck",
    "not_stepped": "stuck",
}
_MOST_TELLING_FIRST: tuple[Look, ...] = ("stuck", "learns", "frozen", "waiting")
_TINY = 10_000  # times smaller than the model's largest gradient


@dataclass(frozen=True)
class Parameter:
    """One parameter of a training row."""

    name: str
    row: TrainingRow
    norm: float | None
    status: TrainingStatus  # the one to mark it with
    look: Look

    @property
    def layer(self) -> str:
        return _layer_of(self.name)


@dataclass(frozen=True)
class Summary:
    """The training of several parameters, as one node shows it."""

    look: Look
    marks: list[TextLine]  # one for each status, the most telling first
    norm: float | None
    facts: Facts


class Learning:
    """The training rows of a report, by parameter and by layer."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.under: defaultdict[str, list[Parameter]] = defaultdict(list)  # by each path that leads to them
        self._largest: defaultdict[str, float] = defaultdict(float)  # gradient norm, by model
        pending = _pending_statuses(diagnosis)
        learning = {_layer_of(name) for row in diagnosis.training if row.status == "learned" for name in row.parameters}
        for row in diagnosis.training:
            norms = dict(zip(row.parameters, row.gradient_norms, strict=False))
            for name in row.parameters:
                status = row.status
                # A bias can cancel out of a loss, as a critic's last one does, while its layer learns.
                if status == "zero_gradient" and name.endswith(".bias") and _layer_of(name) in learning:
                    status = "learned"
                look = "waiting" if status in pending else _LOOKS[status]
                self.parameters[name] = Parameter(name, row, norms.get(name), status, look)
                for prefix in prefixes_of(name):
                    self.under[prefix].append(self.parameters[name])
        for each in self.parameters.values():
            if each.norm and math.isfinite(each.norm):
                model = _model_of(each.name)
                self._largest[model] = max(self._largest[model], each.norm)

    def named(self, names: Iterable[str | None]) -> list[Parameter]:
        """The parameters with these names, each once."""
        return [self.parameters[name] for name in dict.fromkeys(names) if name in self.parameters]

    def summary(self, parameters: Sequence[Parameter]) -> Summary:
        """The summary of one or more parameters. One that is stuck must show, however many others learn."""
        ordered = sorted(parameters, key=lambda each: _MOST_TELLING_FIRST.index(each.look))
        looks = {words.mark(each.status, each.look): each.look for each in ordered}
        marks = [TextLine(text, look) for text, look in looks.items()]
        look = ordered[0].look
        norm = _norm_of(parameters)
        facts = _facts_of(parameters, norm)
        if look == "learns" and norm is not None:
            is_tiny = 0 < norm * _TINY < self._largest[_model_of(ordered[0].name)]
            if is_tiny:
                facts += (words.tiny_fact(_TINY),)
            if is_tiny or not 0 < norm < math.inf:
                look = "stuck"
                marks[0] = TextLine(words.odd_gradient(norm), look)
        return Summary(look=look, marks=marks, norm=norm, facts=facts)


def _facts_of(parameters: Sequence[Parameter], norm: float | None) -> Facts:
    by_status: defaultdict[str, list[str]] = defaultdict(list)
    for each, name in zip(parameters, short_names(parameters), strict=True):
        by_status[words.explanation(each.row, each.look)].append(name)
    rows = {id(each.row): each.row for each in parameters}
    return words.training_facts(by_status, list(rows.values()), norm)


def _norm_of(parameters: Iterable[Parameter]) -> float | None:
    """The norm of their gradients together; None where none was measured."""
    norms = [each.norm for each in parameters if each.norm is not None]
    return math.hypot(*norms) if norms else None


def short_names(parameters: Sequence[Parameter]) -> list[str]:
    """Their names within the innermost layer that has them all."""
    shared = set.intersection(*(set(prefixes_of(each.layer)) for each in parameters))
    layer = max(shared, key=len, default="")
    return [each.name.removeprefix(layer).lstrip(".") or each.name for each in parameters]


def _layer_of(name: str) -> str:
    """The path that leads to a parameter; its own name where a variable holds it."""
    return list(prefixes_of(name))[-2:][0]


def _model_of(name: str) -> str:
    return next(prefixes_of(name))


def _pending_statuses(diagnosis: Diagnosis) -> tuple[TrainingStatus, ...]:
    """The statuses that say only that the run did not get as far as an update."""
    if diagnosis.findings or diagnosis.ended_by:
        return ("no_gradient", "no_optimizer", "not_stepped")
    if not any(row.status == "learned" for row in diagnosis.training):
        return ("no_optimizer", "not_stepped")
    return ()
