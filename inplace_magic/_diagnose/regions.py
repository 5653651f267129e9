"""Describes one view of a storage in terms of another, as the user would index it."""

from __future__ import annotations

import math
from typing import Literal

from .._util.tensors import Layout


def relation(part: Layout, whole: Layout) -> Literal["transpose", "slice", "view"] | None:
    if part == whole:
        return None
    if part.size < whole.size:
        return "slice"
    is_permutation = sorted(zip(part.shape, part.strides, strict=True)) == sorted(
        zip(whole.shape, whole.strides, strict=True)
    )
    return "transpose" if is_permutation else "view"


def as_index(part: Layout, whole: Layout) -> str | None:
    """ "[:, 0]", or None where the part is all of the whole or is no plain box within it."""
    if not 0 < part.size < whole.size:
        return None
    first, last = _position(part.span[0], whole), _position(part.span[-1], whole)
    if first is None or last is None:
        return None
    box = [range(start, stop + 1) for start, stop in zip(first, last, strict=True)]
    if math.prod(map(len, box)) != part.size:
        return None
    span = part.span
    if not Layout(span.start, tuple(map(len, box)), whole.strides).mask(span).equal(part.mask(span)):
        return None
    entries = [_entry(extent, size) for extent, size in zip(box, whole.shape, strict=True)]
    while entries[-1] == ":":
        entries.pop()
    return f"[{', '.join(entries)}]"


def _position(offset: int, whole: Layout) -> list[int] | None:
    rest, position = offset - whole.offset, [0] * len(whole.shape)
    for dimension in sorted(range(len(position)), key=lambda d: -whole.strides[d]):
        if whole.shape[dimension] > 1 and whole.strides[dimension]:
            position[dimension], rest = divmod(rest, whole.strides[dimension])
    inside = all(0 <= index < size for index, size in zip(position, whole.shape, strict=True))
    return position if inside and not rest else None


def _entry(extent: range, size: int) -> str:
    if len(extent) == size:
        return ":"
    if len(extent) == 1:
        return str(extent.start)
    return f"{extent.start or ''}:{extent.stop if extent.stop < size else ''}"
