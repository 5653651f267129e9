"""Notes what the two runs of a non-reentrant checkpoint save, so that they can be compared."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._compat.torch_checkpoints import is_checkpoint_code, packs_for_forward, packs_for_recomputation
from .._compat.torch_private import MODULE_CALL, own_parameters, without_torch_function
from .._util.internal_errors import InternalErrors
from .._util.tracebacks import entries_of
from .events import CallStack, Moment, next_tick
from .stacks import CallStacks, this_thread

PackHook = Callable[[Tensor], Any]
UnpackHook = Callable[[Any], Tensor]
_Noted = tuple[Any, ...]  # the fields of a `CheckpointSave`; a plain tuple is quicker to make


class CheckpointSave(NamedTuple):
    """A tensor that an op inside a checkpoint has saved."""

    moment: Moment
    run_started: int  # the tick; in a loop, the earlier runs have the same stacks
    shape: tuple[int, ...] | None
    dtype: torch.dtype
    tensor: Tensor | None  # only of the recomputation, whose graph nothing else leads to
    was_training: bool | None  # the mode of the innermost module


class CheckpointRuns(NamedTuple):
    """The saves of a checkpoint's two runs. Torch stops the second once it has saved as much as the first."""

    first: list[CheckpointSave]
    second: list[CheckpointSave]


class Recomputations:
    """Wraps the saved-tensor hooks of checkpoints."""

    def __init__(self, stacks: CallStacks, internal_errors: InternalErrors) -> None:
        self._stacks = stacks
        self._internal_errors = internal_errors
        self.swapped_layer: Moment | None = None  # the latest op of a first run that another layer has repeated

    def followed(self, pack_hook: PackHook, unpack_hook: UnpackHook) -> tuple[PackHook, UnpackHook]:
        """Hooks that do the same as these, and note the saves if they are a checkpoint's."""
        if packs_for_forward(pack_hook):
            first: list[_Noted] = []
            unpack = functools.partial(_unpack, unpack_hook, first, self._compare_layers)
            return self._noting(pack_hook, first, keeps_tensors=False), unpack
        second = this_thread.state.recomputed
        if second is not None and packs_for_recomputation(pack_hook):
            return self._noting(pack_hook, second, keeps_tensors=True), unpack_hook
        return pack_hook, unpack_hook

    def _noting(self, pack_hook: PackHook, saves: list[_Noted], keeps_tensors: bool) -> PackHook:
        started = next_tick()

        def pack(tensor: Tensor) -> Any:
            __tracebackhide__ = True
            try:
                moment = this_thread.state.moment or self._stacks.glance(sys._getframe())  # a custom Function has none
                module = moment.stack.live_module()
                was_training = None if module is None else vars(module).get("training")
                with without_torch_function():
                    shape = None if tensor.is_nested else tensor.shape
                    saves.append(
                        (moment, started, shape, tensor.dtype, tensor if keeps_tensors else None, was_training)
                    )
            except Exception as error:
                self._internal_errors.note(error)
            return pack_hook(tensor)

        return pack

    def _compare_layers(self, first: list[_Noted], second: list[_Noted]) -> None:
        """Torch accepts a second run through other layers of the same shapes. Each place is compared once."""
        with self._internal_errors.contained():
            for (ours, *_), (theirs, *_) in zip(first, second, strict=False):
                if ours.visit == 1 and ours.stack.live_module() is not theirs.stack.live_module():
                    layers = _layer_in_checkpoint(ours.stack), _layer_in_checkpoint(theirs.stack)
                    if all(layer is not None and own_parameters(layer) for layer in layers):
                        self.swapped_layer = ours
                        return


def _layer_in_checkpoint(stack: CallStack) -> Module | None:
    """The innermost module that was running, unless that is one around the checkpoint."""
    inside = itertools.takewhile(lambda call: not is_checkpoint_code(call.code), stack.calls)
    return stack.live_module() if any(call.code is MODULE_CALL for call in inside) else None


def _unpack(
    unpack_hook: UnpackHook, first: list[_Noted], compare: Callable[[list[_Noted], list[_Noted]], None], packed: Any
) -> Tensor:
    """The unpack hook of a checkpoint, whose first call in a backward runs the recomputation."""
    __tracebackhide__ = True
    state = this_thread.state
    second: list[_Noted] = []
    outer, state.recomputed = state.recomputed, second
    try:
        tensor = unpack_hook(packed)
        if second:
            compare(first, second)
        return tensor
    except RuntimeError:
        # Only this frame holds the record, so its tensors live no longer than the traceback does.
        runs = CheckpointRuns(*([CheckpointSave(*noted) for noted in run] for run in (first, second)))  # noqa: F841
        raise
    finally:
        state.recomputed = outer
        second.clear()  # its tensors' nodes hold the pack hook, in a cycle that no collector can see


def runs_behind(error: BaseException) -> CheckpointRuns | None:
    """The runs of the innermost checkpoint that an error came out of, if a check saw its forward pass."""
    for entry in reversed(entries_of(error)):
        if entry.tb_frame.f_code is _unpack.__code__:
            runs: CheckpointRuns | None = entry.tb_frame.f_locals.get("runs")
            return runs
    return None
