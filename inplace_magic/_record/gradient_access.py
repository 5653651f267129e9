"""Sees the program read, assign and clear `.grad` by itself."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any

from torch import Tensor
from torch.amp import grad_scaler

from .._compat.torch_private import without_torch_function
from .._util.internal_errors import InternalErrors
from .._util.ownership import is_users, owner_of
from .._util.tensors import is_leaf, memory_of
from .events import CallStack
from .listener import TrainingListener
from .stacks import CallStacks


class GradientAccess:
    """Turns the mode's calls into a listener's events."""

    def __init__(self, listener: TrainingListener, stacks: CallStacks, internal_errors: InternalErrors) -> None:
        self.listener = listener
        self.last_hook = 0  # the tick at which a tensor last got a hook
        self._stacks = stacks
        self._internal_errors = internal_errors
        self._last_read = 0  # the id of a gradient's memory

    def accessed(self, args: Sequence[Any], result: Tensor | None, caller: FrameType | None) -> None:
        """After `.grad` has been read, which takes one argument, or assigned, which takes two."""
        if caller is None or _only_tidies(caller):
            return
        with self._internal_errors.contained(), without_torch_function():
            gradient = result if len(args) == 1 else args[1]
            if gradient is not None:
                self._last_read = id(memory_of(gradient))
                self.listener.gradient_accessed(args[0])
            elif len(args) > 1:
                self.listener.clearing(args[0], self._stacks.at(caller), leaves_zeros=False)
            elif not (is_leaf(args[0]) or args[0].retains_grad) and is_users(caller.f_code):
                self.listener.missing_gradient_read(args[0], self._stacks.at(caller))

    def zeroing(self, tensor: Tensor, stack: CallStack) -> None:
        """Before `zero_`. A gradient does not lead to its tensor, but `p.grad.zero_()` has only just read it."""
        if id(memory_of(tensor)) == self._last_read:
            self.listener.zeroing_last_read(stack)


def _only_tidies(caller: FrameType) -> bool:
    """Whether it is torch that clips, clears or moves gradients. GradScaler reads them to decide on a step."""
    filename = caller.f_code.co_filename
    return owner_of(filename) == "machinery" and filename != grad_scaler.__file__
