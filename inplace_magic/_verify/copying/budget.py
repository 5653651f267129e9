"""The time and the room that a copy may take. Past either, it is refused by the name of a variable."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any

import psutil
import torch

from ..._render.messages import unverified
from ..obstacles import Obstacle
from .memory import MemoryWriter, Region

MOST_SECONDS = 20.0


class Budget:
    def __init__(self) -> None:
        self._deadline = time.monotonic() + MOST_SECONDS
        # The copy is on disk twice, and the user's own run must not go short of disk or memory.
        free_disk = shutil.disk_usage(tempfile.gettempdir()).free
        self.room = min(int(psutil.virtual_memory().available) // 2, free_disk // 4)  # bytes

    def require_time(self, variable: Callable[[], str]) -> None:
        if time.monotonic() > self._deadline:
            raise Obstacle(unverified.too_slow_to_copy(variable(), MOST_SECONDS))

    def require_room(self, blocks: list[Region], memory: MemoryWriter, used: int) -> None:
        size = sum(block.size for block in blocks)
        if size > self.room - used:
            raise Obstacle(unverified.no_room_for_copy(memory.largest_variable(), size, self.room - used))
        for device in {block.device for block in blocks if block.device.startswith("cuda")}:
            size = sum(block.size for block in blocks if block.device == device)
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            room = torch.cuda.mem_get_info(device)[0] + cached
            if size > room:
                raise Obstacle(unverified.no_room_for_copy(memory.largest_variable(device), size, room, device))


class LimitedFile:
    """A file for the pickles. Pickle writes every 64 kB, so this is where a large or slow variable is stopped."""

    def __init__(self, file: IO[bytes], budget: Budget) -> None:
        self.variable = ""  # the one being written
        self._file, self._budget = file, budget

    def write(self, content: Any) -> None:
        self._budget.require_time(lambda: self.variable)
        if self._file.tell() + memoryview(content).nbytes > self._budget.room:
            raise Obstacle(unverified.too_large_to_copy(self.variable))
        self._file.write(content)
