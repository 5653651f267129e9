"""Measures whether a changed save matters to the gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._compat.torch_private import Node, is_custom, unobserved
from ..._record.reader import probing
from ..._util.tensors import memory_of, version_or_none
from .silent import Change

_NEGLIGIBLE = 1e-5


def effect_on_gradient(node: Node, gradients: Sequence[Tensor | None], change: Change) -> float | None:
    """Run the node on the old values and on the new, and return the relative error; None if we cannot.

    Many nodes save a tensor that they do not need, or need only its shape or its signs. Where the old values are
    not known, other values stand in for them, which still shows whether the gradient depends on them.
    """
    if is_custom(node):  # its backward is the user's code
        return None
    with unobserved(), probing():
        memory = change.memory()
        current = memory.clone()
        old = change.old_values
        if old is None:
            if not current.is_floating_point():
                return None
            old = _stand_ins(current, change.elements)
        wrong = _results(node, gradients)
        try:
            memory.copy_(old)
            right = _results(node, gradients)
        finally:
            memory.copy_(current)
        return max((_relative_error(*pair) for pair in zip(wrong, right, strict=True)), default=0.0)


def memory_states(gradients: Sequence[Tensor | None]) -> set[tuple[int, int | None]]:
    """The memory and the version of each gradient. A view of one that nothing has written to has the same."""
    return {(id(memory_of(each)), version_or_none(each)) for each in gradients if each is not None}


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
    passed_on = []
    for result, (following, _) in zip(results, node.next_functions, strict=True):
        if result is not None and following is not None:
            passed_on.append(result.to_dense().clone())
    return passed_on


def _relative_error(wrong: Tensor, right: Tensor) -> float:
    """The norm of the difference over that of the right gradient; 0 where it is only rounding."""
    if not (wrong.isfinite().all() and right.isfinite().all()):
        return 0.0 if torch.allclose(wrong, right, equal_nan=True) else math.inf
    difference = float((wrong - right).abs().float().norm())
    size = float(right.abs().float().norm())
    if difference <= size * max(_NEGLIGIBLE, torch.finfo(right.dtype).eps):
        return 0.0
    return difference / size if size else math.inf
