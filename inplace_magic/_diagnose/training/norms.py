"""Measures gradients at a few updates. The norms stay on their device until the check ends, so no step waits."""

from __future__ import annotations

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
_LATEST = 2  # samples that are kept beside the first, since GradScaler's overflows leave some infinite


def is_sampled(number: int) -> bool:
    """Whether this is one of the few passes that get a closer look."""
    return number in _EARLY or number % _INTERVAL == 0


def sample_norms(parameters: Tracked, scale: Tensor | None = None) -> None:
    """Measure the gradients of these parameters. `scale` is the factor by which they are too large."""
    gradients = {history: parameter.grad for history, parameter in parameters}
    readable = {history: each for history, each in gradients.items() if each is not None and can_snapshot(each)}
    if not readable:
        return
    with unobserved():
        for history, norm in zip(readable, norms_of(list(readable.values())), strict=True):
            history.samples.append(norm if scale is None else norm / scale.to(norm.device, non_blocking=True))
            del history.samples[1:-_LATEST]


def read_norms(histories: Iterable[ParameterHistory]) -> None:
    """Turn the samples into numbers."""
    owners = [history for history in histories for _ in history.samples]
    samples = [sample for history in dict.fromkeys(owners) for sample in history.samples]
    for history, norm in zip(owners, as_numbers(samples), strict=True):
        history.samples.clear()
        history.norms.append(norm)


def as_numbers(norms: list[Tensor]) -> list[float]:
    """The values of some scalars, with one transfer from each device."""
    positions: defaultdict[torch.device, list[int]] = defaultdict(list)
    numbers: dict[int, float] = {}
    with unobserved():
        for position, norm in enumerate(norms):
            positions[norm.device].append(position)
        for on_device in positions.values():
            values = torch.stack([norms[position] for position in on_device]).tolist()
            numbers.update(zip(on_device, values, strict=True))
    return [numbers[position] for position in range(len(norms))]
