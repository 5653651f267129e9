"""The log of writes, by storage. It keeps no tensor alive, and a long loop does not make it grow."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import revive
from .._facts import Route
from .._util.tensors import Layout, overlap
from .snapshots import Snapshot
from .stacks import CallStack, Moment

if TYPE_CHECKING:
    from .optimizers import OptimizerStep

_RECENT = 32  # writes to one storage that are kept in full
_MOST_SERIES = 256
_MOST_ESCAPES = 64
_SNAPSHOT_BYTES = 128 * 1024
_MOST_REBOUND = 4096
WHOLE = ...  # the index of a write to all of its tensor
SCATTERED = object()  # the index of a write through a mask or a list of positions


@dataclass(slots=True, eq=False)
class Write:
    tick: int
    moment: Moment
    op: str
    before: int  # versions
    after: int
    owner: int  # identity of the written tensor's base; it tells version counters apart
    dtype: torch.dtype
    layout: Layout | None  # of the written tensor
    index: object = WHOLE
    step: OptimizerStep | None = None
    route: Route | None = None
    snapshot: Snapshot | None = None  # from just before it, where it might escape the version check
    since: Moment | None = None  # for a NumPy write: when the values were last seen intact
    recalled: bool = False  # an earlier write from the same place stands in for it

    @property
    def region(self) -> Layout | None:
        """The elements that it wrote, where that is known."""
        if self.layout is None or self.index is SCATTERED:
            return None
        return self.layout if self.index is WHOLE else self.layout.indexed(self.index)


@dataclass(slots=True)
class _Series:
    """Older writes from one place, at evenly spaced versions."""

    first: Write
    stride: int = 0
    length: int = 1

    def extend(self, write: Write) -> bool:
        distance = write.before - self.first.before
        if self.length == 1 and distance > 0:
            self.stride = distance
        fits = self.stride > 0 and distance == self.stride * self.length
        self.length += fits
        return fits

    def leaving(self, version: int) -> Write | None:
        position, rest = divmod(version - self.first.before, self.stride or 1)
        if rest or not 0 <= position < self.length:
            return None
        return replace(self.first, recalled=True) if position else self.first


class Escapes:
    """Recent writes that torch's version check may not notice, oldest first."""

    __slots__ = ("forgotten", "writes")

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.forgotten = 0  # the tick of the newest write that was dropped

    def add(self, write: Write) -> None:
        self.writes.append(write)
        while len(self.writes) > _MOST_ESCAPES or (write.snapshot and len(self.writes) > 4 and self._is_heavy()):
            self.forgotten = max(self.forgotten, self.writes.pop(0).tick)

    def move(self, span: range, shift: int) -> None:
        """Follow a tensor to its place in another storage. A snapshot of more than the tensor has no place there."""
        moved = []
        for write in self.writes:
            layout, snapshot = write.layout, write.snapshot
            if snapshot and overlap(snapshot.span, span) != snapshot.span:
                self.forgotten = max(self.forgotten, write.tick if overlap(snapshot.span, span) else 0)
                continue
            if shift:
                layout = layout and layout._replace(offset=layout.offset + shift)
                write = replace(write, layout=layout, snapshot=snapshot and snapshot.moved(shift))
            moved.append(write)
        self.writes = moved

    def after(self, tick: int) -> list[Write]:
        """Nothing where some were dropped, since those that are left might only be undoing them."""
        later = sorted((write for write in self.writes if write.tick > tick), key=lambda write: write.tick)
        return later if self.forgotten <= tick else [write for write in later if write.snapshot is None]

    def _is_heavy(self) -> bool:
        return sum(write.snapshot.size_in_bytes for write in self.writes if write.snapshot) > _SNAPSHOT_BYTES


