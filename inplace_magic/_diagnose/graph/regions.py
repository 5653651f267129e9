"""Describes one view of a storage in terms of another, as the user would index it."""

from __future__ import annotations

from typing import Literal

from ..._util.tensors import Layout

Relation = Literal["transpose", "slice", "view"]


def relation(part: Layout, whole: Layout) -> Relation | None:
    """What kind of view of the whole the part is; None where they are the same."""
    if part == whole:
        return None
    if part.size < whole.size:
        return "slice"
    return "transpose" if _dimensions(part) == _dimensions(whole) else "view"


def as_index(part: Layout | None, whole: Layout | None) -> str | None:
    """The index that picks the part, such as `[:, 0]`; None where it is all of the whole, or no plain box in it."""
    if part is None or whole is None or not 0 < part.size < whole.size:
        return None
    box = _box(part, whole)
    if box is None:
        return None
    entries = [_entry(extent, size) for extent, size in zip(box, whole.shape, strict=True)]
    while entries[-1] == ":":
        entries.pop()
    return f"[{', '.join(entries)}]"


def _dimensions(layout: Layout) -> list[tuple[int, int]]:
    """The size and stride of each dimension, in an order that a transpose does not change."""
    return sorted(zip(layout.shape, layout.strides, strict=True))


def _box(part: Layout, whole: Layout) -> list[range] | None:
    """The part's extent along each dimension of the whole, if it is exactly the elements within those."""
    span = part.span
    first, last = _position(span[0], whole), _position(span[-1], whole)
    if first is None or last is None:
        return None
    box = [range(start, stop + 1) for start, stop in zip(first, last, strict=True)]
    boxed = Layout(offset=span.start, shape=tuple(map(len, box)), strides=whole.strides)
    if boxed.size != part.size or not boxed.mask(span).equal(part.mask(span)):
        return None
    return box


def _position(offset: int, whole: Layout) -> list[int] | None:
    """The index in the whole of an element of the storage; None if it has no such element."""
    rest = offset - whole.offset
    position = [0] * len(whole.shape)
    widest_first = sorted(range(len(position)), key=lambda dimension: -whole.strides[dimension])
    for dimension in widest_first:
        if whole.shape[dimension] > 1 and whole.strides[dimension]:
            position[dimension], rest = divmod(rest, whole.strides[dimension])
    is_inside = all(0 <= index < size for index, size in zip(position, whole.shape, strict=True))
    return position if is_inside and rest == 0 else None


def _entry(extent: range, size: int) -> str:
    """One dimension's part of an index, written as briefly as it can be."""
    if len(extent) == size:
        return ":"
    if len(extent) == 1:
        return str(extent.start)
    start = extent.start or ""
    stop = extent.stop if extent.stop < size else ""
    return f"{start}:{stop}"
