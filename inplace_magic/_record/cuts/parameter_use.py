"""Which parameters the program has run, also without a graph, where it ran them, and when they were frozen."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ..._compat.torch_private import MODULE_CALL, identity_of
from ..._util.ownership import owner_of
from ..events import CallStack, Moment, next_tick
from .upstream import Leaf

_MOST_PARAMETERS = 10_000  # a loop may build a new model in each pass
_MOST_USES = 16  # the latest, of one parameter


class ParameterUse:
    """All the tables go by identity."""

    def __init__(self) -> None:
        self.used: dict[int, Leaf] = {}
        self.unfrozen: dict[int, Leaf] = {}
        self.frozen_ticks: dict[int, range] = {}  # the latest time for which it was frozen
        self._places: dict[int, dict[CallStack, int]] = {}  # whose op took it and made a node, each with the tick
        self.checkpoints: dict[int, deque[Moment]] = {}  # the calls of re-entrant checkpoints that ran it

    def note_arguments(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is Parameter:
                _note(self.used, value)

    def note_place(self, values: Iterable[Any], stack: CallStack) -> None:
        """For the arguments of an op that has made a node: on its first visit, and on each if they may vary."""
        for value in values:
            if type(value) is not Parameter:
                continue
            if stack.visits == 1:
                stack.may_vary_parameters = not _is_in_torchs_layer(stack)
            _note(self.used, value)
            if (identity := identity_of(value)) in self.used:
                places = self._places.setdefault(identity, {})
                places[stack] = stack.last_visit
                if len(places) > _MOST_USES:
                    del places[next(iter(places))]

    def latest_uses(self, parameter: Tensor) -> list[Moment]:
        """When each place last took a parameter."""
        places = self._places.get(identity_of(parameter), {})
        return [
            Moment(stack, tick if stack.may_vary_parameters else stack.last_visit) for stack, tick in places.items()
        ]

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

    def freezing(self, parameter: Tensor) -> None:
        """Before `requires_grad` is set to False."""
        if len(self.frozen_ticks) < _MOST_PARAMETERS:
            self.frozen_ticks[identity_of(parameter)] = range(next_tick(), sys.maxsize)

    def unfreezing(self, tensor: Tensor) -> None:
        """Before `requires_grad` is set to True."""
        if type(tensor) is Parameter and not tensor.requires_grad:
            _note(self.unfrozen, tensor)
            if ticks := self.frozen_ticks.get(identity_of(tensor)):
                self.frozen_ticks[identity_of(tensor)] = range(ticks.start, next_tick())


def _is_in_torchs_layer(stack: CallStack) -> bool:
    """Such a place belongs to one layer, and takes that layer's parameters on every visit."""
    for code, _, _ in stack.calls:
        if code is MODULE_CALL:
            return True
        if owner_of(code.co_filename) != "machinery":
            break
    return False


def _note(table: dict[int, Leaf], parameter: Tensor) -> None:
    known = table.get(identity_of(parameter))
    if (known is None and len(table) < _MOST_PARAMETERS) or (known is not None and known.memory() is None):
        table[identity_of(parameter)] = Leaf.of(parameter)
