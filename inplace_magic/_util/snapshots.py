"""Compact records of what some memory held, for telling later whether a write really changed it."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import has_hollow_storage, unobserved
from .tensors import PLAIN_TENSORS, flat_view

EXACT_UP_TO = 16_384  # elements; a longer span is kept as sums of blocks
_BLOCK = 61  # a prime, so that blocks do not line up with rows and a change within each row still shows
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


@dataclass(slots=True)
class Snapshot:
    """The values of a span of a storage; for a long span, the sums of its blocks."""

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
            wide = torch.float32 if dtype in (torch.float16, torch.bfloat16) else None
            whole = len(span) // _BLOCK * _BLOCK
            sums = [elements[:whole].view(-1, _BLOCK).sum(1, dtype=wide)]
            if whole < len(span):
                sums.append(elements[whole:].sum(0, keepdim=True, dtype=wide))
            return cls(span, dtype, _BLOCK, torch.cat(sums))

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

    def changes(self, storage: UntypedStorage) -> Tensor:
        """For each block, whether the storage holds something else by now."""
        return self.differs_from(Snapshot.take(storage, self.dtype, self.span))
