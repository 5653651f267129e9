"""Cut graphs, and training that cannot be working. As in `findings.py`, field names are the keys of a saved report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .fixes import Fix
from .kinds import NoteKind
from .non_finite import NonFinite
from .site import Site

# The ways in which values leave the graph.
CutKind = Literal[
    "detach",  # `detach` or `.data`
    "number",  # `item`, `tolist` or `float`
    "numpy",
    "new_tensor",  # `torch.tensor` of tensors
    "no_derivative",  # `argmax`, a comparison, a cast to integers
    "gradient",  # `autograd.grad` without `create_graph`
    "grad_off",
    "inference",
    "frozen",  # the op's parameters do not require a gradient
    "checkpoint",  # a re-entrant one, none of whose inputs requires a gradient
    # Only of `ddp_unused`:
    "not_in_loss",  # the layer ran, and the loss does not use its result
    "skipped",  # it ran in an earlier step, but not in the last
    "never_ran",
]

# These are how a program says that it wants no gradient, so they give a note only if a whole backward is in vain.
DELIBERATE: tuple[CutKind, ...] = ("gradient", "grad_off", "inference", "frozen")

NoteCause = Literal[
    # Of `no_gradient`:
    "cut",  # the graph was cut
    "cleared",  # gradients were cleared before the step
    "other_parameters",  # the optimizer has none of the parameters that get gradients
    "replaced",  # it has those of a layer that another has replaced
    "zero",  # the only way to the loss is through an op whose gradient is zero
    "not_leaf",  # a result is kept in place of the tensor that it was computed from, which alone gets a gradient
    "rebound",  # an update by hand has made such a result
    "intermediate",  # `.grad` is read of a result within the forward pass
    # Of `not_optimized`:
    "unregistered",  # the model keeps the layers in a plain list or dict
    "left_out",  # the optimizer was built without them
    # Of `changed_training`, beside the failed check before it:
    "gained",  # the layers now also learn from the loss
    "lost",  # they no longer do
    # Of `kept_graph`:
    "after_backward",  # the graphs are kept though their backward has run
    "no_backward",  # no backward goes through them
]


@dataclass(frozen=True)
class Parameters:
    """Some parameters, which may be too many to list."""

    names: tuple[str, ...] = ()  # of the first few that have one
    count: int = 0
    layers: tuple[str, ...] = ()  # the fewest paths that cover them, where those are known


@dataclass(frozen=True)
class Cut:
    """One line at which values left the graph."""

    kind: CutKind
    op: str
    site: Site | None = None
    switch: Site | None = None  # the line that turned gradients off, or froze the parameters
    behind: Parameters = Parameters()  # those that the values were computed from
    is_update: bool = False  # after a backward, it made a new tensor in place of one that was learning
    node: int | None = None  # in the finding's graph


@dataclass(frozen=True)
class Growth:
    """What a list or a total keeps of each step."""

    is_total: bool
    graphs: int  # how many it was seen to keep
    ops: int  # in each
    saved_bytes: int  # of the tensors that each still holds
    holds_tensors: bool = False  # a list's items are all tensors, and no tuples or dicts of them


@dataclass(frozen=True)
class PlainContainer:
    """A list or a dict of layers that a model has as an attribute."""

    site: Site  # where it is made
    is_dict: bool


@dataclass(frozen=True)
class Note:
    """Training that raised nothing and cannot be working."""

    kind: NoteKind
    site: Site | None = None  # the line to look at
    cause: NoteCause | None = None
    parameters: Parameters = Parameters()  # those that do not learn
    optimizer: str | None = None
    step: Site | None = None
    backward: Site | None = None
    cuts: tuple[Cut, ...] = ()  # the likeliest first
    reaches_nothing: bool = False  # the loss was left with no parameter at all in its graph
    loss: str | None = None
    op: str | None = None  # whose gradient is zero, that made the NaN in a loss, or that limits a non-leaf
    operand: str | None = None  # the source of that op's input, ready to be added or subtracted
    plain_container: PlainContainer | None = None  # that hides the layers from `parameters()`
    cleared: Site | None = None  # where gradients were thrown away
    calls: int = 0  # of the backward
    discarded: int = 0  # how many of those were in vain
    variable: str | None = None  # the tensor that is no leaf, or what keeps the graphs
    is_parameter: bool = False  # the tensor that is no leaf was computed from an `nn.Parameter`
    computed: Site | None = None  # where the kept values are computed
    read: Site | None = None  # where the `.grad` of a tensor that is no leaf is read
    growth: Growth | None = None
    non_finite: NonFinite | None = None
    fixes: tuple[Fix, ...] = ()

    @property
    def cause_and_line(self) -> object:
        """A report has one note for each."""
        return self.kind, self.cause, self.site and (self.site.where, self.site.line)
