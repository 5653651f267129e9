"""Turns the calls that write to tensors into entries of the log."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch import Tensor, UntypedStorage

from .._compat.torch_private import base_of, identity_of, is_held_only_by_python, tensors_sharing
from .._facts import Route
from .._util.tensors import PLAIN_TENSORS, is_basic_index, layout_of, memory_of, version_or_none
from .log import LOG, SCATTERED, WHOLE, History, Operand, Write
from .numpy_aliases import ALIASES
from .snapshots import Snapshot, can_snapshot
from .stacks import Moment, this_thread

_LARGEST_DOUBTFUL = 1 << 22  # elements; beyond this, only a write that is known to escape is worth a snapshot


def root_of(tensor: Tensor) -> Tensor:
    base = base_of(tensor)
    return tensor if base is None else base


def operand(tensor: Tensor) -> Operand:
    root = root_of(tensor)
    has_graph = not root.is_leaf
    is_parameter = root.requires_grad and not has_graph
    return Operand(LOG.of(memory_of(tensor)), version_or_none(tensor) or 0, layout_of(tensor), is_parameter, has_graph)


def may_be_saved(tensor: Tensor) -> bool:
    """If not, a write to it can spoil nothing, and the commonest writes need not be logged."""
    if type(tensor) not in PLAIN_TENSORS or type(memory := memory_of(tensor)) is not UntypedStorage:
        return True
    history = LOG.find(memory)
    return bool(history and history.unguarded) or memory in ALIASES or not is_held_only_by_python(tensor, memory)


class Writes:
    def __init__(self) -> None:
        self.count = 0
        self.last_node = 0  # the tick of the newest autograd node
        self._data_aliases: dict[int, weakref.ref[Tensor]] = {}

    def note_data_alias(self, alias: Tensor) -> None:
        key, aliases = id(alias), self._data_aliases
        aliases[key] = weakref.ref(alias, lambda _: aliases.pop(key, None))

    def is_data_alias(self, tensor: Tensor) -> bool:
        return id(root_of(tensor)) in self._data_aliases

    def prepare(
        self, tensor: Tensor, op: str, tick: int, moment: Moment, index: object = WHOLE
    ) -> tuple[History, Write] | None:
        """Describe a write that is about to happen."""
        version = version_or_none(tensor)
        if version is None:
            return None
        memory, root = memory_of(tensor), root_of(tensor)
        history = LOG.of(memory)
        if index is not WHOLE and not is_basic_index(index):
            index = SCATTERED
        step = this_thread.state.step
        write = Write(
            tick, moment, op, version, version, identity_of(root), tensor.dtype, layout_of(tensor), index, step
        )
        if memory in ALIASES:
            ALIASES.release(memory, write.layout.span if write.layout else None, moment)
        if id(root) in self._data_aliases:
            write.route = "data"
        if type(memory) is UntypedStorage:
            # A tensor outside the graph may be an alias with a version counter of its own, as `.data` is.
            doubtful = root.is_leaf and tensors_sharing(memory) > (1 if root is tensor else 2)
            if write.route or doubtful or history.unguarded:
                self._snapshot(tensor, memory, history, write)
        return history, write

    def commit(self, tensor: Tensor, history: History, write: Write, unversioned: Route | None = None) -> None:
        """Log a prepared write, if it took place. `unversioned` says that it did, whatever the version says."""
        write.after = version_or_none(tensor) or 0
        bumped = write.after != write.before
        if not bumped:
            if unversioned is None:
                return
            write.route = unversioned
        elif write.route is None:
            history.add(write)
        self.count += write.step is None
        if write.snapshot or not bumped:
            LOG.add_escape(history, write)

    def observed(self, tensor: Tensor, op: str, tick: int, moment: Moment, before: int) -> None:
        """Log a write that has shown only in the tensor's version."""
        memory, after = memory_of(tensor), version_or_none(tensor) or 0
        owner, step = identity_of(root_of(tensor)), this_thread.state.step
        write = Write(tick, moment, op, before, after, owner, tensor.dtype, layout_of(tensor), WHOLE, step)
        history = LOG.of(memory)
        self.count += step is None
        if self.is_data_alias(tensor):
            write.route = "data"
        else:
            history.add(write)
        if write.route or history.unguarded:
            LOG.add_escape(history, write)

    def rebind(self, tensor: Tensor, new: Tensor, tick: int, now: Callable[[], Moment]) -> None:
        """`tensor.data = new` is about to happen."""
        if not (can_snapshot(tensor) and can_snapshot(new)):
            return
        old, layout, moved = memory_of(tensor), layout_of(tensor), layout_of(new)
        if not (layout and moved and isinstance(old, UntypedStorage)) or (old is memory_of(new) and layout == moved):
            return
        if (new.dtype, new.device, moved[1:]) != (tensor.dtype, tensor.device, layout[1:]) or old is memory_of(new):
            LOG.forget_rebindings(identity_of(tensor))  # its old values can no longer be compared
            return
        write = Write(tick, now(), "data=", 0, 0, identity_of(tensor), tensor.dtype, layout, route="rebind")
        write.step, write.snapshot = this_thread.state.step, Snapshot.take(old, tensor.dtype, layout.span)
        LOG.add_rebinding(write, old, moved.offset - layout.offset)
        self.count += write.step is None

    def _snapshot(self, tensor: Tensor, storage: UntypedStorage, history: History, write: Write) -> None:
        if write.layout is None or not can_snapshot(tensor):
            return
        try:
            span = (write.region or write.layout).span
        except (IndexError, ValueError):  # the write itself is about to raise
            return
        if len(span) > _LARGEST_DOUBTFUL and not (write.route or history.unguarded):
            return
        previous = history.escapes.writes[-1] if history.escapes else None
        # With no node made in between, the earlier snapshot of a repeated write serves for both.
        if previous and previous.snapshot and previous.tick > self.last_node:
            same_write = previous.moment.stack is write.moment.stack and previous.snapshot.span == span
            if same_write:
                return
        write.snapshot = Snapshot.take(storage, tensor.dtype, span)
