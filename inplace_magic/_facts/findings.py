"""Findings and their parts. Field names are the keys of a saved report: add fields, with defaults; never rename."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from .._compat import torch_nodes
from .cuts import Cut, Note, Parameters
from .fixes import Edit, Fix
from .graph import Graph
from .kinds import KINDS, Kind
from .non_finite import NonFinite
from .site import Site
from .training import TrainingRow

Outcome = Literal["error", "silent", "related", "clean", "unchecked"]

Status = Literal[
    "raised",  # torch raised for it
    "waiting",  # in the same graph: torch would raise for it next
    "caught",  # torch raised, and the program swallowed the error
    "silent",  # torch did not notice
]

# How a write got past torch's version check.
Route = Literal["data", "rebind", "fused", "numpy", "batch_norm", "hooks"]

# Where one of autograd's errors was raised that a check could not look into.
RaisedIn = Literal[
    "worker",  # in another process
    "compiler",  # while `torch.compile` was tracing
    "unknown",  # such as a thread that was running before the check
]


@dataclass(frozen=True)
class TensorFacts:
    label: str | None = None  # the one name, or expression, that the report calls it by
    names: tuple[str, ...] = ()  # every path from the user's variables, shortest first
    shape: tuple[int, ...] | None = None
    saved_version: int | None = None
    current_version: int | None = None
    saved_shape: tuple[int, ...] | None = None  # differs from `shape` where a view was saved
    saved_view: Literal["transpose", "slice", "view"] | None = None
    saved_region: str | None = None  # "[:, 0]"
    torch_name: str | None = None  # the X of "output 0 of X" in torch's message
    maker: int | None = None  # the graph node that made it
    optimizers: tuple[str, ...] = ()  # those that hold it, where the write was not observed


@dataclass(frozen=True)
class Consumer:
    """The op that saved the tensor for its gradient."""

    node: str | None = None
    slot: str | None = None
    module: str | None = None
    module_type: str | None = None
    site: Site | None = None
    is_checkpoint: bool = False  # the site is a reentrant checkpoint's, and the node is from its recomputation


@dataclass(frozen=True)
class Mutation:
    """The first write after the save. `op` is None where the write was not observed."""

    op: str | None = None  # "add_", "__setitem__", "Adam.step"
    optimizer: str | None = None  # its variable; its class where no variable holds it
    module: str | None = None
    module_type: str | None = None
    site: Site | None = None
    region: str | None = None  # the slice that was hit, where not the whole tensor
    disjoint: bool = False  # it missed the saved part, which only shares its version counter
    step: int | None = None  # the optimizer's n-th step in this check
    shared_with: tuple[str, ...] = ()  # other optimizers that hold the same parameter
    route: Route | None = None
    between: tuple[Site | None, Site | None] | None = None  # for a NumPy write: last seen intact, first seen changed
    further_steps: tuple[Site, ...] = ()  # those that came after it and spoiled the same forward
    suspects: tuple[str, ...] = ()  # where the write was not observed: the layers that have `inplace=True`
    is_reset: bool = False  # it replaces weights that another line had just trained, as after an inner loop

    @property
    def is_buffer_broadcast(self) -> bool:
        """Whether it is DistributedDataParallel that overwrote its buffers."""
        return self.op == torch_nodes.BUFFER_BROADCAST_OP

    @property
    def is_max_norm(self) -> bool:
        """Whether it is an embedding's lookup, which writes to its table only under `max_norm`."""
        return self.op in ("embedding", "embedding_bag")

    @property
    def has_zero_gradient(self) -> bool:
        """Whether the op is flat almost everywhere, as those are that a straight-through estimator hides."""
        return self.op in ("round_", "sign_", "sgn_", "floor_", "ceil_", "trunc_", "gt_", "ge_", "lt_", "le_")

    @property
    def is_a_librarys(self) -> bool:
        """Whether the writing line is not the user's to edit."""
        return self.is_buffer_broadcast or (self.site is not None and self.site.library is not None)


@dataclass(frozen=True)
class Backward:
    site: Site | None = None
    loss: str | None = None
    retains_graph: bool = False


@dataclass(frozen=True)
class Carrier:
    """The tensor through which the loss reaches the graph from before the write."""

    name: str | None = None
    made: Site | None = None
    used: Site | None = None  # where it entered the newer graph; None where the loss itself is that old
    node: int | None = None
    left_over: bool = False  # its graph was already stale, or freed, when the check began
    is_named_elsewhere: bool = False  # `made` computed it, but another line gave it this name


@dataclass(frozen=True)
class OtherSave:
    """Further saves that the same cause spoiled."""

    tensor: str | None
    node: str | None
    site: Site | None = None
    count: int = 1


