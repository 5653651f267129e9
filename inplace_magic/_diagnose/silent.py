"""Decides whether a save that passes torch's check holds other values than it did, and whether that matters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import FOREACH_COPY_OP, Node, is_custom, ran_in_training_mode, unobserved
from .._record.reader import (
    Moment,
    Reader,
    Write,
    probing,
)
from .._util.snapshots import Snapshot, can_snapshot
from .._util.tensors import Layout, flat_view, layout_of, memory_of, overlap

_NEGLIGIBLE = 1e-5
_RESTORING_OPS = ("copy_", "data=", FOREACH_COPY_OP, "__setitem__", "numpy")


@dataclass
class Change:
    write: Write
    storage: UntypedStorage
    dtype: torch.dtype
    span: range
    elements: Tensor | None  # which of the span differ; None for all
    old_values: Tensor | None  # of the span, where every change is known exactly


def find_change(
    reader: Reader, tensor: Tensor, node: Node, made: Moment | None, saved_at: int, now: Moment
) -> Change | None:
    """How the tensor differs from what it was at the tick `saved_at`."""
    storage = memory_of(tensor)
    writes = reader.escapes_after(saved_at, tensor, now)
    if writes and ran_in_training_mode(node):  # its gradient uses the batch's statistics
        writes = [write for write in writes if write.route != "batch_norm"]
    if writes and made and is_custom(node):  # its node is made before its forward runs, and its saves after
        writes = [write for write in writes if not write.moment.stack.is_inside(made.stack)]
    if not (writes and isinstance(storage, UntypedStorage) and can_snapshot(tensor)):
        return None
    layout = layout_of(tensor)
    if layout is None or not layout.size:
        return None
    with unobserved():
        return _compare(storage, layout, tensor.dtype, [write for write in writes if write.dtype == tensor.dtype])


def _compare(storage: UntypedStorage, layout: Layout, dtype: torch.dtype, writes: list[Write]) -> Change | None:
    """Each element is judged by the first snapshot that covers it, which holds its value as it was saved."""
    span = layout.span
    undecided = layout.mask(span)
    change, exact = None, True
    for position, write in enumerate(writes):
        snapshot = write.snapshot
        if snapshot is None:
            region, later = write.region, writes[position + 1 :]
            if undecided.any() and (region is None or region.overlaps(layout)):
                may_be_undone = any(other.op in _RESTORING_OPS for other in later)
                if change is None and may_be_undone:
                    return None
                return Change(change.write if change else write, storage, dtype, span, None, None)
            continue
        shared = overlap(snapshot.span, span)
        if not shared:
            continue
        changed = _changed_elements(snapshot, storage, span, undecided)
        undecided[_within(shared, span)] = False
        if not changed.any():
            continue
        if change is None:
            monitor = span.start + int(changed.to(torch.uint8).argmax())
            current = flat_view(storage, dtype)[span.start : span.stop]
            old_values = current.clone() if snapshot.block == 1 else None
            change = Change(_first_to_change(monitor, writes[position:]), storage, dtype, span, changed, old_values)
        assert change.elements is not None
        change.elements |= changed
        exact &= snapshot.block == 1
        if exact and change.old_values is not None:
            part, then = change.old_values[_within(shared, span)], snapshot.values[_within(shared, snapshot.span)]
            part.copy_(torch.where(changed[_within(shared, span)].to(part.device), then, part))
    if change and not exact:
        change.old_values = None
    return change


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _changed_elements(snapshot: Snapshot, storage: UntypedStorage, span: range, candidates: Tensor) -> Tensor:
    """A changed block counts only if it lies wholly among the candidates."""
    result = torch.zeros_like(candidates)
    blocks = snapshot.changes(storage)
    if blocks.any():
        shared = overlap(snapshot.span, span)
        inside = torch.ones(len(blocks) * snapshot.block, dtype=torch.bool, device="cpu")
        inside[: len(snapshot.span)] = False
        inside[_within(shared, snapshot.span)] = candidates[_within(shared, span)]
        counted = blocks & inside.view(-1, snapshot.block).all(1)
        result[_within(shared, span)] = counted.repeat_interleave(snapshot.block)[_within(shared, snapshot.span)]
    return result


def _first_to_change(element: int, writes: list[Write]) -> Write:
    """Pass over writes that left the element as it was, as a later snapshot of it shows."""
    culprit = writes[0]
    first = culprit.snapshot
    assert first is not None
    for write in writes[1:]:
        later = write.snapshot
        if later is None:
            return write  # it certainly changed something, which cannot be said of the one before
        if element not in later.span:
            continue
        if first.block == later.block == 1:
            ours, theirs = first.values[element - first.span.start], later.values[element - later.span.start]
            is_same = bool(ours == theirs)
        else:
            block = (element - first.span.start) // first.block
            is_same = later.span == first.span and not first.differs_from(later)[block]
        if not is_same:
            break
        culprit = write
    return culprit


def effect_on_gradient(node: Node, gradients: Sequence[Tensor | None], change: Change) -> float | None:
    """Run the node on the old values and on the new, and return the relative error; None if we cannot.

    Many nodes save a tensor that they do not need, or need only its shape or its signs. Where the old values are
    not known, other values stand in for them, which still shows whether the gradient depends on them.
    """
    if is_custom(node):  # its backward is the user's code
        return None
    with unobserved(), probing():
        memory = flat_view(change.storage, change.dtype)[change.span.start : change.span.stop]
        current, old = memory.clone(), change.old_values
        if old is None:
            if not current.is_floating_point():
                return None
            old = 0.25 - 0.5 * current if (current < 0).any() else 0.25 + 0.5 * current
            old = old if change.elements is None else torch.where(change.elements.to(old.device), old, current)
        wrong = _results(node, gradients)
        try:
            memory.copy_(old)
            right = _results(node, gradients)
        finally:
            memory.copy_(current)
        return max((_relative_error(*pair) for pair in zip(wrong, right, strict=True)), default=0.0)


def _results(node: Node, gradients: Sequence[Tensor | None]) -> list[Tensor]:
    results = node(*gradients)
    results = results if isinstance(results, tuple) else (results,)
    needed = [following is not None for following, _ in node.next_functions]
    return [r.to_dense().clone() for r, is_needed in zip(results, needed, strict=True) if is_needed and r is not None]


def _relative_error(wrong: Tensor, right: Tensor) -> float:
    if not (wrong.isfinite().all() and right.isfinite().all()):
        return 0.0 if torch.allclose(wrong, right, equal_nan=True) else math.inf
    difference, size = float((wrong - right).abs().float().norm()), float(right.abs().float().norm())
    if difference <= size * max(_NEGLIGIBLE, torch.finfo(right.dtype).eps):
        return 0.0
    return difference / size if size else math.inf
