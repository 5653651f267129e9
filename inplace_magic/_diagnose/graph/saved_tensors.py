"""Reads what nodes have saved. Call these while `probing`, so that no hook of the program's runs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._compat import torch_private
from ..._compat.torch_private import Node
from ..._record.reader import Moment, Opaque, Operand, Reader, Write, is_our_hook, is_wrapped_hook
from ..._util.tensors import Layout, root_of, shape_of, version_or_none
from .live_graph import LiveGraph
from .torch_messages import StaleMessage, Versions, met_freed_graph, read_stale


class Save(NamedTuple):
    """One tensor that a node holds."""

    slot: str
    tensor: Tensor | None  # None only for a stale one that could not be reached
    message: StaleMessage | None = None  # torch's error on reading it


@dataclass(kw_only=True)
class StaleTensor:
    """A save whose tensor was written to afterwards."""

    node: int | None  # its number in the graph
    versions: Versions
    slot: str | None = None
    saved: Operand | None = None  # None where the tensor could not be identified
    root: Tensor | None = None  # the saved tensor's base, where we can reach it
    message: StaleMessage | None = None
    write: Write | None = None  # the one to blame
    gradient_error: float | None = None
    is_unconfirmed: bool = False  # its values have changed, but the effect on the gradient could not be measured

    @classmethod
    def of(cls, reader: Reader, graph: LiveGraph, node: int, save: Save) -> StaleTensor:
        """From a save that torch refuses to read, or one whose values have changed unnoticed."""
        message = save.message
        if save.tensor is None:
            assert message is not None
            return cls(node=node, slot=save.slot, versions=message.versions, message=message)

        saved = reader.operand(save.tensor)
        root: Tensor | None = root_of(save.tensor)
        is_detached = torch_private.has_lost_its_base(is_peeked=message is not None)
        leaf = graph.leaf_holding(save.tensor)
        # A leaf of the graph that needs no gradient now has been frozen since the forward pass.
        if leaf is not None and (is_detached or saved.has_graph or not leaf.requires_grad):
            saved = replace(saved, is_parameter=True, has_graph=False)
            root = leaf
        elif is_detached and type(root) is Tensor and root.layout is torch.strided:
            root = None
        versions = message.versions if message else Versions(saved=saved.version, current=saved.version)
        return cls(node=node, slot=save.slot, versions=versions, message=message, saved=saved, root=root)

    @property
    def layout(self) -> Layout | None:
        return self.saved.layout if self.saved else None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of what was saved, which may be a view of the user's tensor."""
        if self.message:
            return self.message.shape
        return tuple(self.layout.shape) if self.layout else None

    @property
    def producer(self) -> str | None:
        """The node that torch's message says made the tensor."""
        return self.message.producer if self.message else None

    @property
    def exact_write(self) -> Write | None:
        """The write to blame, unless an earlier one from the same place stands in for it."""
        if self.write is None or self.write.recalled:
            return None
        return self.write

    def saved_at(self, graph: LiveGraph) -> Moment | None:
        return None if self.node is None else graph.moments[self.node]


def read_saves(node: Node) -> list[Save]:
    """The saves of a node that pass torch's check."""
    saves = []
    for slot in torch_private.save_slots(node):
        try:
            if torch_private.can_read(node, slot, is_our_hook):
                saves += [Save(slot, tensor) for tensor in torch_private.unpack(node, slot) if tensor is not None]
        except (Opaque, RuntimeError):
            continue
    return saves


def has_hooked_saves(node: Node) -> bool:
    """Whether a node may get some save from an unpack hook."""
    return any(torch_private.may_have_hooks(node, slot) for slot in torch_private.save_slots(node))


def has_unwatched_saves(node: Node) -> bool:
    """Whether a node has a save under hooks that no check has wrapped, so that nothing compares its version."""
    hooks = (hook for slot in torch_private.save_slots(node) for hook in torch_private.unpack_hooks(node, slot))
    return any(not is_our_hook(hook) and not is_wrapped_hook(hook) for hook in hooks)


def stale_saves(node: Node) -> list[Save]:
    """The saves that fail torch's check. Call it only once backward has failed: before 2.10 it alters the node."""
    saves: list[Save] = []
    for slot in torch_private.save_slots(node):
        try:
            if not torch_private.is_never_written(node, slot) and torch_private.can_read(node, slot, is_our_hook):
                torch_private.unpack(node, slot)
        except (Opaque, RuntimeError) as error:
            if message := read_stale(error):
                saves += _stale_in_slot(node, slot, message)
    return saves


def freed_slots(node: Node) -> list[str]:
    """The slots of a node that an earlier backward has emptied."""
    freed = []
    for slot in torch_private.save_slots(node):
        try:
            if not torch_private.unpack_hooks(node, slot):
                torch_private.unpack(node, slot)
        except (Opaque, RuntimeError) as error:
            if met_freed_graph(error):
                freed.append(slot)
    return freed


def _stale_in_slot(node: Node, slot: str, first: StaleMessage) -> list[Save]:
    """The stale saves in a slot. It can hold a list, of which torch's message describes only the first stale one."""
    tensors = torch_private.peek(node, slot, first.text)
    if len(tensors) == 1:
        return [Save(slot, tensors[0], first)]
    errors = torch_private.unpack_each(node, slot) if tensors else None
    if errors is None:
        return [Save(slot, _only_one_fitting(tensors, first), first)]
    saves = []
    for tensor, error in zip(tensors, errors, strict=True):
        if error and (message := read_stale(error)):
            saves.append(Save(slot, tensor, message))
    return saves


def _only_one_fitting(tensors: list[Tensor | None], message: StaleMessage) -> Tensor | None:
    """The tensor with the shape and version in the message, if there is just one."""
    fitting = []
    for tensor in tensors:
        if tensor is None:
            continue
        if shape_of(tensor) == message.shape and version_or_none(tensor) == message.versions.current:
            fitting.append(tensor)
    return fitting[0] if len(fitting) == 1 else None
