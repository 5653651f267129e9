"""The bytes of tensors and arrays. They go by address, so that whatever shares memory here shares it in a trial."""

from __future__ import annotations

import bisect
import ctypes
import sys
from collections import Counter
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import torch
from torch import UntypedStorage

from ..._util.tensors import flat_view

_CHUNK = 64 << 20  # bytes that go between a GPU and the file at a time


class Region(NamedTuple):
    """A stretch of memory in the user's process."""

    device: str
    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class _Use:
    region: Region
    owner: Any  # the storage or array, which keeps the address valid
    variable: str


class MemoryWriter:
    """Collects regions while the variables are pickled. So their size is known before a byte of them is copied."""

    def __init__(self) -> None:
        self._uses: list[_Use] = []

    def add(self, region: Region, owner: object, variable: str) -> Region:
        self._uses.append(_Use(region, owner, variable))
        return region

    def blocks(self) -> list[Region]:
        """The regions, with those that overlap joined."""
        joined: list[Region] = []
        for region in sorted(use.region for use in self._uses if use.region.size):
            last = joined[-1] if joined else None
            if last and last.device == region.device and region.start < last.stop:
                joined[-1] = last._replace(size=max(last.stop, region.stop) - last.start)
            else:
                joined.append(region)
        return joined

    def largest_variable(self, device: str | None = None) -> str:
        sizes: Counter[str] = Counter()
        for use in self._uses:
            if device in (None, use.region.device):
                sizes[use.variable] += use.region.size
        return max(sizes, key=sizes.__getitem__)

    def write(self, blocks: list[Region], file: IO[bytes]) -> None:
        on_devices = [use for use in self._uses if use.region.device != "cpu"]
        storages = {use.region: use.owner for use in on_devices}
        for block in blocks:
            if block.device == "cpu":
                file.write(_bytes_at(block.start, block.size))
                continue
            for part in flat_view(storages[block], torch.uint8).split(_CHUNK):
                on_cpu = part.cpu()
                file.write(_bytes_at(on_cpu.data_ptr(), len(on_cpu)))


class MemoryReader:
    """The same blocks in a trial, where they lie at other addresses."""

    def __init__(self, blocks: list[Region], file: Any) -> None:
        self._blocks = blocks
        self._storages = []
        for block in blocks:
            storage = UntypedStorage(block.size)
            file.readinto(_bytes_at(storage.data_ptr(), block.size))
            self._storages.append(flat_view(storage, torch.uint8).to(block.device).untyped_storage())

    def storage(self, region: Region, is_resizable: bool) -> UntypedStorage:
        """One that cannot be resized stays so, since the recorder knows NumPy's memory by that."""
        if not region.size:
            return UntypedStorage(0, device=region.device)
        block, storage = self._holding(region)
        if region.device != "cpu" or (is_resizable and region == block):
            return storage
        return torch.frombuffer(self.buffer(region), dtype=torch.uint8).untyped_storage()

    def buffer(self, region: Region) -> Any:
        block, storage = self._holding(region)
        buffer = _bytes_at(storage.data_ptr() + region.start - block.start, region.size)
        buffer.storage = storage  # keeps the address valid
        return buffer

    def _holding(self, region: Region) -> tuple[Region, UntypedStorage]:
        position = bisect.bisect_right(self._blocks, region._replace(size=sys.maxsize)) - 1
        return self._blocks[position], self._storages[position]


def _bytes_at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)
