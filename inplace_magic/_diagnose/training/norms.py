"""Measures gradients at a few updates. The norms stay on a GPU until the check ends, so no step waits for one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from ..._compat.torch_private import norms_of, unobserved
from ..._util.snapshots import can_snapshot
from .histories import ParameterHistory
from .parameters import Tracked

_EARLY = (1, 4, 8, 16)
_INTERVAL = 32
_FIRST = 8  # updates that are all measured while a gradient is not known to be other than zero
_LATEST = 2  # unread samples that are kept beside those, since GradScaler's overflows leave some infinite


def is_sampled(number: int) -> bool:
    """Whether this is one of the few passes that get a closer look."""
    return number in _EARLY or number % _INTERVAL == 0


def is_due(history: ParameterHistory) -> bool:
    """Whether the gradient of a parameter's latest update is to be measured."""
    is_unread = history.has_only_zeros is None and history.updates <= _FIRST
    return is_sampled(history.updates) or is_unread or history.has_only_zeros is True


def sample_norms(parameters: Tracked, scale: Tensor | None = None) -> None:
    """Measure the gradients of these parameters. `scale` is the factor by which they are too large."""
    gradients = {history: parameter.grad for history, parameter in parameters}
    readable = {history: each for history, each in gradients.items() if each is not None and can_snapshot(each)}
    if not readable:
        return
    with unobserved():
        for history, norm in zip(readable, norms_of(list(readable.values())), strict=True):
            sample = norm if scale is None else norm / scale.to(norm.device, non_blocking=True)
            if sample.is_cpu and not history.samples:
                _note_norm(history, sample.item())
            else:
                history.samples.append(sample)
                del history.samples[_FIRST:-_LATEST]


def read_norms(histories: Iterable[ParameterHistory]) -> None:
    """Turn the samples into numbers."""
    owners = [history for history in histories for _ in history.samples]
    samples = [sample for history in dict.fromkeys(owners) for sample in history.samples]
    for history, norm in zip(owners, as_numbers(samples), strict=True):
        history.samples.clear()
        _note_norm(history, norm)


def _note_norm(history: ParameterHistory, norm: float) -> None:
    history.has_only_zeros = norm == 0 and history.has_only_zeros is not False
    if math.isfinite(norm):  # JSON has no infinity and no NaN
        history.norm = norm


def as_numbers(norms: list[Tensor]) -> list[float]:
    """The values of some scalars, with one transfer from each device."""
    if not norms:
        return []
    positions: defaultdict[torch.device, list[int]] = defaultdict(list)
    numbers: dict[int, float] = {}
    with unobserved():
        for position, norm in enumerate(norms):
            if norm.is_cpu:
                numbers[position] = norm.item()
            else:
                positions[norm.device].append(position)
        for on_device in positions.values():
            values = torch.stack([norms[position] for position in on_device]).tolist()
            numbers.update(zip(on_device, values, strict=True))
    return [numbers[position] for position in range(len(norms))]
