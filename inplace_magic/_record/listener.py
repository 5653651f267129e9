"""The events that decide what becomes of a gradient, and their way to each check."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Protocol

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from .events import BackwardCall, CallStack, OptimizerStep


class TrainingListener(Protocol):
    """Hears of each step, and of all else that the program does to gradients."""

    def clearing(self, owner: Optimizer | Module | Tensor, stack: CallStack, leaves_zeros: bool) -> None:
        """Called for `zero_grad`, and where a tensor's `.grad` is set to None."""

    def gradient_accessed(self, tensor: Tensor) -> None:
        """Called when the program itself has read or assigned a tensor's `.grad`."""

    def zeroing_last_read(self, stack: CallStack) -> None:
        """Called when the program fills the gradient that it has just read with zeros."""

    def missing_gradient_read(self, tensor: Tensor, stack: CallStack) -> None:
        """Called when the program has read the `.grad` of a tensor that is no leaf, and got None."""

    def nodes_piling_up(self, stack: CallStack) -> None:
        """Called, a few times at most for one place, when the nodes from its earlier visits seem to be alive."""

    def rebinding(self, tensor: Tensor, new: Tensor) -> None:
        """Called before `tensor.data = new`."""

    def step_starts(self, step: OptimizerStep, optimizer: Optimizer) -> None: ...
    def step_ended(self, step: OptimizerStep, optimizer: Optimizer) -> None: ...


class Broadcast:
    """The listener that stands for those of all the checks that the running thread works for."""

    def __init__(
        self, listeners: Callable[[], list[TrainingListener]], activity: deque[OptimizerStep | BackwardCall]
    ) -> None:
        self.steps = 0
        self._listeners = listeners
        self._activity = activity

    def clearing(self, owner: Optimizer | Module | Tensor, stack: CallStack, leaves_zeros: bool) -> None:
        for listener in self._listeners():
            listener.clearing(owner, stack, leaves_zeros)

    def gradient_accessed(self, tensor: Tensor) -> None:
        for listener in self._listeners():
            listener.gradient_accessed(tensor)

    def zeroing_last_read(self, stack: CallStack) -> None:
        for listener in self._listeners():
            listener.zeroing_last_read(stack)

    def missing_gradient_read(self, tensor: Tensor, stack: CallStack) -> None:
        for listener in self._listeners():
            listener.missing_gradient_read(tensor, stack)

    def nodes_piling_up(self, stack: CallStack) -> None:
        for listener in self._listeners():
            listener.nodes_piling_up(stack)

    def rebinding(self, tensor: Tensor, new: Tensor) -> None:
        for listener in self._listeners():
            listener.rebinding(tensor, new)

    def step_starts(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        for listener in self._listeners():
            listener.step_starts(step, optimizer)

    def step_ended(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        self.steps += 1
        self._activity.append(step)
        for listener in self._listeners():
            listener.step_ended(step, optimizer)
