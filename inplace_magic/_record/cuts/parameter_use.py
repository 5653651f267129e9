"""Which parameters the program has run, also without a graph, and which it has unfrozen."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ..._compat.torch_private import identity_of
from .upstream import Leaf

_MOST_PARAMETERS = 10_000  # a loop may build a new model in each pass


class ParameterUse:
    """Both tables go by identity."""

    def __init__(self) -> None:
        self.used: dict[int, Leaf] = {}
        self.unfrozen: dict[int, Leaf] = {}

    def note_arguments(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is Parameter:
                _note(self.used, value)

    def unfreezing(self, tensor: Tensor) -> None:
        """Before `requires_grad` is set to True."""
        if type(tensor) is Parameter and not tensor.requires_grad:
            _note(self.unfrozen, tensor)


def _note(table: dict[int, Leaf], parameter: Tensor) -> None:
    known = table.get(identity_of(parameter))
    if (known is None and len(table) < _MOST_PARAMETERS) or (known is not None and known.memory() is None):
        table[identity_of(parameter)] = Leaf.of(parameter)
