"""Names some parameters for a note."""

from __future__ import annotations

from collections.abc import Sequence

from ..._facts import Parameters, TrainingRow, layers_of
from ..cut_facts import listed_parameters
from .histories import ParameterHistory
from .record import TrainingRecord


def describe_layers(histories: Sequence[ParameterHistory], record: TrainingRecord) -> Parameters:
    """The parameters, with the layers that consist of them."""
    labels = [history.label for history in histories]
    every_label = tuple(filter(None, (history.label for history in record.parameters.all())))
    layers = layers_of(list(filter(None, labels)), [TrainingRow(every_label)])
    described = listed_parameters(labels)
    return Parameters(names=described.names, count=described.count, layers=tuple(layers))
