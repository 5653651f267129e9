"""The entries of the record: what is known of one loss, one optimizer and one parameter. None keeps a tensor alive."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor
from torch.nn import Module

from ..._record.reader import CallStack, CutOrigins, Leaf, Moment, OptimizerStep
from ..._util.tensors import Memory
from ..names.paths import Paths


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
    has_leaf_hooks: bool


@dataclass(slots=True, eq=False)
class Loss:
    """One place that calls backward."""

    stack: CallStack
    tick: int  # of its first call
    graph: LossGraph
    origins: CutOrigins  # of the cut values in that graph
    has_inputs: bool  # it was given `inputs=`, or is an `autograd.grad`
    made_at: CallStack | None  # where the loss was computed
    variable: str | None
    cleared_before: frozenset[int]  # the ids of the optimizers whose `zero_grad` led up to its first call
    is_in_eval_mode: bool  # all its layers were, at that call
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
    skipped: Tensor | None = None  # how many of its fused steps GradScaler has called off, still on the device
    has_learned: bool = False  # some of its parameters have

    @property
    def label(self) -> str:
        return self.name or self.kind


class Use(NamedTuple):
    """The first update of a parameter that used some loss."""

    update: int  # its number, from 1
    optimizer: OptimizerHistory | None


@dataclass(slots=True, eq=False)
class ParameterHistory:
    """One parameter, or any other leaf that a backward reaches or an optimizer holds."""

    leaf: Leaf
    memory: weakref.ref[Memory]  # where its values are now
    requires_grad: bool
    version: int | None  # its own, when it was last looked at
    looked_at: int  # the tick since which a write to it would be news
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
    was_cleared_first: bool = False  # before its first gradient, as at the top of a loop
    was_ever_accessed: bool = False
    has_learned: bool = False  # a step has used a gradient that is not left from before the check
    has_had_learning_rate: bool = False  # one that is not zero
    changes: int = 0  # at how many looks other code than a step had written to it
    updates: int = 0
    last_step: int = 0  # its tick
    stepped_by: list[OptimizerHistory] = field(default_factory=list)
    losses: dict[Loss, Use] = field(default_factory=dict)
    samples: list[Tensor] = field(default_factory=list)  # of its gradient's norm, still on the device
    norm: float | None = None  # the latest of those that is finite
    has_only_zeros: bool | None = None  # in all the samples; None before the first has been read

    @property
    def may_be_trained(self) -> bool:
        """Whether anything has changed it, if only once. That is enough to withhold a note."""
        return self.has_learned or self.changes > 0

    @property
    def is_updated_by_hand(self) -> bool:
        """Whether other code than a step keeps changing it. Loading or resetting it once is no training."""
        is_awaiting_step = self.has_had_gradient and self.optimizer is not None
        return not self.last_step and (self.updates > 0 or (self.changes > 1 and not is_awaiting_step))

    @property
    def label(self) -> str | None:
        return self.name.text() if self.name else None

    def update(self, optimizer: OptimizerHistory | None) -> None:
        """Note an update that uses its present gradient."""
        self.updates += 1
        self.unused_since = 0
        for loss, gradients in self.gradients.items():
            gradients.use()
            if loss not in self.losses:
                self.losses[loss] = Use(self.updates, optimizer)

    def clear(self, stack: CallStack | None, leaves_zeros: bool) -> None:
        for gradients in self.gradients.values():
            gradients.clear_one(stack)
            self.cleared_at = stack
        self.gradients.clear()
        self.was_cleared_first |= not self.has_had_gradient
        self.unused_since = 0
        self.was_accessed = False
        self.is_zeroed = leaves_zeros
        if not leaves_zeros:
            self.gradient_mark = None
