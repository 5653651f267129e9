"""Turns the calls that write to tensors into entries of the log.

Every in-place op passes through `prepare` and `commit`, so they call few helpers and pass arguments by position.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable

from torch import Tensor, UntypedStorage, is_grad_enabled
from torch.nn import Parameter

from .._compat.torch_private import (
    base_of,
    holders_of,
    identity_of,
    is_held_only_by_python,
    is_in_custom_forward,
    tensors_sharing,
)
from .._facts import Route
from .._util.deep_graphs import free_in_a_loop
from .._util.snapshots import EXACT_UP_TO, Snapshot, can_snapshot
from .._util.tensors import PLAIN_TENSORS, Memory, is_basic_index, layout_of, memory_of, root_of, version_or_none
from .._util.weak import WeakTable, dropping
from .cuts.upstream import moment_of
from .events import SCATTERED, WHOLE, History, Moment, Write
from .log import WriteLog
from .numpy_aliases import NumpyAliases
from .stacks import this_thread

_LARGEST_DOUBTFUL = 1 << 22  # elements; beyond this, only a write that is known to escape is worth a snapshot


class Exposure(enum.Enum):
    """What must be noted before a write to some tensor."""

    NOTHING = enum.auto()  # no node has saved it
    VERSION = enum.auto()  # a node may have saved it, and torch will check its version
    VALUES = enum.auto()  # hooks have saved it, or NumPy shares it, so versions do not tell all


# Looking up a member of an enum is slow.
NOTHING, VERSION, VALUES = Exposure.NOTHING, Exposure.VERSION, Exposure.VALUES


class Writes:
    """Describes each write before it happens, and logs it afterwards."""

    def __init__(self, log: WriteLog, numpy_aliases: NumpyAliases) -> None:
        self._log = log
        self._numpy_aliases = numpy_aliases
        self._data_aliases: dict[int, weakref.ref[Tensor]] = {}  # the results of `.data`, by id
        self._unsaved_at: WeakTable[int] = WeakTable()  # by storage: `last_node` when it was seen to be unsaved
        self._saved_while_frozen: WeakTable[bool] = WeakTable()  # by storage
        self._makers: WeakTable[Moment | None] = WeakTable()  # by storage, of the results whose `.data` was taken
        self.count = 0  # of writes outside optimizer steps
        self.last_node = 0  # the tick of the newest autograd node

    def note_data_alias(self, alias: Tensor) -> None:
        key, aliases = id(alias), self._data_aliases
        aliases[key] = weakref.ref(alias, dropping(aliases, key))

    def note_aliased(self, source: Tensor, is_data: bool) -> None:
        """After `.data` or `detach`. The alias does not lead back to its source, so that is looked at now."""
        if is_data and (maker := _maker_of(source)):
            self._makers[memory_of(source)] = maker
        if self._has_no_save(source, aliases=1):
            self._unsaved_at[source.untyped_storage()] = self.last_node

    def note_thawing(self, tensor: Tensor) -> None:
        """Before `requires_grad` is set. A node that saved a frozen leaf has made no AccumulateGrad for it."""
        if not tensor.requires_grad and self.may_be_saved(tensor):
            self._saved_while_frozen[memory_of(tensor)] = True

    def is_unsaved(self, tensor: Tensor, arrays: int = 0) -> bool:
        """Whether no node has saved any part of a tensor's memory. Each of NumPy's `arrays` holds an alias of it."""
        memory = memory_of(tensor)
        history = self._log.find(memory)
        if history and history.unguarded:  # what hooks keep of it need not hold it
            return False
        return self._unsaved_at.get(memory, -1) == self.last_node or self._has_no_save(tensor, arrays)

    def _has_no_save(self, tensor: Tensor, aliases: int, beside: object = None) -> bool:
        """Whether all that holds a tensor's memory is accounted for, given so many aliases that no node has saved.

        `beside` may be a second view, as in the assignment that ends `tensor[0] += 1`.
        """
        if type(tensor) not in PLAIN_TENSORS or is_in_custom_forward():
            return False
        try:
            memory = tensor.untyped_storage()
        except RuntimeError:  # a sparse tensor, or a wrapper of `torch.func`, whose copies share no storage
            return False
        root, views = root_of(tensor), 0
        if tensor is not root:
            views += holders_of(tensor) == 1
        if type(beside) is Tensor and beside is not tensor and base_of(beside) is root:
            views += holders_of(beside) == 1
        if tensors_sharing(memory) > 1 + views + aliases:
            return False
        others = holders_of(root) - 1 - views
        if others == 1 and root.requires_grad and root.is_leaf:  # a node that saved it would also hold AccumulateGrad
            return not self._saved_while_frozen.get(memory, False)
        return others == 0

    def needs_no_entry(self, tensor: Tensor, beside: object) -> bool:
        """Whether no report could ask about a write that makes no node. One may ask what has updated a parameter."""
        root = root_of(tensor)
        if type(root) is not Tensor or root.requires_grad or id(root) in self._data_aliases:
            return False
        return self._has_no_save(tensor, 0, beside) and not self._needs_values(tensor.untyped_storage())

    def _needs_values(self, memory: Memory) -> bool:
        history = self._log.find(memory)
        return bool(history and history.unguarded) or memory in self._numpy_aliases

    def is_data_alias(self, tensor: Tensor) -> bool:
        """Whether a tensor comes from `.data`, which gives it a version counter of its own."""
        return id(root_of(tensor)) in self._data_aliases

    def exposure(self, tensor: Tensor) -> Exposure:
        memory = memory_of(tensor)
        if self._needs_values(memory):
            return VALUES
        if type(tensor) in PLAIN_TENSORS and type(memory) is UntypedStorage and is_held_only_by_python(tensor, memory):
            return NOTHING
        return VERSION

    def is_harmless(self, tensor: Tensor) -> bool:
        """Whether a write to it can neither spoil a save nor be refused by autograd."""
        if self.may_be_saved(tensor):
            return False
        return not (tensor.is_leaf and tensor.requires_grad) and not tensor.is_inference()

    def needs_no_fix(self, tensor: Tensor) -> bool:
        """Whether a write to it is harmless, or sets up a parameter that no node has saved, as each new layer does."""
        if is_grad_enabled() or type(tensor) is not Parameter:
            return self.is_harmless(tensor)
        return not self.may_be_saved(tensor) and not tensor.is_inference()

    def may_be_saved(self, argument: Tensor) -> bool:
        """False where no node has saved an op's argument, so that the commonest writes need not be logged."""
        return type(argument) not in PLAIN_TENSORS or self.exposure(argument) is not NOTHING

    def prepare(
        self, tensor: Tensor, op: str, tick: int, moment: Moment, index: object = WHOLE
    ) -> tuple[History, Write] | None:
        """Describe a write that is about to happen. None for an inference tensor, which no node can save."""
        version = version_or_none(tensor)
        if version is None:
            return None
        memory, root = memory_of(tensor), root_of(tensor)
        history = self._log.of(memory)
        if index is not WHOLE and not is_basic_index(index):
            index = SCATTERED
        owner, layout, step = identity_of(root), layout_of(tensor), this_thread.state.step
        write = Write(tick, moment, op, version, version, owner, tensor.dtype, layout, index, step)
        if memory in self._numpy_aliases:
            self._numpy_aliases.release(memory, layout.span if layout else None, moment)
        if id(root) in self._data_aliases:
            write.route = "data"
            if maker := self._makers.get(memory, None):
                maker.hidden_write = moment
        if type(memory) is UntypedStorage:
            # A tensor outside the graph may be an alias with a version counter of its own, as `.data` is.
            is_doubtful = root.is_leaf and tensors_sharing(memory) > (1 if root is tensor else 2)
            if write.route and self.is_unsaved(tensor):
                write.spoils_nothing = True
            elif write.route or history.unguarded or (is_doubtful and not self.is_unsaved(tensor)):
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
        if write.step is None:
            self.count += 1
        if write.snapshot or write.spoils_nothing or not bumped:
            self._log.add_escape(history, write)

    def observed(self, tensor: Tensor, op: str, tick: int, moment: Moment, before: int) -> None:
        """Log a write that has shown only in the tensor's version."""
        write = Write(
            tick=tick,
            moment=moment,
            op=op,
            before=before,
            after=version_or_none(tensor) or 0,
            owner=identity_of(root_of(tensor)),
            dtype=tensor.dtype,
            layout=layout_of(tensor),
            step=this_thread.state.step,
        )
        history = self._log.of(memory_of(tensor))
        if write.step is None:
            self.count += 1
        if self.is_data_alias(tensor):
            write.route = "data"
        else:
            history.add(write)
        if write.route or history.unguarded:
            self._log.add_escape(history, write)

    def rebind(self, tensor: Tensor, new: Tensor, tick: int, now: Callable[[], Moment]) -> None:
        """Log `tensor.data = new`, which is about to happen."""
        if not (can_snapshot(tensor) and can_snapshot(new)):
            return
        memory, layout, new_layout = memory_of(tensor), layout_of(tensor), layout_of(new)
        if layout is None or new_layout is None or not isinstance(memory, UntypedStorage):
            return
        same_memory = memory is memory_of(new)
        if same_memory and layout == new_layout:
            return
        old_form = (tensor.dtype, tensor.device, layout.shape, layout.strides)
        new_form = (new.dtype, new.device, new_layout.shape, new_layout.strides)
        if same_memory or old_form != new_form:
            self._log.forget_rebindings(identity_of(tensor))  # its old values can no longer be compared
            return
        write = Write(
            tick=tick,
            moment=now(),
            op="data=",
            before=0,
            after=0,
            owner=identity_of(tensor),
            dtype=tensor.dtype,
            layout=layout,
            step=this_thread.state.step,
            route="rebind",
            spoils_nothing=self.is_unsaved(tensor),
            moved_to=self._log.operand(new),
        )
        if maker := _maker_of(tensor):
            maker.hidden_write = write.moment
        if not write.spoils_nothing:
            write.snapshot = Snapshot.take(memory, tensor.dtype, layout.span)
        self._log.add_rebinding(write, memory, shift=new_layout.offset - layout.offset)
        if write.step is None:
            self.count += 1

    def _snapshot(self, tensor: Tensor, storage: UntypedStorage, history: History, write: Write) -> None:
        """Give a write the values that it is about to replace, where they are worth their cost."""
        if write.layout is None or not can_snapshot(tensor):
            return
        try:
            span = (write.region or write.layout).span
        except (IndexError, ValueError):  # the write itself is about to raise
            return
        is_known_to_escape = write.route or history.unguarded
        if not is_known_to_escape and len(span) > _largest_doubtful(root_of(tensor), storage):
            return
        if not self._repeats_last_escape(history, write, span):
            write.snapshot = Snapshot.take(storage, tensor.dtype, span)

    def _repeats_last_escape(self, history: History, write: Write, span: range) -> bool:
        """Whether the same write was just made. With no node made in between, its snapshot serves for both."""
        if history.escapes is None:
            return False
        previous = history.escapes.writes[-1]
        if previous.snapshot is None or previous.tick <= self.last_node:
            return False
        return previous.moment.stack is write.moment.stack and previous.snapshot.span == span


def _maker_of(tensor: Tensor) -> Moment | None:
    """When the node behind a tensor was made. None within a custom Function, whose own backward answers for it."""
    node = root_of(tensor).grad_fn
    if node is None or is_in_custom_forward():
        return None
    free_in_a_loop(node)
    return moment_of(node)


def _largest_doubtful(root: Tensor, storage: UntypedStorage) -> int:
    """The longest span that is worth a snapshot on a mere doubt. A buffer's own views leave very little."""
    has_only_views = not root.requires_grad and tensors_sharing(storage) <= holders_of(root)
    return EXACT_UP_TO if has_only_views else _LARGEST_DOUBTFUL
