"""Describes the write that made a save stale, in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._compat import torch_nodes
from ..._facts import Mutation, Route, Status
from ..._record.reader import BackwardCall, OptimizerStep, Write
from ..._util.tensors import Layout, memory_of, parameters_of
from ..graph.regions import as_index
from ..graph.saved_tensors import StaleTensor
from ..names.names import Names
from ..sites.sites import Sources

_REPLACING_OPS = ("copy_", torch_nodes.COPY_EACH_OP, "data=")


def describe_mutation(
    stale: StaleTensor, whole: Layout | None, status: Status, names: Names, sources: Sources
) -> Mutation:
    """The facts of the blamed write. `whole` is the layout of the tensor that the report calls by name."""
    write = stale.write
    if write is None:
        return Mutation()
    if write.route == "numpy":
        return Mutation(route="numpy", between=(sources.at(write.since), sources.at(write.moment)))

    stack = write.moment.stack
    mutation = Mutation(op=write.op, module=names.of_module(stack), module_type=stack.module_type)
    if write.recalled:  # only its place is known: not which pass it was, nor what it hit
        mutation = replace(mutation, site=sources.of(stack))
    else:
        mutation = replace(mutation, site=sources.at(write.moment), region=as_index(write.region, whole))
    if status == "silent":
        mutation = replace(mutation, route=_route(write, stale))
    else:
        mutation = replace(mutation, disjoint=_misses_saved_part(stale))

    step = write.step
    if step is None or not is_optimizers_write(write, stale):
        return mutation
    return replace(
        mutation,
        op=f"{step.optimizer_type}.step",
        optimizer=names.of_optimizer(step),
        step=None if write.recalled else step.number,
        shared_with=optimizers_holding(stale, names, besides=step.optimizer()),
    )


def is_optimizers_write(write: Write, stale: StaleTensor) -> bool:
    """Whether a write is an optimizer's update of one of its own parameters."""
    step = write.step
    if step is None or not step.made(write.moment.stack):
        return False
    if step.moment is write.moment:  # logged for the step as a whole, which is done only for its parameters
        return True
    optimizer = step.optimizer()
    return optimizer is None or _holds(optimizer, stale)


def is_reset(stale: StaleTensor, writes: Sequence[Write], activity: Sequence[OptimizerStep | BackwardCall]) -> bool:
    """Whether the blamed write replaces values that another line wrote after a backward.

    `writes` are those to the saved tensor. An update that is written with `copy_` is no reset: it follows only its own
    last run, or the weight's initialisation.
    """
    write = stale.exact_write
    if write is None or write.op not in _REPLACING_OPS or write.step is not None:
        return False
    # A step that spoils no save is not among the writes.
    steps = [each for each in activity if isinstance(each, OptimizerStep) and _holds(each.optimizer(), stale)]
    moments = [*(each.moment for each in steps), *(each.moment for each in writes)]
    previous = max((each for each in moments if each.tick < write.tick), key=lambda each: each.tick, default=None)
    if previous is None or previous.stack is write.moment.stack:
        return False
    return any(isinstance(each, BackwardCall) and each.moment.tick < previous.tick for each in activity)


def _route(write: Write, stale: StaleTensor) -> Route:
    """How a write got past torch's version check."""
    if write.route:
        return write.route
    if stale.versions.saved != stale.versions.current:  # it was counted, but nobody compared
        return "hooks"
    return "data"


def optimizers_holding(stale: StaleTensor, names: Names, besides: object = None) -> tuple[str, ...]:
    """The names of the optimizers that hold the saved tensor."""
    found = []
    for optimizer in names.optimizers:
        if optimizer is besides or not _holds(optimizer, stale):
            continue
        name = names.best(optimizer)
        if name and name != names.best(besides):  # a wrapper has the name of the optimizer in it
            found.append(name)
    return tuple(dict.fromkeys(found))


def _holds(optimizer: object, stale: StaleTensor) -> bool:
    if optimizer is None or stale.saved is None:
        return False
    return any(id(memory_of(parameter)) == stale.saved.history.key for parameter in parameters_of(optimizer))


def _misses_saved_part(stale: StaleTensor) -> bool:
    """Whether every write since the save is known, and none of them touched the saved elements."""
    saved = stale.saved
    if saved is None or saved.layout is None:
        return False
    first, last = stale.versions
    writes = [write for write in saved.history.recent if first <= write.before < last]
    if sum(write.after - write.before for write in writes) != last - first:
        return False
    for write in writes:
        region = write.region
        if region is None or region.overlaps(saved.layout):
            return False
    return True
