"""Measures whether a changed save matters to the gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._compat.torch_private import Node, unobserved
from ..._record.reader import probing
from .silent import Change

_NEGLIGIBLE = 1e-5


def effect_on_gradient(node: Node, gradients: Sequence[Tensor | None], change: Change) -> float | None:
    """Run one of torch's own nodes on the old values and on the new. Returns the relative error; None if we cannot.

    Many nodes save a tensor that they do not need, or need only its shape or its signs.
    """
    with unobserved(), probing():
        old = values_before(change)
        if old is None:
            return None
        memory = change.memory()
        current = memory.clone()
        wrong = _results(node, gradients)
        try:
            memory.copy_(old)
            right = _results(node, gradients)
        finally:
            memory.copy_(current)
        return largest_error(wrong, right)


def values_before(change: Change) -> Tensor | None:
    """The old values. Where they are not known, others, which still show whether a gradient depends on them."""
    if change.old_values is not None:
        return change.old_values
    return _stand_ins(change.memory(), change.elements) if change.dtype.is_floating_point else None


def passed_on(node: Node, results: Sequence[Tensor | None]) -> list[Tensor]:
    """Those of a node's results that go on to another node."""
    edges = zip(results, node.next_functions, strict=True)
    return [result for result, (following, _) in edges if result is not None and following is not None]


def largest_error(wrong: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    return max((_relative_error(*pair) for pair in zip(wrong, right, strict=True)), default=0.0)


def _stand_ins(current: Tensor, elements: Tensor | None) -> Tensor:
    """Other values for the changed elements. Positive ones stay so where all are, since the op may need that."""
    slope = -0.5 if (current < 0).any() else 0.5
    other = 0.25 + slope * current
    if elements is None:
        return other
    return torch.where(elements.to(other.device), other, current)


def _results(node: Node, gradients: Sequence[Tensor | None]) -> list[Tensor]:
    """Copies of the gradients that a node passes on."""
    results = node(*gradients)
    if not isinstance(results, tuple):
        results = (results,)
    return [result.to_dense().clone() for result in passed_on(node, results)]


def _relative_error(wrong: Tensor, right: Tensor) -> float:
    """The norm of the difference over that of the right gradient; 0 where it is only rounding."""
    if wrong.shape != right.shape:
        return math.inf
    if not (wrong.isfinite().all() and right.isfinite().all()):
        return 0.0 if torch.allclose(wrong, right, equal_nan=True) else math.inf
    difference = float((wrong - right).abs().float().norm())
    size = float(right.abs().float().norm())
    if difference <= size * max(_NEGLIGIBLE, torch.finfo(right.dtype).eps):
        return 0.0
    return difference / size if size else math.inf
