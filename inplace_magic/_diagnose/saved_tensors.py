"""Reads what nodes have saved, without running any hook of the program's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._compat import torch_private
from .._compat.torch_private import Node
from .._record.reader import (
    Opaque,
    Operand,
    Reader,
    Write,
    is_our_hook,
)
from .._util.tensors import root_of, shape_of, version_or_none
from .live_graph import LiveGraph
from .torch_messages import FREED, StaleMessage, read_stale, text_of


class Save(NamedTuple):
    slot: str
    tensor: Tensor | None
    stale: StaleMessage | None = None


@dataclass
class StaleTensor:
    """A save whose tensor was written to afterwards."""

    node: int | None
    slot: str | None = None
    saved: Operand | None = None  # None where the tensor could not be identified
    root: Tensor | None = None  # the saved tensor's base, where we can reach it
    versions: tuple[int, int] | None = None  # saved, current
    message: StaleMessage | None = None
    write: Write | None = None
    gradient_error: float | None = None

    @classmethod
    def of(cls, reader: Reader, graph: LiveGraph, node: int, save: Save) -> StaleTensor:
        stale_tensor = cls(node, save.slot, message=save.stale)
        if save.tensor is not None:
            saved, root = reader.operand(save.tensor), root_of(save.tensor)
            stale_tensor.saved, stale_tensor.root, stale_tensor.versions = saved, root, (saved.version, saved.version)
            # A tensor that has passed through hooks no longer knows its base.
            is_detached = save.stale is not None and not torch_private.CAN_PEEK
            if (is_detached or saved.has_graph) and (leaf := graph.leaf_holding(save.tensor)) is not None:
                stale_tensor.saved, stale_tensor.root = replace(saved, is_parameter=True, has_graph=False), leaf
            elif is_detached and type(root) is Tensor and root.layout is torch.strided:
                stale_tensor.root = None
        if save.stale:
            stale_tensor.versions = (save.stale.saved_version, save.stale.current_version)
        return stale_tensor


def read_saves(node: Node) -> list[Save]:
    """Those that pass torch's check. Call it while `probing`."""
    saves = []
    for slot in torch_private.save_slots(node):
        try:
            if torch_private.can_read(node, slot, is_our_hook):
                saves += [Save(slot, tensor) for tensor in torch_private.unpack(node, slot) if tensor is not None]
        except (Opaque, RuntimeError):
            continue
    return saves


def stale_saves(node: Node) -> list[Save]:
    """Call it while `probing`, and only once backward has failed: before 2.10 it alters the node."""
    saves: list[Save] = []
    for slot in torch_private.save_slots(node):
        try:
            if not torch_private.is_never_written(node, slot) and torch_private.can_read(node, slot, is_our_hook):
                torch_private.unpack(node, slot)
        except (Opaque, RuntimeError) as error:
            saves += _identified(node, slot, message) if (message := read_stale(error)) else []
    return saves


def freed_slots(node: Node) -> list[str]:
    freed = []
    for slot in torch_private.save_slots(node):
        try:
            if not torch_private.unpack_hooks(node, slot):
                torch_private.unpack(node, slot)
        except (RuntimeError, Opaque) as error:
            freed += [slot] if FREED in text_of(error) else []
    return freed


def _identified(node: Node, slot: str, first: StaleMessage) -> Iterator[Save]:
    """A slot can hold a list, of which torch's message describes the first stale one."""
    tensors = torch_private.peek(node, slot, first.text)
    errors = torch_private.unpack_each(node, slot) if len(tensors) > 1 else None
    if errors is not None:
        messages = [read_stale(error) if error else None for error in errors]
        yield from (Save(slot, tensor, message) for tensor, message in zip(tensors, messages, strict=True) if message)
        return
    described = (first.shape, first.current_version)
    fitting = [t for t in tensors if t is not None and (shape_of(t), version_or_none(t)) == described]
    yield Save(slot, tensors[0] if len(tensors) == 1 else fitting[0] if len(fitting) == 1 else None, first)
