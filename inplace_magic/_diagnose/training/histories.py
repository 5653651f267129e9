"""The entries of the record: what is known of one loss, one optimizer and one parameter. None keeps a tensor alive."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor
from torch.nn import Module

from ..._record.reader import CallStack, Leaf, Moment, OptimizerStep, Origins
from ..._util.tensors import Memory
from ..paths import Paths


class Name(NamedTuple):
    """An object's name, which is spelled out only if a report needs it."""

    paths: Paths
    key: int

    def text(self) -> str | None:
        return self.paths.best(self.key)


@dataclass(frozen=True)
class LossGraph:
    """The shape of a loss's graph on its first pass. Nodes go by their numbers."""

    inputs: list[tuple[int, ...]]
    roots: range
    leaves: dict[int, ParameterHistory]
    outlines: list[tuple[str, tuple[int, ...] | None]]  # each node's name and shape
    moments: list[Moment | None]


@dataclass(slots=True, eq=False)
class Loss:
    """One place that calls backward."""

    stack: CallStack
    tick: int  # of its first call
    graph: LossGraph
    origins: Origins  # of the cut values in that graph
    has_inputs: bool  # it was given `inputs=`, or is an `autograd.grad`
    made_at: CallStack | None  # where the loss was computed
    variable: str | None
    cleared_before: frozenset[int]  # the ids of the optimizers whose `zero_grad` led up to its first call
    out_of_reach: list[ParameterHistory] = field(default_factory=list)  # the leaves whose `.grad` cannot be read
    has_failed: bool = False
    used: int = 0  # calls whose gradients something used
    discarded: int = 0  # calls all of whose gradients were cleared unused
    last_discarded: int = 0  # the tick of the last such call
    discarded_at: CallStack | None = None


@dataclass(slots=True, eq=False)
class Gradients:
    """What one backward call has added to `.grad`, over all parameters."""

    loss: Loss
    tick: int
    holders: int = 0  # how many parameters still have their part
    is_used: bool = False

    def use(self) -> None:
        if not self.is_used:
            self.is_used = True
            self.loss.used += 1

    def clear_one(self, stack: CallStack | None) -> None:
        """Note that one parameter has lost its part."""
        self.holders -= 1
        if self.holders == 0 and not self.is_used:
            loss = self.loss
            loss.discarded += 1
            loss.last_discarded = self.tick
            loss.discarded_at = stack or loss.discarded_at


@dataclass(slots=True, eq=False)
class OptimizerHistory:
    """One optimizer."""

    kind: str  # its class
    name: str | None = None
    first_step: OptimizerStep | None = None
    steps: int = 0
    has_cleared: bool = False  # its `zero_grad` has run
    has_learned: bool = False  # some of its parameters have

    @property
    def label(self) -> str:
        return self.name or self.kind


@dataclass(slots=True, eq=False)
class ParameterHistory:
    """One parameter, or any other leaf that a backward reaches or an optimizer holds."""

    leaf: Leaf
    memory: weakref.ref[Memory]  # where its values are now
    requires_grad: bool
    version: int | None  # its own, when it was last looked at
    name: Name | None = None
    owner: weakref.ref[Module] | None = None
    optimizer: OptimizerHistory | None = None  # the first to step it; until then, any that holds it

    # Its `.grad` as it is now.
    gradient_mark: tuple[int, int] | None = None  # the gradient's identity and version
    gradients: dict[Loss, Gradients] = field(default_factory=dict)  # the last call of each loss that has added to it
    unused_since: int = 0  # the tick of the backward that it has had no update after
    was_accessed: bool = False  # by the program itself
    is_zeroed: bool = False  # and nothing has refilled it
    cleared_at: CallStack | None = None  # where it last lost a gradient

    # The whole check.
    has_had_gradient: bool = False
    was_ever_accessed: bool = False
    has_learned: bool = False  # a step has used a gradient that is not left from before the check
    was_changed: bool = False  # by other code than an optimizer's step
    updates: int = 0
    last_step: int = 0  # its tick
    losses: dict[Loss, int] = field(default_factory=dict)  # each with the number of the first update that used it
    samples: list[Tensor] = field(default_factory=list)  # of its gradient's norm, still on the device
    norms: list[float] = field(default_factory=list)  # the same, once the check is over

    @property
    def is_trained(self) -> bool:
        return self.has_learned or self.was_changed

    @property
    def has_only_zeros(self) -> bool:
        """Whether its gradient was exactly zero each time that it was measured."""
        return bool(self.norms) and not any(self.norms)

    @property
    def may_have_left_zero(self) -> bool:
        """Whether only the first of several updates was measured, and was zero, as it is for a new adapter."""
        return self.norms == [0.0] and self.updates > 1

    @property
    def label(self) -> str | None:
        return self.name.text() if self.name else None

    def update(self) -> None:
        """Note an update that uses its present gradient."""
        self.updates += 1
        self.unused_since = 0
        for loss, gradients in self.gradients.items():
            gradients.use()
            self.losses.setdefault(loss, self.updates)

    def clear(self, stack: CallStack | None, leaves_zeros: bool) -> None:
        for gradients in self.gradients.values():
            gradients.clear_one(stack)
            self.cleared_at = stack
        self.gradients.clear()
        self.unused_since = 0
        self.was_accessed = False
        self.is_zeroed = leaves_zeros
        if not leaves_zeros:
            self.gradient_mark = None
