"""Names some parameters for a note."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._facts import Parameters, TrainingRow, layers_of
from ..cuts.cut_facts import listed_parameters
from .histories import ParameterHistory
from .record import TrainingRecord


def describe_layers(histories: Sequence[ParameterHistory], record: TrainingRecord) -> Parameters:
    """The parameters, with the layers that consist of them."""
    chosen, known = set(histories), record.parameters.all()
    in_model_order = [history for history in known if history in chosen] + list(chosen.difference(known))
    labels = [history.label for history in in_model_order]
    described = listed_parameters(labels)
    if len(labels) == 1:
        return replace(described, layers=described.names)
    every_label = tuple(filter(None, (history.label for history in known)))
    return replace(described, layers=tuple(layers_of(list(filter(None, labels)), [TrainingRow(every_label)])))
