"""The bytes of tensors and arrays. They go by address, so that whatever shares memory here shares it in a trial."""

from __future__ import annotations

import bisect
import ctypes
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import UntypedStorage

from ..._util.tensors import flat_view
from .reduction import Reduction

_CHUNK = 64 << 20  # bytes that go to the file at a time


class Region(NamedTuple):
    """A stretch of memory in the user's process."""

    device: str
    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


class MemoryWriter:
    """Collects regions while the variables are pickled. So their size is known before a byte of them is copied."""

    def __init__(self) -> None:
        self._owners: dict[Region, Any] = {}  # the storages and arrays, which keep the addresses valid
        self._variables: dict[Region, str] = {}

    def __reduce__(self) -> Reduction:
        return MemoryReader, ()

    def add(self, region: Region, owner: object, variable: str) -> Region:
        self._owners.setdefault(region, owner)
        self._variables.setdefault(region, variable)
        return region

    def blocks(self) -> list[Region]:
        """The regions, with those that overlap on the CPU joined.

        On an Apple GPU, `start` is the address of a small handle and not of the bytes, so an overlap means nothing.
        """
        joined: list[Region] = []
        for region in sorted(region for region in self._owners if region.size):
            last = joined[-1] if joined else None
            if last and last.device == region.device == "cpu" and region.start < last.stop:
                joined[-1] = last._replace(size=max(last.stop, region.stop) - last.start)
            else:
                joined.append(region)
        return joined

    def largest_variable(self, device: str | None = None) -> str:
        sizes: Counter[str] = Counter()
        for region, variable in self._variables.items():
            if device in (None, region.device):
                sizes[variable] += region.size
        return max(sizes, key=sizes.__getitem__)

    def chunks(self, blocks: list[Region]) -> Iterator[Any]:
        """The bytes of the blocks. Each chunk is valid until the next is asked for."""
        for block in blocks:
            if block.device == "cpu":
                for offset in range(0, block.size, _CHUNK):
                    yield _bytes_at(block.start + offset, min(_CHUNK, block.size - offset))
                continue
            for part in flat_view(self._owners[block], torch.uint8).split(_CHUNK):
                on_cpu = part.cpu()
                yield _bytes_at(on_cpu.data_ptr(), len(on_cpu))


class MemoryReader:
    """The same blocks in a trial, where they lie at other addresses."""

    def __init__(self) -> None:
        self._blocks: list[Region] = []
        self._storages: dict[Region, UntypedStorage] = {}  # of the blocks
        self._borrowed: dict[Region, UntypedStorage] = {}  # those whose bytes belong to a block

    def hold(self, storages: dict[Region, UntypedStorage]) -> None:
        self._blocks, self._storages = list(storages), storages

    def storage(self, region: Region, is_resizable: bool) -> UntypedStorage:
        """One that cannot be resized stays so, since the recorder knows NumPy's memory by that."""
        if not region.size:
            return UntypedStorage(0, device=region.device)
        if region in self._storages and (is_resizable or region.device != "cpu"):
            return self._storages[region]
        if region not in self._borrowed:
            self._borrowed[region] = torch.frombuffer(self.buffer(region), dtype=torch.uint8).untyped_storage()
        return self._borrowed[region]

    def buffer(self, region: Region) -> Any:
        block = self._blocks[bisect.bisect_right(self._blocks, region._replace(size=sys.maxsize)) - 1]
        storage = self._storages[block]
        buffer = _bytes_at(storage.data_ptr() + region.start - block.start, region.size)
        buffer.storage = storage  # keeps the address valid
        return buffer


def read_blocks(blocks: list[Region], file: Any) -> dict[Region, UntypedStorage]:
    storages = {}
    for block in blocks:
        storage = UntypedStorage(block.size)
        file.readinto(_bytes_at(storage.data_ptr(), block.size))
        if block.device != "cpu":
            storage = flat_view(storage, torch.uint8).to(block.device).untyped_storage()
        storages[block] = storage
    return storages


def _bytes_at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)
