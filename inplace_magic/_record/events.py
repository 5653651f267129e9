"""The records that a run leaves: places, moments, writes, steps and backward calls.

They refer to one another in a ring (a write has a moment, which has operands, which have histories of writes), so they
share one module. None of them keeps a tensor of the program's alive.
"""

from __future__ import annotations

import itertools
import traceback
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, ClassVar

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.optim import Optimizer

from .._compat.torch_private import OPTIMIZER_STEP, revive, unobserved
from .._facts import Route
from .._source.compiled_code import Call
from .._util.ownership import owner_of
from .._util.snapshots import Snapshot
from .._util.tensors import Layout, Memory, overlap
from .replicas import original_of

WHOLE = ...  # the index of a write to all of its tensor
SCATTERED = object()  # the index of a write through a mask or a list of positions

_RECENT = 32  # writes to one storage that are kept in full
_MOST_SERIES = 256
_MOST_ESCAPES = 64
_FEWEST_ESCAPES = 4  # are kept however large their snapshots are
_SNAPSHOT_BYTES = 128 * 1024
_LEVELS = {"user": 0, "library": 1, "machinery": 2}

# One clock for all checks, since a graph can outlive the check that saw it made.
next_tick = itertools.count(1).__next__


@dataclass(slots=True, eq=False)
class CallStack:
    """One place in the program. A check makes one object for each, so identity compares them."""

    calls: tuple[Call, ...]  # innermost first
    module: weakref.ref[Module] | None = None  # the innermost module that was running
    module_type: str | None = None
    visits: int = 0
    last_visit: int = 0  # its tick
    original: weakref.ref[Module] | None = None  # where that module is a replica
    may_vary_parameters: bool = False  # its op takes parameters, and may take others on each visit

    @classmethod
    def within(cls, module: Module | None, calls: tuple[Call, ...]) -> CallStack:
        if module is None:
            return cls(calls)
        return cls(calls, module=weakref.ref(module), module_type=type(module).__name__, original=original_of(module))

    def live_module(self) -> Module | None:
        """The innermost module that was running, or the one that it is a replica of, if that still exists."""
        module = self.original or self.module
        return None if module is None else module()

    def runs(self, code: CodeType | None) -> bool:
        return any(call.code is code for call in self.calls)

    def is_inside(self, outer: CallStack) -> bool:
        """Whether this place was reached through the call at `outer`."""
        depth = len(outer.calls)
        return len(self.calls) > depth and self.calls[-depth:] == outer.calls


@dataclass(slots=True, eq=False)
class Moment:
    """One visit to a place. Anomaly mode keeps it in each node that the visit made, in place of its own stack."""

    stack: CallStack
    tick: int
    visit: int | None = None  # None where it does not count as a pass through its line
    operands: tuple[Operand, ...] = ()  # only of ops whose nodes hide their saves
    reads_numpy: bool = False  # an argument shares its memory with NumPy
    is_script: bool = False
    parameters: dict[int, ParameterRead] | None = None  # by identity; those that a checkpoint's forward has read
    hidden_write: Moment | None = None  # that changed the op's result through `.data`

    # Torch formats the stack of the failing node and no other, which tells us where backward failed.
    formatted: ClassVar[list[Moment]] = []

    def __iter__(self) -> Iterator[str]:
        """The lines of the traceback that anomaly mode expects to find in a node."""
        if not Moment.formatted:
            Moment.formatted.append(self)
        calls = reversed(self.stack.calls)
        entries = [(call.code.co_filename, call.line, call.code.co_name, None) for call in calls]
        return iter(traceback.format_list(entries))


@dataclass(eq=False)
class ParameterRead:
    """A use of a parameter that a backward will repeat. While this object lives, the parameter counts as saved."""

    tick: int


@dataclass(frozen=True, slots=True)
class Operand:
    """An argument of an op, as it was at the time."""

    history: History
    version: int
    layout: Layout | None
    is_parameter: bool
    has_graph: bool
    identity: int = 0


@dataclass(frozen=True, slots=True)
class BackwardCall:
    """One call of `backward` or `autograd.grad`."""

    moment: Moment
    retains_graph: bool
    recomputes: Moment | None = None  # the reentrant checkpoint whose backward has made this call
    has_inputs: bool = False  # it gives gradients only to some tensors


