"""Saves and restores tensors: their bytes, and what autograd knows about them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import TENSOR_HOOKS, set_version, unobserved
from ..._record.memory import flat_view, is_leaf, layout_of, memory_of, version_or_none

Swap = Callable[[Any], Any]


def save_storage(storage: UntypedStorage) -> Callable[[Swap], None]:
    if storage.device.type == "meta" or not storage.nbytes():
        return lambda _: None
    saved = flat_view(storage, torch.uint8).to("cpu", copy=True)  # a GPU has less memory to spare

    def restore(_: Swap) -> None:
        with unobserved():
            if storage.nbytes() != len(saved):
                storage.resize_(len(saved))
            present = flat_view(storage, torch.uint8)
            if not (present.is_cpu and torch.equal(present, saved)):  # a mapped file may be read-only
                present.copy_(saved)

    return restore


def save_tensor(tensor: Tensor) -> Callable[[Swap], None]:
    has_storage = isinstance(memory_of(tensor), UntypedStorage)
    data = tensor.data if has_storage else tensor.data.clone()
    version, was_leaf, requires_grad = version_or_none(tensor), is_leaf(tensor), tensor.requires_grad
    gradient = tensor.grad if was_leaf or tensor.retains_grad else None
    hooks = {name: dict(getattr(tensor, name) or {}) for name in TENSOR_HOOKS}

    def restore(swap: Swap) -> None:
        with unobserved():
            if not has_storage:
                tensor.data = data.clone()
            elif memory_of(tensor) is not memory_of(data) or layout_of(tensor) != layout_of(data):
                tensor.grad, tensor.data = None, data
        if version is not None:
            set_version(tensor, version)
        if was_leaf and is_leaf(tensor) and tensor.requires_grad != requires_grad:
            tensor.requires_grad_(requires_grad)
        if is_leaf(tensor) or tensor.retains_grad:
            with contextlib.suppress(RuntimeError):  # its gradient gets its old shape back only later
                tensor.grad = gradient
        for name, saved in hooks.items():
            if (present := getattr(tensor, name)) is not None and present != saved:
                present.clear()
                present.update(saved)

    return restore
