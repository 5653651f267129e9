"""NumPy writes cannot be seen as they happen, so memory that it shares is compared from time to time."""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import revive, unobserved
from .._util.snapshots import EXACT_UP_TO, Snapshot, can_snapshot
from .._util.tensors import PLAIN_TENSORS, layout_of, overlap
from .events import Moment, Write
from .log import WriteLog

_MOST_SPANS = 256  # watched in one storage
_FOLLOWED = 3  # the latest small watches, compared at every op to narrow down when a write happened


@dataclass(slots=True, eq=False)
class _Watch:
    """The last known values of one span of a storage."""

    storage: weakref.ref[UntypedStorage]
    snapshot: Snapshot
    raw: bytes | None  # comparing bytes is far quicker than comparing tensors
    intact: Moment  # when it last had these values


def _raw_bytes(storage: UntypedStorage, snapshot: Snapshot) -> bytes | None:
    """The present bytes of a snapshot's span; None for a long one."""
    if not snapshot.is_exact:
        return None
    width = snapshot.dtype.itemsize
    return ctypes.string_at(storage.data_ptr() + snapshot.span.start * width, len(snapshot.span) * width)


class NumpyAliases:
    """Watches the memory that tensors share with NumPy, and logs the changes that it finds."""

    def __init__(self, log: WriteLog) -> None:
        self._log = log
        self._watches: dict[int, dict[range, _Watch]] = {}  # by the id of a storage, then by span, oldest first
        self.followed: deque[_Watch] = deque(maxlen=_FOLLOWED)
        self.last_watch = 0  # a tick
        self.last_export = 0  # saves from before this tick may have become writable through NumPy

    def watch(self, tensor: Tensor, storage: UntypedStorage, now: Moment) -> bool:
        """Note the present values of a tensor that NumPy may share. Returns whether they could be noted."""
        if not (tensor.is_cpu and can_snapshot(tensor)):
            return False
        layout = layout_of(tensor)
        if layout is None or not layout.size:
            return False
        spans = self._watches.get(id(storage))
        if spans is None:
            spans = self._watches[id(storage)] = {}
            weakref.finalize(storage, self._watches.pop, id(storage), None).atexit = False
        watch = spans.pop(layout.span, None)
        if watch is None or watch.snapshot.dtype != tensor.dtype:
            snapshot = Snapshot.take(storage, tensor.dtype, layout.span)
            watch = _Watch(weakref.ref(storage), snapshot, _raw_bytes(storage, snapshot), now)
        else:
            self._compare(watch, storage, now)
        spans[layout.span] = watch
        self.last_watch = now.tick
        if len(spans) > _MOST_SPANS:
            del spans[next(iter(spans))]
        if watch.raw is not None and watch not in self.followed:
            self.followed.append(watch)
        return True

    def watch_arguments(self, values: Any, moment: Moment) -> None:
        """Watch the arguments of an op that has made a node, and so may have saved them."""
        any_exported = self.last_export
        for value in values:
            kind = type(value)
            if kind in PLAIN_TENSORS:
                # Until some tensor is handed to NumPy, only a leaf can have its memory from there.
                if (any_exported or value.is_leaf) and (storage := may_share_with_numpy(value)) is not None:
                    moment.reads_numpy |= self.watch(value, storage, moment)
            elif kind is list or kind is tuple:
                self.watch_arguments(value, moment)

    def follow(self, now: Moment) -> None:
        """Log what NumPy has written to the latest watches by now."""
        for watch in list(self.followed):
            if (storage := revive(watch.storage)) is not None:
                self._compare(watch, storage, now)

    def refresh(self, memory: object, span: range, now: Moment) -> None:
        """Log what NumPy has written to this part of a storage by now."""
        if not isinstance(memory, UntypedStorage):
            return
        for watch in self._watches_within(memory, span):
            self._compare(watch, memory, now)

    def release(self, memory: object, span: range | None, now: Moment) -> None:
        """Stop watching a span that torch is about to write to, since that must not be put down to NumPy."""
        if not isinstance(memory, UntypedStorage):
            return
        for watch in self._watches_within(memory, span):
            self._watches[id(memory)].pop(watch.snapshot.span)
            self._compare(watch, memory, now)
            if watch in self.followed:
                self.followed.remove(watch)

    def __contains__(self, memory: object) -> bool:
        return id(memory) in self._watches

    def _watches_within(self, storage: UntypedStorage, span: range | None) -> list[_Watch]:
        """The watches that overlap a part of a storage; for None, all of them."""
        watches = list(self._watches.get(id(storage), {}).values())
        return [watch for watch in watches if span is None or overlap(watch.snapshot.span, span)]

    def _compare(self, watch: _Watch, storage: UntypedStorage, now: Moment) -> None:
        """Bring a watch up to date, and log a write if its values have changed."""
        old = watch.snapshot
        raw = _raw_bytes(storage, old)
        if raw is None or raw != watch.raw:
            watch.snapshot = Snapshot.take(storage, old.dtype, old.span)
            watch.raw = raw
            with unobserved():
                changed = raw is not None or not torch.equal(old.values, watch.snapshot.values)
            if changed:
                self._log_write(storage, old, since=watch.intact, now=now)
        watch.intact = now

    def _log_write(self, storage: UntypedStorage, old: Snapshot, since: Moment, now: Moment) -> None:
        write = Write(
            tick=since.tick + 1,  # the earliest that it can have been
            moment=now,
            op="numpy",
            before=0,
            after=0,
            owner=0,
            dtype=old.dtype,
            layout=None,
            route="numpy",
            snapshot=old,
            since=since,
        )
        self._log.add_escape(self._log.of(storage), write)


def may_share_with_numpy(tensor: Tensor) -> UntypedStorage | None:
    """A tensor's storage, if NumPy may have it too. Such a storage cannot be resized."""
    try:
        storage = tensor.untyped_storage()
    except RuntimeError:
        return None
    if storage.resizable():
        return None
    # Loaded checkpoints and DataLoader batches have fixed storage too, and reading all of them again would be slow.
    is_large = tensor.numel() > EXACT_UP_TO
    if is_large and (type(tensor) is torch.nn.Parameter or storage.is_shared()):
        return None
    return storage
