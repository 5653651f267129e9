"""Which parameters the program has run, also without a graph, where it ran them, and which it has unfrozen."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ..._compat.torch_private import identity_of
from ..events import CallStack, Moment
from .upstream import Leaf

_MOST_PARAMETERS = 10_000  # a loop may build a new model in each pass
_MOST_USES = 16  # the latest, of one parameter


class ParameterUse:
    """All the tables go by identity."""

    def __init__(self) -> None:
        self.used: dict[int, Leaf] = {}
        self.unfrozen: dict[int, Leaf] = {}
        self.places: dict[int, list[CallStack]] = {}  # whose op took it on its first run, and made a node
        self.checkpoints: dict[int, deque[Moment]] = {}  # the calls of re-entrant checkpoints that ran it

    def note_arguments(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is Parameter:
                _note(self.used, value)

    def note_place(self, values: Iterable[Any], stack: CallStack) -> None:
        """For the arguments of an op that has made a node."""
        for value in values:
            if type(value) is Parameter:
                _note(self.used, value)
                if (identity := identity_of(value)) in self.used:
                    self.places[identity] = [*self.places.get(identity, ()), stack][-_MOST_USES:]

    def note_checkpoint(self, values: Iterable[Any], call: Moment) -> None:
        """For the arguments of an op inside a re-entrant checkpoint."""
        for value in values:
            if type(value) is not Parameter:
                continue
            calls = self.checkpoints.get(identity_of(value))
            if calls is None and len(self.checkpoints) < _MOST_PARAMETERS:
                self.checkpoints[identity_of(value)] = deque([call], maxlen=_MOST_USES)
            elif calls and calls[-1] is not call:
                calls.append(call)

    def unfreezing(self, tensor: Tensor) -> None:
        """Before `requires_grad` is set to True."""
        if type(tensor) is Parameter and not tensor.requires_grad:
            _note(self.unfrozen, tensor)


def _note(table: dict[int, Leaf], parameter: Tensor) -> None:
    known = table.get(identity_of(parameter))
    if (known is None and len(table) < _MOST_PARAMETERS) or (known is not None and known.memory() is None):
        table[identity_of(parameter)] = Leaf.of(parameter)
