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

_INTERVAL = 32
_LATEST = 2  # samples that are kept beside the first, since GradScaler's overflows leave some infinite


def is_sampled(number: int) -> bool:
    """Whether this is one of the few passes that get a closer look: 1, 2, 4, 8, 16, and then every 32nd."""
    return number.bit_count() == 1 or number % _INTERVAL == 0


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
    """Turn the samples into numbers, with one transfer from each device."""
    by_device: defaultdict[torch.device, list[tuple[ParameterHistory, Tensor]]] = defaultdict(list)
    with unobserved():
        for history in histories:
            for sample in history.samples:
                by_device[sample.device].append((history, sample))
            history.samples = []
        for samples in by_device.values():
            values = torch.stack([sample for _, sample in samples]).tolist()
            for (history, _), value in zip(samples, values, strict=True):
                history.norms.append(value)
