"""What the run knew that a fix needs. It is no part of a saved report.

Objects are found by identity, and appear here as the paths that led to them from the variables of the running frames.
A *place* is a number for one call stack; the nodes that a loop's passes make at one op share it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .site import Site

Container = Literal["tuple", "named tuple", "list", "deque", "dict"]


@dataclass(frozen=True)
class Frame:
    """Whose variables some are: the globals of a file or a cell, or the locals of the function around a line."""

    filename: str
    line: int | None  # None for globals


@dataclass(frozen=True)
class Reference:
    """One way from a frame's variables to an object."""

    frame: Frame
    path: str  # as Python: "self.layers[2].state"
    slot: int  # equal for two paths that end in the same variable, attribute or entry


@dataclass(frozen=True)
class WriteFacts:
    """What held just before a write."""

    site: Site
    target: tuple[Reference, ...]  # to the very tensor that is written
    aliases: tuple[Reference, ...]  # to any tensor that overlaps it, that one included
    leaves_graph: bool  # the tensor needs a gradient, but grad mode is off
    is_hidden: bool  # autograd records no op for it: grad mode is off, or it goes through an alias such as `.data`
    changes_dtype: bool  # the out-of-place form would give another one
    within: Literal["forward", "hook", "function forward", "function backward"] | None


@dataclass(frozen=True)
class OptimizerInfo:
    references: tuple[Reference, ...]  # to it, or to an optimizer that wraps it
    companions: tuple[Reference, ...]  # to its schedulers, and to the modules that have no other parameters
    owner: tuple[Reference, ...]  # to a module whose parameters are exactly its own
    containers: tuple[Reference, ...]  # to the modules that have some of its parameters, and others too
    leaves: frozenset[int]  # the graph nodes of its parameters
    has_frozen: bool  # some of its parameters do not require a gradient
    is_cleared: bool  # its parameters in the graph have no gradients left from an earlier backward


@dataclass(frozen=True)
class StepInfo:
    tick: int
    site: Site | None
    optimizer: int | None  # index in `FixContext.optimizers`


@dataclass(frozen=True)
class BackwardInfo:
    tick: int
    site: Site | None
    place: int
    reached: frozenset[int]  # the places of the nodes in its graph
    differentiated: frozenset[int]  # the places of the results that it was asked for the gradient of
    losses: frozenset[int]  # the places of the numbers that it started from, with and without a factor
    leaves: frozenset[int]  # the leaves of the failing graph that it went to
    is_limited: bool  # it was `autograd.grad`, or had `inputs=`


@dataclass(frozen=True)
class StaleSave:
    node: int
    written_at: Site | None
    layer: str | None  # the path of the module that wrote
    aliases: tuple[Reference, ...]  # to the saved tensor, as they were at the backward


@dataclass(frozen=True)
class Holder:
    """A variable, an attribute or an entry that holds results with a graph."""

    reference: Reference
    nesting: tuple[Container, ...]  # outermost first; empty for a tensor
    is_assignable: bool  # False within a tuple of mixed things
    nodes: frozenset[int]  # of those results that are in the failing graph
    places: frozenset[int]
    newest: int  # the tick of the latest result
    # The objects on the way to it: the length of the path to each, and the names of its class and its bases.
    owners: tuple[tuple[int, tuple[str, ...]], ...]


@dataclass(frozen=True)
class LayerInfo:
    """A layer with `inplace=True`."""

    paths: tuple[str, ...]  # as in `Mutation.module`
    references: tuple[Reference, ...]


@dataclass(frozen=True)
class CutContext:
    """What tells whether the cut that a finding blames can simply go."""

    is_only_cut: bool = False  # no other could be the mistake
    leads_to_loss: bool = False  # nothing after it would stop the gradient too
    is_trained: bool = False  # something behind it is meant to learn, as far as the optimizers tell
    is_in_first_pass: bool = False  # no backward or step has run since it was first made
    has_other_uses: bool = False  # its values went to NumPy, or into another graph
    has_other_callers: bool = False  # its function is called from other lines too
    can_stack: bool = False  # it is a `torch.tensor` for which `torch.stack` would make the same tensor
    behind: tuple[str, ...] = ()  # the paths of the leaves that its values were computed from
    parameter_paths: tuple[str, ...] = ()  # as in `FixContext`
    optimizers: tuple[OptimizerInfo, ...] = ()  # those that the checked code uses


@dataclass(frozen=True)
class FixContext:
    writes: tuple[WriteFacts, ...] = ()
    backwards_so_far: int = 0
    # The rest is known only where a backward failed.
    cut: CutContext = CutContext()
    places: tuple[int, ...] = ()  # of each node of its graph; 0 where that was not observed
    parameters: frozenset[int] = frozenset()  # its leaves that are an `nn.Parameter`, or in an optimizer
    with_gradient: frozenset[int] = frozenset()  # its leaves whose `.grad` is there, and not zero
    parameter_paths: tuple[str, ...] = ()  # of every parameter among the variables, in the graph or not
    stale_saves: tuple[StaleSave, ...] = ()
    optimizers: tuple[OptimizerInfo, ...] = ()
    steps: tuple[StepInfo, ...] = ()  # the recent ones
    backwards: tuple[BackwardInfo, ...] = ()  # the recent ones; the last is the failing one
    holders: tuple[Holder, ...] = ()
    layers: tuple[LayerInfo, ...] = ()
    indices: tuple[tuple[Frame, str, str], ...] = ()  # the variables that hold a number or a string, with its repr
