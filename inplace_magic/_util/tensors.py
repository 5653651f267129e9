"""Where a tensor lives: which storage, and which elements of it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, UntypedStorage

from .._compat.torch_private import base_of, unobserved, unwrapped, version_of

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

Memory: TypeAlias = UntypedStorage | Tensor  # see `memory_of`


class Layout(NamedTuple):
    """Which elements of its storage a tensor has."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """From its first element in the storage to its last, gaps included."""
        if not self.size:
            return range(0)
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return range(self.offset, self.offset + last + 1)

    def mask(self, within: range) -> Tensor:
        """Which elements of `within`, a range that includes its span, belong to it."""
        with unobserved():
            mask = torch.zeros(len(within), dtype=torch.bool, device="cpu")
            # Expanded dimensions repeat one element, and torch refuses to write through them.
            shape = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
            if self.size:
                mask.as_strided(shape, self.strides, self.offset - within.start).fill_(True)
        return mask

    def overlaps(self, other: Layout) -> bool:
        ours, theirs = self.span, other.span
        if not overlap(ours, theirs):
            return False
        both = range(min(ours.start, theirs.start), max(ours.stop, theirs.stop))
        with unobserved():
            return bool((self.mask(both) & other.mask(both)).any())

    def indexed(self, index: Any) -> Layout:
        """The part that a basic index selects."""
        with unobserved():
            whole = torch.empty(self.span.stop, device="meta").as_strided(self.shape, self.strides, self.offset)
            part = whole[index]
            return Layout(int(part.storage_offset()), part.shape, part.stride())


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def is_basic_index(index: object) -> bool:
    """Whether indexing with this gives a view. Such an index holds no tensor, so it is safe to keep."""
    if type(index) is tuple:
        return all(type(part) is not tuple and is_basic_index(part) for part in index)
    if type(index) is slice:
        return all(end is None or type(end) is int for end in (index.start, index.stop, index.step))
    return type(index) is int or index is None or index is ...


def layout_of(tensor: Tensor) -> Layout | None:
    """A tensor's layout; None for one that has no strides."""
    if tensor.is_nested:
        return None
    try:
        return Layout(tensor.storage_offset(), tensor.shape, tensor.stride())  # type: ignore[arg-type]
    except RuntimeError:  # compressed sparse tensors
        return None


def shape_of(tensor: Tensor) -> tuple[int, ...] | None:
    return None if tensor.is_nested else tuple(tensor.shape)


def root_of(tensor: Tensor) -> Tensor:
    """The base of a view; any other tensor itself.

    While the program runs, only a root may be asked for `grad_fn` or `is_leaf`. A view makes its node anew when it is
    asked, and if torch is in the middle of changing the base's history, that node leaves the change out.
    """
    base = base_of(tensor)
    return tensor if base is None else base


def memory_of(tensor: Tensor) -> Memory:
    """The object that a tensor shares with all its aliases: its storage, or itself if it has none."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        inner = unwrapped(tensor)
        return tensor if inner is tensor else memory_of(inner)


def version_or_none(tensor: Tensor) -> int | None:
    try:
        return version_of(tensor)
    except RuntimeError:  # inference tensors have none
        return None


def is_broken_view(tensor: Tensor) -> bool:
    """Whether a forbidden write has hit this view's base. Merely asking such a view for its node raises."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def is_leaf(tensor: Tensor) -> bool:
    """Like `Tensor.is_leaf`, but safe to ask of a broken view."""
    return not is_broken_view(tensor) and tensor.is_leaf


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """The tensors among a call's arguments, and in its lists."""
    for value in values:
        if issubclass(type(value), Tensor):
            yield value  # type: ignore[misc]
        elif type(value) is list or type(value) is tuple:
            yield from tensors_in(value)


def parameters_of(optimizer: object) -> list[Tensor]:
    """An optimizer's parameters, read from its `__dict__`, since a wrapper's property would be the user's code."""
    groups = vars(optimizer).get("param_groups", ())
    return [parameter for group in groups for parameter in group["params"]]


def flat_view(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    """The whole storage as one vector, with a version counter of its own."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
