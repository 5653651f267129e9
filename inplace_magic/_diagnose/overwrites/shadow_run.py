"""Measures whether a changed save matters to a custom Function, without running its backward a second time.

That backward is the user's code, which may count, print or free its `ctx`. So it runs once, and each torch op in it is
repeated on copies that start from the old values. Anything that cannot be repeated that way ends the attempt.
"""

from __future__ import annotations

import types
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from ..._compat.torch_private import (
    Node,
    active_modes,
    pop_mode,
    push_mode,
    set_grad_mode,
    unobserved,
    without_dispatch_modes,
    without_torch_function,
)
from ..._util.snapshots import can_snapshot
from ..._util.tensors import flat_view, memory_of, tensors_in
from .gradient_effect import largest_error, passed_on, values_before
from .silent import Change

_PLAIN_VALUES = (type(None), type(...), bool, int, float, complex, str, torch.Size)
_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_BUILT_IN = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_PYTHON_OPS = (Tensor.split.__module__, "torch.functional", "torch.nn.functional")


class _CannotFollow(Exception):
    """The backward has done something that cannot be repeated on copies."""


class ShadowRun(TorchFunctionMode):
    """Follows one run of a custom Function's backward, and computes what it would have returned."""

    def __init__(self, node: Node, gradients: Sequence[Tensor | None]) -> None:
        self._node = node
        self._changes: list[Change] = []
        self._inputs: dict[int, object] = {}  # the memory that the backward is known to start from, by id
        self._storages: dict[int, UntypedStorage] = {}  # the copy of each of those
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}  # each real tensor and its copy, by the real one's id
        self._has_old_values = False  # then it is the copies that start from the new ones
        self._is_lost = False
        self.add_inputs([*gradients, *vars(node).values()])

    def add_inputs(self, values: Iterable[object]) -> None:
        """Note tensors that the backward is given. Any other may come from a kernel that no mode can see."""
        for tensor in tensors_in(values):
            memory = memory_of(tensor)
            self._inputs[id(memory)] = memory

    def add_save(self, saved: Tensor, given: Tensor) -> None:
        """Note a save that a hook has unpacked. Under `--keep-going`, the backward is given its old values."""
        self.add_inputs([given])
        if given is saved:
            return
        self._has_old_values = True
        with unobserved():
            present = torch.empty_like(given).copy_(saved)
        self._storages[id(memory_of(given))] = present.untyped_storage()

    def add_change(self, change: Change) -> None:
        """Have the copies start from the values before a change. The first one starts the run."""
        self._is_lost |= id(change.storage) in self._storages
        self._changes.append(change)
        if len(self._changes) == 1:
            push_mode(self)

    def finish(self, results: Sequence[Tensor | None]) -> float | None:
        """The relative error of the gradients that the backward has returned; None if that could not be measured."""
        if self in active_modes()[-1:]:
            pop_mode()
        if self._is_lost:
            return None
        try:
            with unobserved():
                real = passed_on(self._node, results)
                shadow = self._copied(real)
                return largest_error(shadow, real) if self._has_old_values else largest_error(real, shadow)
        except _CannotFollow:
            return None
        finally:
            self._stop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if is_dynamo_compiling() or self._is_lost or func is set_grad_mode:
            return func(*args, **kwargs)
        if _is_property(func):
            result = func(*args, **kwargs)
            if isinstance(result, Tensor):  # such as `.data` or `.T`; the others do not depend on values
                self._pair(result, self._repeat(func, args, kwargs))
            return result
        shadow = self._repeat(func, args, kwargs)  # first, since the real op may write to its arguments
        result = func(*args, **kwargs)
        self._pair(result, shadow)
        return result

    def _repeat(self, func: Any, args: Any, kwargs: dict[str, Any]) -> object:
        """An op's result on the copies. It draws the same random numbers that the real op will."""
        if self._is_lost or not _can_repeat(func):
            self._stop()
            return None
        try:
            with without_torch_function(), without_dispatch_modes(), torch.no_grad():
                copied_args = self._copied(args)
                copied_kwargs = {name: self._copied(value) for name, value in kwargs.items()}
                with _random_state_kept([*self._storages.values()], kwargs.get("device")):
                    return func(*copied_args, **copied_kwargs)
        except Exception:
            self._stop()
            return None

    def _pair(self, real: object, shadow: Any) -> None:
        """Note an op's two results. A number that differs would have sent the user's code another way."""
        if self._is_lost:
            return
        if isinstance(real, Tensor) and isinstance(shadow, Tensor):
            self._shadows[id(real)] = real, shadow
        elif isinstance(real, tuple | list) and type(real) is type(shadow) and len(real) == len(shadow):
            for each_real, each_shadow in zip(real, shadow, strict=True):
                self._pair(each_real, each_shadow)
        elif not _is_plain(real) or not _is_plain(shadow) or real != shadow:
            self._stop()

    def _copied(self, value: Any) -> Any:
        """An argument, with each tensor in it replaced by its copy."""
        if isinstance(value, Tensor):
            if id(value) not in self._shadows:
                self._shadows[id(value)] = value, self._copy_of_input(value)
            return self._shadows[id(value)][1]
        if type(value) in (tuple, list):
            return type(value)(map(self._copied, value))
        if type(value) is slice:
            return slice(*self._copied((value.start, value.stop, value.step)))
        if not _is_plain(value):
            raise _CannotFollow
        return value

    def _copy_of_input(self, tensor: Tensor) -> Tensor:
        storage = memory_of(tensor)
        if id(storage) not in self._inputs or not isinstance(storage, UntypedStorage) or not can_snapshot(tensor):
            raise _CannotFollow
        if tensor.is_conj() or tensor.is_neg():
            raise _CannotFollow
        if id(storage) not in self._storages:
            self._storages[id(storage)] = self._as_it_was(storage)
        copy = tensor.new_empty(0)
        return copy.set_(self._storages[id(storage)], tensor.storage_offset(), tensor.shape, tensor.stride())

    def _as_it_was(self, storage: UntypedStorage) -> UntypedStorage:
        copy = flat_view(storage, torch.uint8).clone().untyped_storage()
        for change in self._changes:
            if change.storage is storage:
                old = values_before(change)
                if old is None:
                    raise _CannotFollow
                flat_view(copy, change.dtype)[change.span.start : change.span.stop] = old
        return copy

    def _stop(self) -> None:
        """Stop, and let go of every tensor. Torch copies a gradient that something else still holds."""
        self._is_lost = True
        self._shadows.clear()
        self._storages.clear()
        self._inputs.clear()


def _is_plain(value: object) -> bool:
    return type(value) in _PLAIN_VALUES or type(value) in _SETTINGS


def _is_property(func: Any) -> bool:
    return isinstance(func, types.MethodWrapperType) and func.__name__ == "__get__"


def _can_repeat(func: Any) -> bool:
    """Whether it is one of torch's own ops, whose result follows from its arguments."""
    name = getattr(func, "__name__", "")
    if "empty" in name or func is Tensor.backward:  # some kernel may be about to fill an empty tensor
        return False
    module = getattr(func, "__module__", None) or "torch"
    if isinstance(func, _BUILT_IN):
        return module.partition(".")[0] == "torch"
    return _is_property(func) or module in _PYTHON_OPS


def _random_state_kept(storages: Sequence[UntypedStorage], asked_for: Any) -> Any:
    """A context that puts back the random state of the CPU, and of the devices in use."""
    devices = {storage.device for storage in storages} | {torch.device(asked_for or "cpu")}
    accelerators = [device for device in devices if device.type != "cpu"]
    return torch.random.fork_rng(accelerators, device_type=accelerators[0].type if accelerators else "cpu")
