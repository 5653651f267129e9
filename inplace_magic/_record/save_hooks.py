"""Saved-tensor hooks switch torch's version check off, so we wrap the program's own and check in its place."""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import (
    DISABLE_SAVE_HOOKS,
    ENABLE_SAVE_HOOKS,
    PUSH_SAVE_HOOKS,
    base_of,
    is_custom,
    is_in_backward,
    is_tracing,
    pop_outermost_save_hooks,
    push_save_hooks,
    saves_before_filling,
    sequence_number,
    take_save_hooks,
    tensors_sharing,
    unobserved,
    without_torch_function,
)
from .._util.deep_graphs import free_in_a_loop, unlink_from_parents, unpacking_node
from .._util.internal_errors import InternalErrors
from .._util.patching import replaced
from .._util.snapshots import can_snapshot, is_nearly
from .._util.tensors import memory_of, root_of, version_or_none
from .events import Operand, next_tick
from .log import WriteLog
from .recomputation import Recomputations
from .stacks import this_thread

_WRAPS = "inplace_magic_wraps"  # the attribute in which our unpack hook has the program's pair
_MOST_PACKED_VERSIONS = 64
_MOST_WATCHED_COPIES = 64  # the newest ones; a program lets go of most results within a few ops
_SMALLEST_WATCHED = 1 << 12  # elements


class Opaque(Exception):
    """Raised in place of running the program's unpack hook when it is only we who read a save."""


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """Within this it is we who read saves, not backward, so no unpack hook of the program's runs."""
    state = this_thread.state
    was_probing, state.probing = state.probing, True
    try:
        yield
    finally:
        state.probing = was_probing


class Packed:
    """What the program's pack hook returned, and what it was given."""

    __slots__ = ("__weakref__", "copy", "hooks_entered", "made_by", "payload", "saved", "tick", "unpacked")

    def __init__(self, tensor: Tensor, saved: Operand, copy: Tensor | None, hooks_entered: int) -> None:
        self.hooks_entered = hooks_entered  # a tick
        self.made_by = _number_of_maker(tensor)
        self.payload: object = None
        self.saved = saved
        self.copy = copy  # under `keeping_copies`
        self.unpacked: Tensor | None = None  # while its node is judged, which must not run the hook again
        self.tick = next_tick()
        history = saved.history
        history.add_unguarded(self)
        if history.packed_at is None or len(history.packed_at) > _MOST_PACKED_VERSIONS:
            history.packed_at = {}
        history.packed_at[saved.version] = self.tick


@dataclass
class Kept:
    """A save for which `keeping_copies` holds the values that the forward pass saw."""

    copy: Tensor | None  # None once nothing can change the original any more
    alias: Tensor  # shares the original's memory and version counter
    saved: Operand
    root: weakref.ref[Tensor]
    made_by: int | None  # see `_number_of_maker`


