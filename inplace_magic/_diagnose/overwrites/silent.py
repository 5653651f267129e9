"""Decides whether a save that passes torch's check holds other values than it did."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import (
    FOREACH_COPY_OP,
    FSDP_GATHERING_FILE,
    Node,
    is_custom,
    ran_in_training_mode,
    unobserved,
)
from ..._record.reader import Moment, Reader, Write
from ..._util.snapshots import Elements, Snapshot
from ..._util.tensors import Layout, flat_view, overlap

_RESTORING_OPS = ("copy_", "data=", FOREACH_COPY_OP, "__setitem__", "numpy")


@dataclass
class Change:
    """How a span of a storage differs from what a node saved."""

    write: Write  # the one to blame
    storage: UntypedStorage
    dtype: torch.dtype
    span: range
    elements: Tensor | None = None  # which of the span differ; None for all
    old_values: Tensor | None = None  # of the span, where every change is known exactly

    def memory(self) -> Tensor:
        """The span itself, not a copy."""
        return flat_view(self.storage, self.dtype)[self.span.start : self.span.stop]


def find_change(
    reader: Reader, saved: Elements, node: Node, *, made: Moment | None, saved_at: int, now: Moment
) -> Change | None:
    """How a node's saved tensor differs from what it was at the tick `saved_at`. `made` is when the node was made."""
    writes = reader.escapes_after(saved_at, saved, now)
    if not writes:
        return None
    if ran_in_training_mode(node):  # its gradient uses the batch's statistics
        writes = [write for write in writes if write.route != "batch_norm"]
    if made and is_custom(node):  # its node is made before its forward runs, and its saves after
        writes = [write for write in writes if not _is_in_own_forward(write, made)]
    writes = [write for write in writes if write.dtype == saved.dtype and not _refills_parameter(write)]
    writes = [write for write in writes if not _repeats_in_backward(write)]

    storage, layout = saved.memory, saved.layout
    if not writes or not isinstance(storage, UntypedStorage) or not saved.is_readable:
        return None
    if layout is None or not layout.size or storage.nbytes() < layout.span.stop * saved.dtype.itemsize:
        return None
    with unobserved():
        return _compare(storage, layout, saved.dtype, writes)


def _is_in_own_forward(write: Write, call: Moment) -> bool:
    """Whether this very call of a custom Function wrote, and not a later call from the same line."""
    writer = write.custom_call
    is_later_call = writer is not None and writer is not call and writer.stack is call.stack
    return write.moment.stack.is_inside(call.stack) and not is_later_call


def _repeats_in_backward(write: Write) -> bool:
    """Whether a write goes without a snapshot because the one before it has one. Alone, it may be undoing others."""
    return write.in_backward and write.route == "data" and write.snapshot is None


def _refills_parameter(write: Write) -> bool:
    """Whether FSDP gathers its shards. What that replaces is fresh memory, and not the values that were saved."""
    return any(FSDP_GATHERING_FILE.search(call.code.co_filename) for call in write.moment.stack.calls)


def _compare(storage: UntypedStorage, layout: Layout, dtype: torch.dtype, writes: list[Write]) -> Change | None:
    """The change that these writes have made to a tensor, if any.

    Each element is judged by the first snapshot that covers it, which holds its value as it was saved.
    """
    span = layout.span
    undecided = layout.mask(span)
    may_be_inverted = writes[-1].in_backward and not writes[0].in_backward
    change = None
    for position, write in enumerate(writes):
        snapshot = write.snapshot
        if snapshot is None:
            if not (undecided.any() and _may_touch(write, layout)):
                continue
            # With no values to compare, we take it that all have changed, unless they may have been put back.
            if change is not None:
                return Change(change.write, storage, dtype, span)
            if any(later.op in _RESTORING_OPS for later in writes[position + 1 :]):
                return None
            return Change(write, storage, dtype, span)

        shared = overlap(snapshot.span, span)
        if not shared:
            continue
        changed = _changed_elements(snapshot, snapshot.changes(storage, may_be_inverted), span, undecided)
        undecided[_within(shared, span)] = False
        if not changed.any():
            continue
        if change is None:
            first_changed = span.start + int(changed.to(torch.uint8).argmax())
            culprit = _first_to_change(first_changed, writes[position:])
            change = Change(culprit, storage, dtype, span, elements=torch.zeros_like(changed))
            if snapshot.is_exact:
                change.old_values = change.memory().clone()
        _add_elements(change, changed, snapshot)
    return change


def _may_touch(write: Write, layout: Layout) -> bool:
    region = write.region
    return region is None or region.overlaps(layout)


def _add_elements(change: Change, changed: Tensor, snapshot: Snapshot) -> None:
    """Add elements to a change, with the values that the snapshot has for them."""
    assert change.elements is not None
    change.elements |= changed
    if not snapshot.is_exact:
        change.old_values = None
    if change.old_values is None:
        return
    shared = overlap(snapshot.span, change.span)
    part = change.old_values[_within(shared, change.span)]
    is_changed = changed[_within(shared, change.span)].to(part.device)
    then = snapshot.values[_within(shared, snapshot.span)]
    part.copy_(torch.where(is_changed, then, part))


def _within(part: range, whole: range) -> slice:
    """Where `part` is in a vector that covers `whole`."""
    return slice(part.start - whole.start, part.stop - whole.start)


def _changed_elements(snapshot: Snapshot, changed_blocks: Tensor, span: range, candidates: Tensor) -> Tensor:
    """A mask of the candidates in `span` that differ from the snapshot.

    A changed block counts only if it lies wholly among the candidates.
    """
    result = torch.zeros_like(candidates)
    if not changed_blocks.any():
        return result
    shared = overlap(snapshot.span, span)
    in_span, in_snapshot = _within(shared, span), _within(shared, snapshot.span)

    is_candidate = torch.zeros(len(changed_blocks) * snapshot.block, dtype=torch.bool, device="cpu")
    is_candidate[in_snapshot] = candidates[in_span]
    is_candidate[len(snapshot.span) :] = True  # what the last block lacks must not count against it
    counted_blocks = changed_blocks & is_candidate.view(-1, snapshot.block).all(1)
    result[in_span] = counted_blocks.repeat_interleave(snapshot.block)[in_snapshot]
    return result


def _first_to_change(element: int, writes: list[Write]) -> Write:
    """The write that changed an element. A later snapshot with its first value clears all the writes before."""
    culprit = writes[0]
    first = culprit.snapshot
    assert first is not None
    for write in writes[1:]:
        later = write.snapshot
        if later is None:
            return write  # it certainly changed something, which cannot be said of the one before
        if element not in later.span:
            continue
        if not _agree_on(element, first, later):
            break
        culprit = write
    return culprit


def _agree_on(element: int, first: Snapshot, later: Snapshot) -> bool:
    """Whether two snapshots show that an element had the same value."""
    if first.is_exact and later.is_exact:
        return bool(first.values[element - first.span.start] == later.values[element - later.span.start])
    if later.span != first.span:  # their blocks do not line up
        return False
    block = (element - first.span.start) // first.block
    return not first.differs_from(later)[block]
