"""Tells a gradient that is left from before the check from one that the program sets by hand."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from torch import Tensor

from .._compat.torch_private import identity_of
from .._record.reader import Leaf, Reader
from .._util.tensors import PLAIN_TENSORS, memory_of, version_or_none


class _Gradient(NamedTuple):
    tensor: Leaf
    version: int | None
    tick: int


class OldGradients:
    """The gradients that an optimizer had at its first step, though no backward was seen to give them."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._gradients: dict[int, _Gradient] = {}  # by the identity of the parameter

    def __bool__(self) -> bool:
        return bool(self._gradients)

    def note(self, parameters: Iterable[Tensor], reached: Container[int], tick: int) -> None:
        """`reached` has the identities of the leaves that a backward has given gradients."""
        for parameter in parameters:
            is_plain = type(parameter) in PLAIN_TENSORS and parameter.is_leaf
            if is_plain and identity_of(parameter) not in reached and (gradient := parameter.grad) is not None:
                self._gradients[identity_of(parameter)] = _Gradient(Leaf.of(gradient), version_or_none(gradient), tick)

    def is_unchanged(self, parameter: Tensor) -> bool:
        """Whether a parameter still has such a gradient, as it was."""
        old, gradient = self._gradients.get(identity_of(parameter)), parameter.grad
        if old is None or gradient is None or not old.tensor.stands_for(gradient):
            return False
        was_written = self._reader.was_written(memory_of(gradient), identity_of(gradient), old.tick)
        return old.version == version_or_none(gradient) and not was_written
