"""Refuses the trials where they would not fit beside the user's process, which still holds the failed step."""

from __future__ import annotations

import psutil
import torch

from ..._render.messages import unverified
from ..obstacles import Obstacle


def memory_in_use() -> dict[str, int]:
    """The bytes that this process holds, by device."""
    used = {"cpu": int(psutil.Process().memory_info().rss)}
    if torch.cuda.is_initialized():
        used |= {f"cuda:{index}": torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count())}
    return used


def require_room(before: dict[str, int], copy_size: int) -> None:
    """A trial needs the copy, and what the real run has taken since `before`."""
    for device, used in memory_in_use().items():
        used_before = before.get(device, 0)
        needed = min(copy_size, used_before) + max(0, used - used_before)
        if needed and needed > (free := _free_memory(device)):  # asking an unused GPU would make a context on it
            raise Obstacle(unverified.no_room(device, needed, free))


def _free_memory(device: str) -> int:
    if device == "cpu":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