class History(weakref.ref[UntypedStorage | Tensor]):
    """What has been written to one storage. It is the weak reference that drops it from the log."""

    __slots__ = ("escapes", "key", "packed_at", "recent", "series", "unguarded")

    key: int
    recent: list[Write]
    series: dict[CallStack, list[_Series]] | None
    escapes: Escapes | None
    unguarded: int  # live saves of it whose version check is switched off by hooks
    packed_at: dict[int, int] | None  # the tick at which hooks packed it, by version

    def memory(self) -> UntypedStorage | Tensor | None:
        memory: UntypedStorage | Tensor | None = revive(self)
        return memory

    def add(self, write: Write) -> None:
        while self.recent and self.recent[-1].before >= write.before and self.recent[-1].owner == write.owner:
            self.recent.pop()  # the version has been wound back since, as DistributedDataParallel does
        self.recent.append(write)
        if len(self.recent) > 2 * _RECENT:
            self._fold()

    def leaving(self, version: int) -> list[Write]:
        """The writes that took a version counter of this storage past `version`."""
        runs = [series for place in (self.series or {}).values() for series in place]
        older = [write for series in runs if (write := series.leaving(version))]
        return older + [write for write in self.recent if write.before <= version < write.after]

    def _fold(self) -> None:
        self.series = self.series or {}
        for write in self.recent[:-_RECENT]:
            runs = self.series.setdefault(write.moment.stack, [])
            if not (runs and runs[-1].extend(write)):
                runs.append(_Series(replace(write, snapshot=None)))
                del runs[1:-_MOST_SERIES]
        del self.recent[:-_RECENT]
        for place in list(self.series)[1:-_MOST_SERIES]:  # each check brings new stacks
            del self.series[place]


@dataclass(frozen=True, slots=True)
class Operand:
    """An argument of an op, as it was at the time."""

    history: History
    version: int
    layout: Layout | None
    is_parameter: bool
    has_graph: bool


class WriteLog:
    def __init__(self) -> None:
        self._histories: dict[int, History] = {}
        self._rebound: dict[int, Escapes] = {}
        # Aliases of a sparse tensor share no object, so the history of one must outlive it to explain another.
        self._storageless: deque[History] = deque(maxlen=_RECENT)
        self.last_escape = 0  # no save that was made after this tick can be silently stale

    def __iter__(self) -> Iterator[History]:
        return iter({id(history): history for history in (*self._histories.values(), *self._storageless)}.values())

    def find(self, memory: UntypedStorage | Tensor) -> History | None:
        return self._histories.get(id(memory))

    def of(self, memory: UntypedStorage | Tensor) -> History:
        history = self._histories.get(id(memory))
        if history is None:
            history = self._histories[id(memory)] = History(memory, self._forget)
            history.key, history.recent, history.unguarded = id(memory), [], 0
            history.series = history.escapes = history.packed_at = None
            if type(memory) is not UntypedStorage:
                self._storageless.append(history)
        return history

    def add_escape(self, history: History, write: Write) -> None:
        history.escapes = history.escapes or Escapes()
        history.escapes.add(write)
        self.last_escape = max(self.last_escape, write.tick)

    def add_rebinding(self, write: Write, old_memory: UntypedStorage | Tensor, shift: int) -> None:
        """`tensor.data = new` moves one tensor to other memory, so its past is kept by tensor, not by storage.

        There it starts `shift` elements later.
        """
        escapes = self._rebound.pop(write.owner, None) or Escapes()
        self._rebound[write.owner] = escapes
        if len(self._rebound) > _MOST_REBOUND:
            del self._rebound[next(iter(self._rebound))]
        old = self.find(old_memory)
        arrived = escapes.writes[-1].tick if escapes.writes else 0
        for earlier in [*(old.escapes.writes if old and old.escapes else ()), write]:
            if earlier.tick > arrived:
                escapes.add(earlier)
        assert write.layout is not None
        escapes.move(write.layout.span, shift)
        self.last_escape = write.tick

    def forget_rebindings(self, identity: int) -> None:
        self._rebound.pop(identity, None)

    def escapes_after(self, tick: int, memory: UntypedStorage | Tensor, identity: int | None) -> list[Write]:
        rebound = self._rebound.get(identity or 0)
        earlier = rebound.after(tick) if rebound else []
        history = self.find(memory)
        here = history.escapes.after(earlier[-1].tick if earlier else tick) if history and history.escapes else []
        return earlier + here

    def _forget(self, history: History) -> None:
        if self._histories.get(history.key) is history:
            del self._histories[history.key]


# One log for all checks, so that a write in one checked cell explains a failure in the next.
LOG = WriteLog()
