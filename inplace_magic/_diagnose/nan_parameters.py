"""Looks, once the check is over, for trained parameters that have become NaN."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage
from torch.nn.utils import get_total_norm

from .._compat.torch_private import identity_of, revive, unobserved
from .._facts import Note, Parameters
from .._record.reader import CallStack, Reader
from .._util.snapshots import can_snapshot
from .._util.tensors import flat_view, layout_of, memory_of
from .._util.weak import dropping
from .sites import Sources

_MOST_KEPT = 1 << 16  # bytes


@dataclass(slots=True)
class _Values:
    """Where a parameter's values are. They can be read there for as long as anything has that memory."""

    storage: weakref.ref[UntypedStorage]
    dtype: torch.dtype
    span: range
    step: CallStack | None = None  # None for one that no optimizer holds


class NanWatch:
    """The parameters that are being trained. Reading them waits for the GPU, so that is done only at the end."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._watched: dict[int, _Values] = {}
        # A script's model is often gone by the end. NaN soon spreads to all of it, so its smallest parts will tell.
        self._kept: list[UntypedStorage] = []
        self._steps: set[CallStack] = set()

    def watch(self, parameters: list[Tensor], step: CallStack | None) -> None:
        """`step` is where an optimizer updates them. Without one they count once something else has."""
        storages = []
        for parameter in parameters:
            values = self._watched.get(identity_of(parameter))
            if values is None or values.storage() is not memory_of(parameter):
                values = self._add(parameter)
            if values is not None:
                values.step = step or values.step
                storages.append(parameter.untyped_storage())
        self._keep(storages, step)

    def _keep(self, storages: list[UntypedStorage], step: CallStack | None) -> None:
        if step in self._steps:  # one model after another, as in a sweep, whose failures are thrown away
            self._kept = []
            return
        if step:
            self._steps.add(step)
        storages.sort(key=UntypedStorage.nbytes)
        totals = itertools.accumulate(map(UntypedStorage.nbytes, storages))
        smallest = [storage for storage, total in zip(storages, totals, strict=True) if total <= _MOST_KEPT]
        self._kept = smallest or self._kept

    def note(self, sources: Sources) -> Note | None:
        with unobserved():
            vectors = [(values, self._read(key, values)) for key, values in list(self._watched.items())]
            readable = [(values, vector) for values, vector in vectors if vector is not None]
            if not readable or not get_total_norm([vector for _, vector in readable]).isnan():
                return None
            spoiled = [each for each, vector in readable if vector.isnan().any()]
        if not spoiled:
            return None
        step = sources.of(spoiled[0].step) if spoiled[0].step else None
        return Note("nan_parameters", site=step, step=step, parameters=Parameters(count=len(spoiled)))

    def _add(self, parameter: Tensor) -> _Values | None:
        layout = layout_of(parameter) if can_snapshot(parameter) else None
        if layout is None or len(span := layout.span) != layout.size:
            return None
        key = identity_of(parameter)
        storage = weakref.ref(parameter.untyped_storage(), dropping(self._watched, key))
        self._watched[key] = _Values(storage, parameter.dtype, span)
        return self._watched[key]

    def _read(self, identity: int, values: _Values) -> Tensor | None:
        storage: UntypedStorage | None = revive(values.storage)
        if storage is None or storage.nbytes() < values.span.stop * values.dtype.itemsize:  # as FSDP frees it
            return None
        if values.step is None and not self._reader.was_written(storage, identity, self._reader.started):
            return None
        return flat_view(storage, values.dtype)[values.span.start : values.span.stop]