@dataclass(frozen=True)
class Arrival:
    """One way by which DistributedDataParallel hears of a parameter's gradient."""

    kind: Literal["checkpoint", "function", "use", "backward"]
    site: Site | None = None
    node: int | None = None  # in the finding's graph


@dataclass(frozen=True)
class Recomputation:
    """How one op of a checkpoint differed between the forward pass and its repeat during backward."""

    difference: Literal[
        "result",  # it gave a tensor of another shape or dtype
        "saved",  # it saved such a tensor, and no earlier op was seen to differ
        "saved_count",  # it saved more tensors, or fewer
        "first_only",  # it took part in only one of the runs
        "second_only",
    ]
    first: str | None = None  # the shape, the dtype or the count in each run
    second: str | None = None
    is_dtype: bool = False
    checkpoint: Site | None = None
    branch: Site | None = None  # the `if` or the `while` around an op of only one run
    switched_to: Literal["train", "eval"] | None = None  # where the op's layer has changed its mode between the runs


@dataclass(frozen=True)
class Event:
    """One entry of a finding's timeline."""

    kind: Literal["forward", "write", "backward", "step"]
    label: str
    ticks: tuple[int, int]  # first and last; a forward made the graph nodes whose tick lies within
    site: Site | None = None
    version: int | None = None  # of the finding's tensor, afterwards
    role: Literal["saved", "overwritten", "needed"] | None = None
    count: int = 1  # more than 1 where it stands for that many events


@dataclass(frozen=True)
class PatchVerdict:
    """What the trials have shown of the user's own patch. It is none of the fixes, so nothing applies it."""

    name: str
    fix: Fix  # its edits, and what was measured
    failure: Literal["same_problem", "other_problem", "error", "other_gradients"] | None = None
    kind: Kind | None = None  # of the problem that the patched code has
    site: Site | None = None  # of that problem, in the patched code
    error: str | None = None  # a clause for the error that a line of the patch raises


@dataclass(frozen=True)
class Outdated:
    """An object that still runs the code of a class or a function which the user has since defined again."""

    variable: str | None  # "model"
    class_name: str
    run_again: tuple[str, ...] = ()  # the cells that build it anew, in order, then the checked one
    loses: tuple[str, ...] = ()  # the variables with weights that those cells build again
    is_function: bool = False  # such as a hook; `class_name` is then the function's name
    is_curable: bool = False  # it can be given the new code, so nothing needs to be built again
    layer: str | None = None  # the one that the new class builds without `inplace=True`


@dataclass(frozen=True)
class Finding:
    kind: Kind
    status: Status = "raised"
    tensor: TensorFacts = TensorFacts()
    consumer: Consumer = Consumer()
    mutation: Mutation = Mutation()
    backward: Backward = Backward()
    carrier: Carrier | None = None
    others: tuple[OtherSave, ...] = ()
    message: str | None = None  # torch's own, without its hint
    detail: str | None = None  # which variety of its kind: from the kind's row, or from its finder
    noticed: Site | None = None  # where torch raised a related error, if that is not the write
    gradient_error: float | None = None  # of a silent finding: relative, at the consuming op
    unconfirmed: bool = False  # of a silent finding: whether the gradient depends on the change is not known
    stepped_between: str | None = None  # of a freed graph: the optimizer that would make retain_graph fail
    infinite_at: Site | None = None  # of a NaN: the op whose infinite gradient the failing op was handed
    non_finite: NonFinite | None = None  # of a NaN that began in the forward pass, or in an input
    graph: int | None = None  # index in `Diagnosis.graphs`
    path: tuple[int, ...] = ()  # graph nodes from the loss to the consumer
    timeline: tuple[Event, ...] = ()
    fixes: tuple[Fix, ...] = ()
    uncovered: bool = False  # `--verify` met it in a trial run, once an earlier finding was fixed
    unwatched: bool = False  # it was read from the traceback of code that ran unchecked
    partly_freed: bool = False  # torch raised the freed-graph error for it, after a backward from before the check
    declined: str | None = None  # why no edit is offered, where the likeliest one would not be safe
    outdated: Outdated | None = None  # then it has no fix for the old class
    cuts: tuple[Cut, ...] = ()  # of `no_gradient`: the line to blame, then others that cut the same way
    # Of `no_gradient`: the parameters that the loss may be meant to train, and that no cut has behind it.
    unexplained: Parameters = field(default_factory=Parameters)
    only_targets: bool = False  # the loss uses all the values that were seen to be cut as it would a target
    avoided: tuple[str, ...] = ()  # why the usual edits are not among the fixes: a clause for each
    arrivals: tuple[Arrival, ...] = ()  # of `ddp_ready_twice`
    wrapper: str | None = None  # the name of the DistributedDataParallel that raised the error
    recomputation: Recomputation | None = None  # of `checkpoint_mismatch`
    alike: tuple[Mutation, ...] = ()  # set only by `grouped`: all the writes that it stands for, by their lines

    @property
    def is_overwrite(self) -> bool:
        """Whether a saved tensor was written to, which is what torch's in-place error is about."""
        return KINDS[self.kind].family == "overwrite"

    @property
    def overwrites_data(self) -> bool:
        """Whether the overwritten tensor is an input, or a result of the forward pass."""
        return KINDS[self.kind].overwritten == "data"

    @property
    def overwrites_model_state(self) -> bool:
        """Whether the overwritten tensor is a parameter or a buffer."""
        return KINDS[self.kind].overwritten == "model_state"

    @property
    def cause(self) -> tuple[Kind, str | None, int | None]:
        """A report has one finding for each."""
        site = self.mutation.site
        return (self.kind, site.where, site.line) if site else (self.kind, None, None)