@dataclass(frozen=True, slots=True)
class Overflow:
    """GradScaler's word to a fused kernel on whether to skip a step. It is read late, since that waits for a GPU."""

    flag: Tensor  # a copy on the CPU, which may still be on its way
    source: torch.device

    def happened(self) -> bool:
        if self.source.type != "cpu":
            torch.accelerator.synchronize(self.source)
        with unobserved():
            return bool(self.flag.any())


@dataclass(slots=True, eq=False)
class OptimizerStep:
    """One call of an optimizer's `step`."""

    optimizer: weakref.ref[Optimizer]
    optimizer_type: str
    number: int  # among this optimizer's steps, from 1
    moment: Moment
    closure: CodeType | None  # None too for a closure that is no plain function
    has_closure: bool
    overflow: Overflow | None

    # The rest is of use only while the step runs.
    outer: OptimizerStep | None  # a wrapping optimizer's step
    modes_below: list[object] | None = None  # where the mode is off for the step, those that it goes back on top of
    versions: dict[int, int] = field(default_factory=dict)  # from before it, by the id of a parameter
    prepared: dict[int, tuple[History, Write]] = field(default_factory=dict)

    def made(self, stack: CallStack) -> bool:
        """Whether a write at this place was the optimizer's own, and not its closure's or a hook's."""
        if stack is self.moment.stack:
            return True
        if not stack.runs(OPTIMIZER_STEP) or stack.runs(self.closure):
            return False
        codes = [call.code for call in stack.calls]
        inwards = reversed(list(itertools.takewhile(lambda code: code is not OPTIMIZER_STEP, codes)))
        in_step = itertools.dropwhile(lambda code: code.co_name != "step", inwards)
        owners = [owner_of(code.co_filename) for code in in_step if not code.co_name.startswith("__torch_")]
        if not owners:
            return False
        # An optimizer calls down, from the user's code to a library's to torch's. A call back up is a closure's.
        levels = [_LEVELS[owners[0]], *(_LEVELS[owner] for owner in owners[1:] if owner != "machinery")]
        return levels == sorted(levels)


@dataclass(slots=True, eq=False)
class Write:
    """One write to a tensor's memory."""

    tick: int
    moment: Moment
    op: str
    before: int  # versions
    after: int
    owner: int  # identity of the written tensor's base; it tells version counters apart
    dtype: torch.dtype
    layout: Layout | None  # of the written tensor
    index: object = WHOLE
    step: OptimizerStep | None = None  # the one that was running
    route: Route | None = None  # how it got past the version check, if it did
    snapshot: Snapshot | None = None  # from just before it, where it might escape the version check
    since: Moment | None = None  # for a NumPy write: when the values were last seen intact
    recalled: bool = False  # an earlier write from the same place stands in for it
    spoils_nothing: bool = False  # no node had saved the memory
    custom_call: Moment | None = None  # of the custom Function whose forward made it
    in_backward: bool = False
    moved_to: Operand | None = None  # for `tensor.data = new`: where the tensor is afterwards

    @property
    def region(self) -> Layout | None:
        """The elements that it wrote, where that is known."""
        if self.layout is None or self.index is SCATTERED:
            return None
        if self.index is WHOLE:
            return self.layout
        return self.layout.indexed(self.index)

    def may_have_changed(self, layout: Layout | None) -> bool:
        """False where this escape is no evidence against a tensor in its storage."""
        if self.route == "fused" and self.step and self.step.overflow:
            return not self.step.overflow.happened()
        if self.route == "numpy" and self.layout:  # all that is known is that some element of that layout changed
            return layout is not None and (layout.span, layout.size) == (self.layout.span, self.layout.size)
        return True

    def moved(self, shift: int) -> Write:
        """The same write, had it been `shift` elements later in the storage."""
        moved = replace(self)
        if self.layout:
            moved.layout = self.layout._replace(offset=self.layout.offset + shift)
        if self.snapshot:
            moved.snapshot = self.snapshot.moved(shift)
        return moved


@dataclass(slots=True)
class _Series:
    """Older writes from one place, at evenly spaced versions."""

    first: Write
    stride: int = 0
    length: int = 1

    def extend(self, write: Write) -> bool:
        """Count a write in if it is the next of the series. Returns whether it was."""
        distance = write.before - self.first.before
        if self.length == 1 and distance > 0:
            self.stride = distance
        if self.stride == 0 or distance != self.stride * self.length:
            return False
        self.length += 1
        return True

    def leaving(self, version: int) -> Write | None:
        """The write of the series that started from `version`."""
        position, rest = divmod(version - self.first.before, self.stride or 1)
        if rest or not 0 <= position < self.length:
            return None
        return self.first if position == 0 else replace(self.first, recalled=True)