class SaveHooks:
    """Wraps the program's saved-tensor hooks, and adds our own for `--keep-going`."""

    def __init__(
        self,
        log: WriteLog,
        recomputations: Recomputations,
        internal_errors: InternalErrors,
        on_unpack: Callable[[Packed, Tensor, Tensor], None],
        on_kept: Callable[[Kept, Tensor], None],
    ) -> None:
        self._internal_errors = internal_errors
        self._on_unpack = on_unpack
        self._on_kept = on_kept
        self._log = log
        self._recomputations = recomputations
        self._keeps_copies = False
        self._watched: deque[weakref.ref[Kept]] = deque(maxlen=_MOST_WATCHED_COPIES)

    @contextlib.contextmanager
    def wrapped(self) -> Iterator[None]:
        """Wrap every pair of hooks that the program pushes, and those that it has pushed already."""
        try:
            for hooks in take_save_hooks():
                self._push(*hooks)
            with replaced(PUSH_SAVE_HOOKS, self._push):
                yield
        finally:
            for pack_hook, unpack_hook in take_save_hooks():
                is_wrapped = is_wrapped_hook(unpack_hook)
                push_save_hooks(*(getattr(unpack_hook, _WRAPS) if is_wrapped else (pack_hook, unpack_hook)))

    def _push(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        # The compiler reads hooks that are graphs, and inlines them.
        if is_tracing() or not (callable(pack_hook) and callable(unpack_hook)) or _is_graph(pack_hook):
            push_save_hooks(pack_hook, unpack_hook)
            return
        entered = next_tick()
        programs_hooks = pack_hook, unpack_hook
        pack_hook, unpack_hook = self._recomputations.followed(pack_hook, unpack_hook)

        def pack(tensor: Tensor) -> Any:
            __tracebackhide__ = True
            packed = self._describe(tensor, entered)  # first, since a checkpoint's hook raises to stop early
            payload = pack_hook(tensor)
            if packed is None:
                return payload
            packed.payload = payload
            return packed

        def unpack(packed: Any) -> Any:
            __tracebackhide__ = True
            if this_thread.state.probing:
                if type(packed) is not Packed or packed.unpacked is None:
                    raise Opaque
                return packed.unpacked
            if type(packed) is not Packed:
                return unpack_hook(packed)
            tensor: object = unpack_hook(packed.payload)
            if not isinstance(tensor, Tensor):
                return tensor
            given = tensor if packed.copy is None else _values_for_the_program(tensor, packed.copy)
            self._on_unpack(packed, tensor, given)
            return given

        setattr(unpack, _WRAPS, programs_hooks)
        push_save_hooks(pack, unpack)

    def _describe(self, tensor: Tensor, hooks_entered: int) -> Packed | None:
        """A record of a tensor that the program's hook is about to pack; None where we must leave it alone."""
        if is_tracing():
            return None
        with self._internal_errors.contained(), without_torch_function():
            if is_in_backward() and not torch.is_anomaly_enabled():  # the program's own setting
                unlink_from_parents(root_of(tensor).grad_fn)
            copy = tensor.detach().clone() if self._keeps_copies else None
            return Packed(tensor, self._log.operand(tensor), copy, hooks_entered)
        return None

    @contextlib.contextmanager
    def keeping_copies(self) -> Iterator[None]:
        """Let every backward see the values that its forward saw."""
        disable, enable = getattr(*DISABLE_SAVE_HOOKS), getattr(*ENABLE_SAVE_HOOKS)
        pushed = False

        def set_pushed(wanted: bool) -> None:
            nonlocal pushed
            if wanted and not pushed:
                for hooks in [(self._keep, self.read_kept), *take_save_hooks()]:  # the program's stay on top
                    push_save_hooks(*hooks)
            elif pushed and not wanted:
                pop_outermost_save_hooks()
            pushed = wanted

        def step_aside(*args: Any) -> None:  # `torch.func` refuses to run under hooks
            set_pushed(False)
            disable(*args)

        def come_back() -> None:
            enable()
            set_pushed(True)

        with replaced(DISABLE_SAVE_HOOKS, step_aside), replaced(ENABLE_SAVE_HOOKS, come_back):
            set_pushed(True)
            self._keeps_copies = True
            try:
                yield
            finally:
                self._keeps_copies = False
                set_pushed(False)

    def _keep(self, tensor: Tensor) -> Kept | Tensor:
        """The pack hook of `keeping_copies`."""
        if is_tracing():
            return tensor
        with without_torch_function():
            self._drop_needless_copies()
            alias = tensor.detach()
            kept = Kept(
                copy=alias.clone(),
                alias=alias,
                saved=self._log.operand(tensor),
                root=weakref.ref(root_of(tensor)),
                made_by=_number_of_maker(tensor),
            )
            if _is_worth_watching(alias):
                self._watched.append(weakref.ref(kept))
        return kept

    def _drop_needless_copies(self) -> None:
        """Free each copy whose original is intact and held only by saves, so that a graph is not in memory twice."""
        watched = [kept for reference in list(self._watched) if (kept := reference())]
        saves = Counter(id(kept.alias.untyped_storage()) for kept in watched)
        self._watched.clear()
        for kept in watched:
            storage = kept.alias.untyped_storage()
            if tensors_sharing(storage) > saves[id(storage)]:
                self._watched.append(weakref.ref(kept))
            elif kept.copy is not None and storage.nbytes() and torch.equal(kept.alias, kept.copy):
                kept.copy = None

    def read_kept(self, kept: Kept | Tensor) -> Tensor:
        """The unpack hook of `keeping_copies`."""
        if not isinstance(kept, Kept):
            return kept
        is_stale = (version_or_none(kept.alias) or 0) != kept.saved.version
        if this_thread.state.probing:
            if is_stale:
                raise Opaque
            return kept.alias
        node, given = unpacking_node(), kept.alias if kept.copy is None else kept.copy
        if not is_stale and saves_before_filling(node):
            given = kept.alias
        elif node is None or is_custom(node):
            given = _values_for_the_program(kept.alias, given)
        self._on_kept(kept, given)
        return given


def _values_for_the_program(original: Tensor, copy: Tensor) -> Tensor:
    """What a backward that may be the program's own code gets for a save: the original, unless that is overwritten.

    Such code may write to what it is given. A reversible network restores the input of the block before it that way.
    """
    if original is copy:
        return original
    with unobserved():
        if not can_snapshot(original) or (original.shape, original.dtype) != (copy.shape, copy.dtype):
            return copy.clone()
        is_freed = not original.untyped_storage().nbytes()  # and the program is about to fill it again
        if is_freed or (original.device == copy.device and is_nearly(original, copy)):
            return original
        return copy.clone()


def _is_worth_watching(alias: Tensor) -> bool:
    """Whether it is large, and in memory that only tensors can reach. NumPy's memory cannot be resized."""
    is_plain = type(alias) is Tensor and alias.layout is torch.strided and not (alias.is_meta or alias.is_nested)
    if not is_plain or alias.numel() < _SMALLEST_WATCHED:
        return False
    storage = memory_of(alias)
    return isinstance(storage, UntypedStorage) and storage.resizable()


def _number_of_maker(tensor: Tensor) -> int | None:
    """The sequence number of a tensor's node, which tells later whether a node saved its own result.

    Keeping the node itself would make a cycle. A view is not asked: see `root_of`.
    """
    if base_of(tensor) is not None or tensor.grad_fn is None:
        return None
    free_in_a_loop(tensor.grad_fn)
    return sequence_number(tensor.grad_fn)


def _is_graph(hook: object) -> bool:
    return isinstance(hook, torch.fx.GraphModule)


def is_wrapped_hook(unpack_hook: object) -> bool:
    """Whether an unpack hook is one of the program's that we have wrapped."""
    return isinstance(unpack_hook, FunctionType) and hasattr(unpack_hook, _WRAPS)


def is_our_hook(unpack_hook: object) -> bool:
    """Whether an unpack hook is that of `keeping_copies`, which is safe to run while `probing`."""
    return getattr(unpack_hook, "__func__", None) is SaveHooks.read_kept
