"""NumPy writes cannot be seen as they happen, so memory that it shares is compared from time to time."""

from __future__ import annotations

import ctypes
import sys
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import base_of, revive
from .._util.snapshots import EXACT_UP_TO, Snapshot, can_snapshot
from .._util.tensors import PLAIN_TENSORS, Layout, layout_of, overlap, root_of
from .._util.weak import WeakTable, dropping
from .events import CallStack, Moment, Write
from .log import WriteLog

_MOST_SPANS = 256  # watched in one storage
_SPARSEST = 2  # elements of a long span for each of the tensor's; beyond this, only the tensor's are read
_FOLLOWED = 3  # the latest small watches, compared at every op to narrow down when a write happened
# Following only narrows down the lines that a report gives, so a long loop goes without.
_FOLLOWED_PASSES = 8  # through the place that starts a watch
_FOLLOWED_OPS = 1_000  # after the latest watch that is followed


@dataclass(slots=True, eq=False)
class _Watch:
    """The last known values of one span of a storage."""

    storage: weakref.ref[UntypedStorage]
    span: range
    dtype: torch.dtype
    scattered: Layout | None  # where only these elements are watched, as for a column of a large array
    intact: Moment  # when it last had these values
    snapshot: Snapshot | None = None  # of a whole span
    checksum: int | None = None  # of the scattered elements


def _checksum(storage: UntypedStorage, dtype: torch.dtype, layout: Layout) -> int:
    """Of a layout's own elements. NumPy gathers them, since torch would wake its thread pool for each column."""
    numpy = sys.modules.get("numpy")
    if numpy is None:  # then it has written nothing
        return 0
    width = dtype.itemsize
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    start = layout.offset * width
    shape, strides = list(layout.shape), [stride * width for stride in layout.strides]
    if strides[-1] == width:  # whole rows copy twice as fast
        width = shape.pop() * strides.pop()
    elements = numpy.ndarray(shape, f"V{width}", memory, start, strides)
    return zlib.crc32(elements.copy())