@dataclass(frozen=True)
class Cell:
    """The text of a notebook cell that some fix edits, as the user typed it."""

    where: str
    source: str

    def edited(self, edits: tuple[Edit, ...]) -> str:
        lines = self.source.split("\n")
        for edit in sorted((edit for edit in edits if edit.where == self.where), key=lambda edit: -edit.line):
            lines[edit.line - 1 : edit.line + edit.old.count("\n")] = edit.new.split("\n")
        return "\n".join(lines)


@dataclass(frozen=True)
class File:
    """A file that some fix edits."""

    where: str
    path: str  # absolute
    digest: str  # of the text that the fix was made for


@dataclass(frozen=True)
class Tally:
    """How much a check saw."""

    backwards: int = 0
    writes: int = 0
    steps: int = 0


@dataclass(frozen=True)
class Caveat:
    """Something in this very run that can make gradients wrong, and that the all-clear does not cover."""

    reason: Literal[
        "unwatched_hooks",  # saved-tensor hooks have packed saves where no check saw it
        "hidden_write",  # a result was changed through `.data` before it was used
        "swapped_layer",  # backward repeated a checkpoint with other layers than its forward pass ran
    ]
    site: Site | None = None


@dataclass(frozen=True)
class Diagnosis:
    outcome: Outcome
    findings: tuple[Finding, ...] = ()
    graphs: tuple[Graph, ...] = ()  # those of the findings; for a clean run, the first backward at each place
    cells: tuple[Cell, ...] = ()
    tally: Tally = Tally()
    ended_by: str | None = None  # the type of an unrelated exception that ended the run
    kept_going: bool = False  # `--keep-going` carried the run past an error
    incomplete: bool = False  # a fault of ours cut the recording short
    in_notebook: bool = False
    label: str | None = None  # "rank 1"
    other_process: str | None = None  # the "train.py" of a cell's `!python train.py`, which was not checked
    all_fixes: Fix | None = None  # for several findings: their first fixes as one, as they were verified together
    patch: str | None = None  # the first fixes' edits to files, as a diff; see `_fix/patch.py`
    raised_in: RaisedIn | None = None  # set where the run ended in one of autograd's errors, and no finding explains it
    is_lost: bool = False  # a worker process did not hand in what it had found
    notes: tuple[Note, ...] = ()
    training: tuple[TrainingRow, ...] = ()  # what learned from what
    trains_as_before: bool = False  # the same layers learn from the same losses as in the failed check before it
    files: tuple[File, ...] = ()  # without those of installed libraries
    offers_apply: bool = False  # it is the command's, and `--apply` was not given
    own_patch: PatchVerdict | None = None  # of `--patch`
    caveats: tuple[Caveat, ...] = ()  # the first for each reason


def with_each_fix(diagnosis: Diagnosis, change: Callable[[Fix], Fix]) -> Diagnosis:
    findings = tuple(replace(finding, fixes=tuple(map(change, finding.fixes))) for finding in diagnosis.findings)
    return replace(diagnosis, findings=findings, all_fixes=diagnosis.all_fixes and change(diagnosis.all_fixes))


def unverified_because(reason: str, diagnosis: Diagnosis) -> Diagnosis:
    """The diagnosis before any trial, with the reason why it has no verdicts."""
    if patch := diagnosis.own_patch:
        diagnosis = replace(diagnosis, own_patch=replace(patch, fix=replace(patch.fix, unverified=reason)))
    return with_each_fix(diagnosis, lambda fix: replace(fix, unverified=reason))


def numbered_fixes(diagnosis: Diagnosis) -> list[Fix]:
    """The fixes that `%autograd_fix N` chooses among, fix 1 first, in a diagnosis that is `grouped`."""
    fixes = [fix for finding in diagnosis.findings for fix in finding.fixes if fix.edits]
    return fixes + [fix for note in diagnosis.notes for fix in note.fixes]