class Escapes:
    """Recent writes that torch's version check may not notice, oldest first."""

    __slots__ = ("_bytes", "forgotten", "writes")

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.forgotten = 0  # the tick of the newest write that was dropped
        self._bytes = 0  # of the snapshots

    def add(self, write: Write) -> None:
        self.writes.append(write)
        if write.snapshot:
            self._bytes += write.snapshot.size_in_bytes
        while len(self.writes) > _MOST_ESCAPES or (write.snapshot and self._is_heavy()):
            self._forget(self.writes.pop(0))

    def move(self, span: range, shift: int) -> None:
        """Follow a tensor to its place in another storage. A snapshot of more than the tensor has no place there."""
        moved = []
        for write in self.writes:
            snapshot = write.snapshot
            if snapshot is None or overlap(snapshot.span, span) == snapshot.span:
                moved.append(write.moved(shift) if shift else write)
            elif overlap(snapshot.span, span):
                self._forget(write)
        self.writes = moved
        self._bytes = sum(write.snapshot.size_in_bytes for write in moved if write.snapshot)

    def after(self, tick: int) -> list[Write]:
        """The writes since `tick`, in order.

        If some of them were dropped, those with snapshots are left out, since they might only be undoing the others.
        """
        later = [write for write in self.writes if write.tick > tick]
        later.sort(key=lambda write: write.tick)
        if self.forgotten <= tick:
            return later
        return [write for write in later if write.snapshot is None]

    def _forget(self, write: Write) -> None:
        self.forgotten = max(self.forgotten, write.tick)
        if write.snapshot:
            self._bytes -= write.snapshot.size_in_bytes

    def _is_heavy(self) -> bool:
        return len(self.writes) > _FEWEST_ESCAPES and self._bytes > _SNAPSHOT_BYTES


class History(weakref.ref[UntypedStorage | Tensor]):
    """What has been written to one storage. It is the weak reference that drops it from the log.

    `WriteLog.of` fills the fields in: an `__init__` would slow down every first write.
    """

    __slots__ = ("escapes", "key", "packed_at", "recent", "series", "unguarded")

    key: int  # the id of the storage
    recent: list[Write]
    series: dict[CallStack, list[_Series]] | None  # the writes before those, by place
    escapes: Escapes | None
    unguarded: set[weakref.ref[Any]] | None  # live saves of it whose version check is switched off by hooks
    packed_at: dict[int, int] | None  # the tick at which hooks packed it, by version

    def memory(self) -> Memory | None:
        memory: Memory | None = revive(self)
        return memory

    def add_unguarded(self, save: object) -> None:
        """Count the storage as saved without a version check, for as long as `save` lives."""
        if self.unguarded is None:
            self.unguarded = set()
        self.unguarded.add(weakref.ref(save, self.unguarded.discard))  # see `_util.weak`

    def add(self, write: Write) -> None:
        recent = self.recent
        while recent and recent[-1].before >= write.before and recent[-1].owner == write.owner:
            recent.pop()  # the version has been wound back since, as DistributedDataParallel does
        recent.append(write)
        if len(recent) > 2 * _RECENT:
            self._fold()

    def leaving(self, version: int) -> list[Write]:
        """The writes that took a version counter of this storage past `version`."""
        older = []
        for series in itertools.chain.from_iterable((self.series or {}).values()):
            if write := series.leaving(version):
                older.append(write)
        return older + [write for write in self.recent if write.before <= version < write.after]

    def ends_at(self, version: int) -> bool:
        """Whether the last logged write led to this version."""
        return bool(self.recent) and self.recent[-1].after == version

    def _fold(self) -> None:
        """Turn the older writes into series, so that a long loop takes no more room than a short one."""
        self.series = self.series or {}
        for write in self.recent[:-_RECENT]:
            at_place = self.series.setdefault(write.moment.stack, [])
            if at_place and at_place[-1].extend(write):
                continue
            at_place.append(_Series(replace(write, snapshot=None)))
            del at_place[1:-_MOST_SERIES]
        del self.recent[:-_RECENT]
        for place in list(self.series)[1:-_MOST_SERIES]:  # each check brings new stacks
            del self.series[place]