class NumpyAliases:
    """Watches the memory that tensors share with NumPy, and logs the changes that it finds."""

    def __init__(self, log: WriteLog) -> None:
        self._log = log
        self._watches: dict[int, dict[range, _Watch]] = {}  # by the id of a storage, then by span, oldest first
        self.followed: deque[_Watch] = deque(maxlen=_FOLLOWED)
        self._passes: Counter[CallStack] = Counter()
        self._ops_to_follow = 0
        self._exported: WeakTable[bool] = WeakTable()  # by storage
        self._array_starts: list[int] | None = None  # what `find_arrays` has returned in this check
        self.find_arrays: Callable[[], list[int]] = list  # the addresses of the arrays in the program's variables
        self.any_exported = False
        self.last_watch = 0  # a tick
        self.last_export = 0  # saves from before this tick may have become writable through NumPy

    def watch(self, tensor: Tensor, storage: UntypedStorage, now: Moment) -> bool:
        """Note the present values of a tensor that NumPy may share. Returns whether they could be noted."""
        if not (tensor.is_cpu and can_snapshot(tensor)):
            return False
        layout = layout_of(tensor)
        if layout is None or not layout.size:
            return False
        span, dtype = layout.span, tensor.dtype
        scattered = layout if len(span) > max(EXACT_UP_TO, _SPARSEST * layout.size) else None
        spans = self._watches.setdefault(id(storage), {})
        watch = spans.pop(span, None)
        if watch is not None:
            self._compare(watch, storage, now)
        if watch is None or (watch.dtype, watch.scattered) != (dtype, scattered):
            watch = _Watch(
                storage=weakref.ref(storage, dropping(self._watches, id(storage))),
                span=span,
                dtype=dtype,
                scattered=scattered,
                intact=now,
            )
            if scattered:
                watch.checksum = _checksum(storage, dtype, scattered)
            else:
                watch.snapshot = Snapshot.take(storage, dtype, span)
        spans[span] = watch
        self.last_watch = now.tick
        if len(spans) > _MOST_SPANS:
            del spans[next(iter(spans))]
        if len(span) <= EXACT_UP_TO and self._passes[now.stack] < _FOLLOWED_PASSES:
            self._start_following(watch, now.stack)
        return True

    def _start_following(self, watch: _Watch, place: CallStack) -> None:
        self._passes[place] += 1
        self._ops_to_follow = _FOLLOWED_OPS
        if watch not in self.followed:
            self.followed.append(watch)

    def watch_arguments(self, values: Any, moment: Moment, result: object = None) -> None:
        """Watch the arguments of an op that has made a node, and so may have saved them."""
        any_exported = self.any_exported
        for value in values:
            kind = type(value)
            if kind in PLAIN_TENSORS:
                base = base_of(value)
                root = value if base is None else base  # `root_of`, in line
                # Until some tensor is handed to NumPy, only a leaf can have its memory from there.
                storage = _fixed_storage(value) if any_exported or root.is_leaf else None
                if storage is None or _is_view_of(result, root):  # taking a view saves nothing
                    continue
                if self._is_worth_watching(value, storage):
                    moment.reads_numpy |= self.watch(value, storage, moment)
            elif kind is list or kind is tuple:
                self.watch_arguments(value, moment)

    def note_export(self, tensor: Tensor) -> UntypedStorage | None:
        """Note that a tensor has been handed to NumPy. Returns its storage, unless NumPy got a copy."""
        storage = _fixed_storage(tensor)
        if storage is not None:
            self.any_exported = self._exported[storage] = True
        return storage

    def _is_worth_watching(self, tensor: Tensor, storage: UntypedStorage) -> bool:
        """Loaded checkpoints and DataLoader batches have fixed storage too, and reading them all would be slow.

        So a large one is watched only if an array is known to share it.
        """
        if tensor.numel() <= EXACT_UP_TO or self._exported.get(storage, False):
            return True
        if type(root_of(tensor)) is not torch.nn.Parameter and not storage.is_shared():
            return True
        if self._array_starts is None:
            self._array_starts = self.find_arrays()
        addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        return any(start in addresses for start in self._array_starts)

    def follow(self, now: Moment) -> None:
        """Log what NumPy has written to the latest watches by now."""
        for watch in list(self.followed):
            if (storage := revive(watch.storage)) is not None:
                self._compare(watch, storage, now)
        self._ops_to_follow -= 1
        if self._ops_to_follow <= 0:
            self.followed.clear()

    def stop_following(self) -> None:
        """When the recording ends."""
        self.followed.clear()
        self._passes.clear()
        self._array_starts, self.find_arrays = None, list

    def refresh(self, memory: object, span: range, now: Moment) -> None:
        """Log what NumPy has written to this part of a storage by now."""
        if not isinstance(memory, UntypedStorage):
            return
        for watch in self._watches_within(memory, span):
            # Columns overlap in span only, and many saves may lie in one watch.
            if watch.intact is not now and (watch.scattered is None or watch.span == span):
                self._compare(watch, memory, now)

    def release(self, memory: object, span: range | None, now: Moment) -> None:
        """Stop watching a span that torch is about to write to, since that must not be put down to NumPy."""
        if not isinstance(memory, UntypedStorage):
            return
        for watch in self._watches_within(memory, span):
            self._watches[id(memory)].pop(watch.span)
            self._compare(watch, memory, now)
            if watch in self.followed:
                self.followed.remove(watch)
        if not self._watches.get(id(memory)):  # no watch is left whose reference would drop the entry
            self._watches.pop(id(memory), None)

    def __contains__(self, memory: object) -> bool:
        return id(memory) in self._watches

    def _watches_within(self, storage: UntypedStorage, span: range | None) -> list[_Watch]:
        """The watches that overlap a part of a storage; for None, all of them."""
        watches = list(self._watches.get(id(storage), {}).values())
        return [watch for watch in watches if span is None or overlap(watch.span, span)]

    def _compare(self, watch: _Watch, storage: UntypedStorage, now: Moment) -> None:
        """Bring a watch up to date, and log a write if its values have changed."""
        old = watch.snapshot
        if watch.scattered:
            checksum = _checksum(storage, watch.dtype, watch.scattered)
            changed, watch.checksum = checksum != watch.checksum, checksum
        else:
            assert old is not None
            watch.snapshot = Snapshot.take(storage, watch.dtype, watch.span)
            changed = not old.equals(watch.snapshot)
        if changed:
            self._log_write(storage, watch, old, now)
        watch.intact = now

    def _log_write(self, storage: UntypedStorage, watch: _Watch, old: Snapshot | None, now: Moment) -> None:
        since = watch.intact
        write = Write(
            tick=since.tick + 1,  # the earliest that it can have been
            moment=now,
            op="numpy",
            before=0,
            after=0,
            owner=0,
            dtype=watch.dtype,
            layout=watch.scattered,
            route="numpy",
            snapshot=old,
            since=since,
        )
        self._log.add_escape(self._log.of(storage), write)


def _is_view_of(result: Any, root: Tensor) -> bool:
    return type(result) in PLAIN_TENSORS and base_of(result) is root


def _fixed_storage(tensor: Tensor) -> UntypedStorage | None:
    """A tensor's storage, if it cannot be resized. That holds for all the memory that NumPy has too."""
    try:
        storage = tensor.untyped_storage()
    except RuntimeError:
        return None
    return None if storage.resizable() else storage
