"""Compact records of what some memory held, for telling later whether a write really changed it."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import has_hollow_storage, identity_of, unobserved
from .tensors import PLAIN_TENSORS, Layout, Memory, flat_view, layout_of, memory_of

EXACT_UP_TO = 16_384  # elements; a longer span is kept as weighted sums of blocks
_BLOCK = 61  # a prime, so that blocks do not line up with rows and a change within each row still shows
_CHUNK = _BLOCK << 14  # elements that are weighted at a time, which takes as much memory again
_ROUNDING = 1e-5  # adding something and taking it off again counts as no change

_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)


def can_snapshot(tensor: Tensor) -> bool:
    """Whether a tensor's memory can be read as plain numbers, without disturbing a CUDA graph."""
    return (
        type(tensor) in PLAIN_TENSORS
        and tensor.layout is torch.strided
        and (tensor.dtype in _FLOATS or tensor.dtype in _INTEGERS)
        and (tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()) or tensor.is_mps)
        and not tensor.is_nested
        and not has_hollow_storage(tensor)
    )


class Elements(NamedTuple):
    """Where a tensor's values are. It keeps their memory alive, but not the tensor."""

    memory: Memory
    layout: Layout | None
    dtype: torch.dtype
    identity: int  # of the tensor, which `.data = new` may have moved from other memory
    is_readable: bool  # see `can_snapshot`

    @classmethod
    def of(cls, tensor: Tensor) -> Elements:
        return cls(memory_of(tensor), layout_of(tensor), tensor.dtype, identity_of(tensor), can_snapshot(tensor))


def is_nearly(values: Tensor, original: Tensor) -> bool:
    """Whether values are as close to the original as inverting a computation gets, as a reversible network does."""
    if not original.is_floating_point():
        return torch.equal(values, original)
    tolerance = torch.finfo(original.dtype).eps ** 0.5
    return bool((values - original).float().norm() <= tolerance * original.float().norm())


@dataclass(slots=True)
class Snapshot:
    """The values of a span of a storage; for a long span, the weighted sums of its blocks."""

    span: range
    dtype: torch.dtype
    block: int  # elements for each of `values`
    contents: Tensor | bytes  # a tensor stays on the storage's device, so that taking it never waits for a GPU

    @classmethod
    def take(cls, storage: UntypedStorage, dtype: torch.dtype, span: range) -> Snapshot:
        is_in_memory = span.stop * dtype.itemsize <= storage.nbytes()  # FSDP frees that of a live tensor
        if 0 < len(span) <= EXACT_UP_TO and is_in_memory and storage.device.type == "cpu":
            start = storage.data_ptr() + span.start * dtype.itemsize
            return cls(span, dtype, 1, ctypes.string_at(start, len(span) * dtype.itemsize))  # far quicker than an op
        with unobserved():
            elements = flat_view(storage, dtype)[span.start : span.stop]
            if len(span) <= EXACT_UP_TO:
                return cls(span, dtype, 1, elements.clone())
            return cls(span, dtype, _BLOCK, _weighted_sums(elements))

    @property
    def values(self) -> Tensor:
        if not isinstance(self.contents, bytes):
            return self.contents
        with unobserved():
            return torch.frombuffer(bytearray(self.contents), dtype=self.dtype)

    @property
    def is_exact(self) -> bool:
        return self.block == 1

    @property
    def size_in_bytes(self) -> int:
        return len(self.contents) if isinstance(self.contents, bytes) else self.contents.nbytes

    def moved(self, shift: int) -> Snapshot:
        """The same values, `shift` elements later in a storage."""
        return replace(self, span=range(self.span.start + shift, self.span.stop + shift))

    def equals(self, later: Snapshot) -> bool:
        """Whether a snapshot of the same span holds exactly the same."""
        if isinstance(self.contents, bytes):
            return self.contents == later.contents
        with unobserved():
            return torch.equal(self.contents, later.values)

    def differs_from(self, later: Snapshot) -> Tensor:
        """For each block, whether a snapshot of the same span holds something else."""
        with unobserved():
            then, now = self.values, later.values.to(self.values.device)
            if self.dtype in _INTEGERS:
                return (then != now).cpu()
            tolerance = max(_ROUNDING, 2 * torch.finfo(self.dtype).eps)
            typical = float(then.abs().nan_to_num(0.0, 0.0).median()) if len(then) else 0.0
            return ~torch.isclose(now, then, rtol=tolerance, atol=tolerance * typical, equal_nan=True).cpu()

    def changes(self, storage: UntypedStorage, may_be_inverted: bool) -> Tensor:
        """For each block, whether the storage holds something else by now."""
        later = Snapshot.take(storage, self.dtype, self.span)
        changed = self.differs_from(later)
        with unobserved():
            if may_be_inverted and is_nearly(later.values, self.values):
                changed.fill_(False)
        return changed


def _weighted_sums(elements: Tensor) -> Tensor:
    """One sum for each block. Each place in a block has its own weight, so that values which trade places show."""
    weights = torch.arange(2, _BLOCK + 2, dtype=torch.float32, device=elements.device).log()
    if elements.dtype in _INTEGERS:
        weights = (weights * 1e6).long()
    whole = len(elements) // _BLOCK * _BLOCK
    sums = [(chunk.view(-1, _BLOCK) * weights).sum(1) for chunk in elements[:whole].split(_CHUNK)]
    if rest := len(elements) - whole:
        sums.append((elements[whole:] * weights[:rest]).sum(0, keepdim=True))
    return torch.cat(sums)
