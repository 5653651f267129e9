"""Sorts torch's functions by how values flow through them, for following those that have left the graph."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..._compat import torch_nodes
from ..._facts import CutKind
from ..._util.tensors import root_of
from ..op_kinds import name_of

_KINDS: dict[str, CutKind] = {
    **dict.fromkeys(("detach", "data"), "detach"),
    **dict.fromkeys(("item", "tolist", "__float__", "__int__"), "number"),
    **dict.fromkeys(("numpy", "__array__"), "numpy"),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor"), "new_tensor"),
}
# These take no more than a shape, a dtype or a device from their first argument, or from all but the first.
_IGNORE_FIRST = ("copy_", "zero_", "fill_", "normal_", "uniform_", "random_")
_IGNORE_OTHERS = ("to", "type_as", "view_as", "expand_as", "reshape_as")
_FLAT = ("round", "floor", "ceil", "trunc", "sign")  # their gradient is zero
_DIFFERENCES = ("sub", "subtract", "__sub__", "__rsub__")
_SUMS = ("add", "add_", "__add__", "__radd__", "__iadd__")
_PRODUCTS = ("mul", "multiply", "__mul__", "__rmul__")
_ENDS = 2  # items that are looked at, at each end of a list of plain data


class ValueFlow(NamedTuple):
    """How values flow through one function."""

    op: str
    kind: CutKind  # of the cut that it makes, if it makes one while gradients are on
    reads: slice  # the positional arguments whose values reach its result
    has_target: bool  # it is a loss, whose second argument is not meant to learn
    passes_gradient: bool

    @classmethod
    def of(cls, func: Any) -> ValueFlow:
        op = name_of(func.__self__ if name_of(func) == "__get__" else func)
        reads = slice(None)
        if op in _IGNORE_FIRST or op.startswith("new_") or op.endswith("_like"):
            reads = slice(1, None)
        elif op in _IGNORE_OTHERS:
            reads = slice(1)
        has_target = inspect.isfunction(func) and func.__code__.co_varnames[1:2] == ("target",)
        return cls(op, _KINDS.get(op, "no_derivative"), reads, has_target, op not in _KINDS and op not in _FLAT)

    def compares(self, args: Sequence[Any]) -> bool:
        """Whether a call sets a prediction against a target: a loss, a difference, or a cross entropy by hand."""
        if self.op in _PRODUCTS:
            return any(map(_is_log_probability, _two_batches(args)))
        return self.has_target or (self.op in _DIFFERENCES and bool(_two_batches(args)))

    def multiplies_by_zero(self, args: Sequence[Any]) -> bool:
        """Whether a call gives a term the weight zero."""
        return self.op in _PRODUCTS and any(type(each) in (int, float) and each == 0 for each in args)

    def summands(self, args: Sequence[Any]) -> list[Tensor]:
        """The two batches that a call adds, if it does."""
        return _two_batches(args) if self.op in _SUMS else []

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        return (*args[self.reads], *kwargs.values()) if kwargs else args[self.reads]


def _two_batches(args: Sequence[Any]) -> list[Tensor]:
    """The operands, if they are two tensors of one shape, and no scalars."""
    batches = [each for each in args if type(each) is Tensor and not each.is_nested and each.dim()]
    return batches if len(batches) == 2 and batches[0].shape == batches[1].shape else []


def _is_log_probability(tensor: Tensor) -> bool:
    node = root_of(tensor).grad_fn
    return node is not None and node.name() == torch_nodes.LOG_SOFTMAX


def items_in(values: Iterable[Any]) -> list[Any]:
    """The values, with lists opened. A list of plain data may be a whole data set, so only its ends are read."""
    items = []
    for value in values:
        kind = type(value)
        if kind is not list and kind is not tuple:
            items.append(value)
        elif len(value) <= 2 * _ENDS or issubclass(type(value[0]), Tensor):
            items += items_in(value)
        else:
            items += items_in([*value[:_ENDS], *value[-_ENDS:]])
    return items
