"""Looks, once the check is over, for trained parameters that have become NaN."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import norms_of, unobserved, unwrapped
from ..._facts import Note
from ..._record.reader import CallStack
from ..._util.snapshots import can_snapshot
from ..._util.tensors import PLAIN_TENSORS, flat_view, layout_of
from ..cuts.cut_facts import listed_parameters
from ..sites.sites import Sources
from .histories import ParameterHistory
from .norms import as_numbers
from .parameters import TrackedParameters

_MOST_KEPT = 4
_LARGEST_KEPT = 1 << 14  # bytes


@dataclass(slots=True)
class _Values:
    """Where a parameter's values are. They can be read there for as long as anything has that memory."""

    storage: UntypedStorage
    dtype: torch.dtype
    span: range

    def read(self) -> Tensor:
        return flat_view(self.storage, self.dtype)[self.span.start : self.span.stop]


class NanWatch:
    """Reading parameters waits for the GPU, so that is done only at the end."""

    def __init__(self, parameters: TrackedParameters) -> None:
        self._parameters = parameters
        # A script's model is often gone by the end. NaN soon spreads to all of it, so its smallest parts will tell.
        self._kept: dict[ParameterHistory, _Values] = {}
        self._steps: set[CallStack] = set()

    def keep(self, parameters: list[Tensor], step: CallStack | None) -> None:
        """Keep the memory of a few parameters. `step` is where their optimizer has taken its first step."""
        if step in self._steps:  # one model after another, as in a sweep, whose failures are thrown away
            self._kept = {}
            return
        if step:
            self._steps.add(step)
        kept = {}
        plain = [parameter for parameter in parameters if type(parameter) in PLAIN_TENSORS]
        for history, parameter in self._parameters.with_histories(sorted(plain, key=Tensor.numel)[:_MOST_KEPT]):
            layout = layout_of(parameter) if _can_read(parameter) else None
            if layout and len(layout.span) == layout.size and parameter.untyped_storage().nbytes() <= _LARGEST_KEPT:
                kept[history] = _Values(parameter.untyped_storage(), parameter.dtype, layout.span)
        self._kept = kept or self._kept

    def note(self, sources: Sources) -> Note | None:
        with unobserved():
            values = self._values()
            norms = as_numbers(list(norms_of(list(values.values())))) if values else []
        spoiled = [history for history, norm in zip(values, norms, strict=True) if math.isnan(norm)]
        if not spoiled or _is_given_up(spoiled, values.keys() - spoiled):
            return None
        optimizer = spoiled[0].optimizer
        step = sources.of(optimizer.first_step.moment.stack) if optimizer and optimizer.first_step else None
        parameters = listed_parameters([history.label for history in spoiled])
        return Note("nan_parameters", site=step, step=step, parameters=parameters)

    def _values(self) -> dict[ParameterHistory, Tensor]:
        """Those of the trained parameters that can still be read."""
        trained = [(history, each) for history, each in self._parameters.within_reach() if history.may_be_trained]
        values = {history: parameter for history, parameter in trained if _can_read(parameter)}
        for history, kept in self._kept.items():
            is_in_place = history.memory() is kept.storage and kept.storage.nbytes() > 0
            if history.may_be_trained and history not in values and is_in_place:
                values[history] = kept.read()
        return values


def _can_read(parameter: Tensor) -> bool:
    """FSDP frees the memory of a live parameter."""
    is_plain = unwrapped(parameter) is parameter and can_snapshot(parameter)
    return is_plain and parameter.untyped_storage().nbytes() > 0


def _is_given_up(spoiled: list[ParameterHistory], sound: set[ParameterHistory]) -> bool:
    """Whether another model began to train once these had stopped, as after a trial run on a spare copy."""
    last_step = max(history.last_step for history in spoiled)
    first_steps = [each.optimizer.first_step for each in sound if each.optimizer and each.optimizer.first_step]
    is_later = any(step.moment.tick > last_step for step in first_steps)
    return bool(last_step) and is_later
