"""Finds the write that took a saved tensor past its saved version."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._compat.torch_private import identity_of
from ..._record.reader import History, Moment, Operand, Reader, Write, moment_of
from ..._util.tensors import PLAIN_TENSORS, is_broken_view
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import StaleTensor
from ..graph.torch_messages import StaleMessage
from ..names.names import Names


class _Writer(NamedTuple):
    """An op that wrote to a tensor, though the log does not have the write."""

    op: str
    moment: Moment


def blame(reader: Reader, stale: StaleTensor, graph: LiveGraph, names: Names | None = None) -> None:
    """Fill in `stale.write`; and `stale.saved`, where it is only the write that identifies the tensor."""
    saved_at = stale.saved_at(graph)
    writes = stale.saved.history.leaving(stale.versions.saved) if stale.saved else []
    if not writes and stale.message and not _history_is_complete(stale):
        writes = _matching_in_log(reader, stale, stale.message, saved_at)
    if len(writes) > 1:
        writes = _on_same_counter(writes, stale, saved_at)
    if writes:
        stale.write = writes[0]
    elif saved_at is not None:
        stale.write = _unlogged_write(stale, saved_at, names)


def _history_is_complete(stale: StaleTensor) -> bool:
    """Whether we have the one history that all the tensor's aliases share, so that no other can hold the write."""
    if stale.saved is None:
        return False
    root = stale.root
    return root is None or (root.layout is torch.strided and type(root) in PLAIN_TENSORS)


def _on_same_counter(writes: list[Write], stale: StaleTensor, saved_at: Moment | None) -> list[Write]:
    """The likely ones among writes to aliases of one storage, which may have version counters of their own."""
    if stale.root is not None:
        owner = identity_of(stale.root)
        if own := [write for write in writes if write.owner == owner]:
            return own
    return [write for write in writes if write.recalled or _may_follow(write, saved_at)]


def _may_follow(write: Write, saved_at: Moment | None) -> bool:
    return saved_at is None or write.moment.tick >= saved_at.tick


def _matching_in_log(reader: Reader, stale: StaleTensor, message: StaleMessage, saved_at: Moment | None) -> list[Write]:
    """The one logged write that fits everything in the message. With writes from several places, we cannot tell."""
    matches = []
    for history in reader.histories():
        if not history.ends_at(message.versions.current):
            continue
        for write in history.leaving(message.versions.saved):
            if saved_at is None and write.tick < reader.started:
                continue  # an earlier check of the same code has left writes that fit just as well
            if _may_follow(write, saved_at) and _fits_shape(history, write, message.shape):
                matches.append((history, write))
    places = {write.moment.stack for _, write in matches}
    if len(places) != 1:
        return []
    history, write = matches[0]
    if len(matches) == 1 and stale.saved is None:
        has_saved_shape = write.layout is not None and write.layout.shape == message.shape
        stale.saved = Operand(
            history=history,
            version=message.versions.saved,
            layout=write.layout if has_saved_shape else None,
            is_parameter=write.step is not None,
            has_graph=bool(message.producer),
        )
    return [write]


def _fits_shape(history: History, write: Write, shape: tuple[int, ...] | None) -> bool:
    """Whether a tensor of this shape may be what was written to, a transpose of that, or all of its storage."""
    if shape is None:
        return False
    if write.layout is not None and sorted(write.layout.shape) == sorted(shape):
        return True
    memory = history.memory()
    if memory is None:
        return False
    if isinstance(memory, Tensor):
        return memory.shape == shape
    return memory.nbytes() == math.prod(shape) * write.dtype.itemsize


def _unlogged_write(stale: StaleTensor, saved_at: Moment, names: Names | None) -> Write | None:
    """A write that the mode did not see, worked out from what it left behind."""
    writer = _tracked_writer(stale, saved_at, names)
    if writer is None and _never_left_script(stale, saved_at):
        writer = _Writer("TorchScript", saved_at)
    if writer is None:
        return None
    return Write(
        tick=writer.moment.tick,
        moment=writer.moment,
        op=writer.op,
        before=stale.versions.saved,
        after=stale.versions.current,
        owner=0,
        dtype=torch.float32,  # not known, and not read
        layout=None,
    )


def _tracked_writer(stale: StaleTensor, saved_at: Moment, names: Names | None) -> _Writer | None:
    """The first write after the save, as the tensor's nodes tell it, if they account for every version."""
    aliases = [] if stale.root is None else [stale.root]
    if names and stale.saved:
        aliases += names.sharing(stale.saved.history.key)
    for tensor in aliases:
        writers = _writers_since(tensor, saved_at)
        if writers and len(writers) == stale.versions.current - stale.versions.saved:
            return writers[-1]
    return None


def _writers_since(tensor: Tensor, saved_at: Moment) -> list[_Writer]:
    """The ops behind a tensor since the save, latest first. A write that autograd tracks becomes the tensor's node."""
    if is_broken_view(tensor):
        return []
    writers = []
    node = tensor.grad_fn
    while node is not None:
        made = moment_of(node)
        if made is None or made.tick <= saved_at.tick:
            break
        writers.append(_Writer(name_of(node), made))
        node = node.next_functions[0][0] if node.next_functions else None
    return writers


def _never_left_script(stale: StaleTensor, saved_at: Moment) -> bool:
    """Whether the tensor is a result that a script neither took nor returned, so that only the script can write it."""
    saved = stale.saved
    if not saved_at.is_script or saved is None or saved.is_parameter or not stale.producer:
        return False
    return all(operand.history is not saved.history for operand in saved_at.operands)
