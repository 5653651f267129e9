"""The note for layers that get gradients and are in no optimizer, where that cannot be meant.

A backbone that is left out is how people fine-tune, and a fixed network may score the results. Those are only facts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch.nn import Module

from ..._compat import torch_nodes
from ..._compat.torch_private import identity_of, own_parameters
from ..._facts import Note, PlainContainer, Site
from ..._record.reader import CallStack, OptimizerStep, Reader
from ..._source.assignments import type_written_out
from ..._util.graphs import reachable, users_of
from ..._util.tensors import parameters_of
from ..cuts.cut_facts import leaves_behind
from ..names.assignments import assignment_to_attribute
from ..names.names import Names
from ..sites.sites import Sources
from .histories import Loss, LossGraph, ParameterHistory
from .layers import describe_layers
from .record import TrainingRecord

_INITIALISED_VERSION = 1  # a layer's own initialisation writes to a parameter once; loading weights would write again
_DEEPEST = 4  # containers between a layer and its model


@dataclass(frozen=True)
class LeftOut:
    """A note that holds unless something comes to use these gradients."""

    histories: list[ParameterHistory]
    cause: Literal["unregistered", "left_out"]
    optimizer: str
    step: Site | None
    backward: Site | None
    plain_container: PlainContainer | None

    def note(self, record: TrainingRecord) -> Note | None:
        unused = [history for history in self.histories if _is_unused(history)]
        if not unused:
            return None
        return Note(
            kind="not_optimized",
            site=self.step,
            cause=self.cause,
            parameters=describe_layers(unused, record),
            optimizer=self.optimizer,
            step=self.step,
            backward=self.backward,
            plain_container=self.plain_container,
        )


def find_left_out(
    record: TrainingRecord, step: OptimizerStep, names: Callable[[], Names], reader: Reader, sources: Sources
) -> list[LeftOut]:
    """The layers that share a loss with those that this step has just trained, and look forgotten."""
    found = []
    unused = [each for each in record.parameters.all() if _is_unused(each) and _is_in_training_mode(each)]
    for loss in record.losses if unused else ():
        leaves = loss.graph.leaves.values()
        trained = [each for each in leaves if each.owner and each.last_step == step.moment.tick and loss in each.losses]
        candidates = [history for history in unused if loss in history.gradients]
        if not (trained and candidates):
            continue
        held = {identity_of(parameter) for each in names().optimizers for parameter in parameters_of(each)}
        candidates = [history for history in candidates if history.leaf.identity not in held and history.label]
        hidden_in = {history: _hiding_container(history, trained, names()) for history in candidates}
        unregistered = [history for history in candidates if hidden_in[history] is not None]
        unfrozen = [history for history in candidates if reader.was_unfrozen(history.leaf)]
        forgotten = unregistered or unfrozen or _new_heads(loss, candidates, trained, reader)
        if forgotten:
            left_out = LeftOut(
                histories=forgotten,
                cause="unregistered" if unregistered else "left_out",
                optimizer=names().of_optimizer(step),
                step=sources.of(step.moment.stack),
                backward=sources.of(loss.stack),
                plain_container=_as_written([hidden_in[each] for each in unregistered], names(), loss.stack, sources),
            )
            found.append(left_out)
    return found


def _is_unused(history: ParameterHistory) -> bool:
    is_used = history.optimizer is not None or history.was_ever_accessed or history.changes > 0
    return history.has_had_gradient and not is_used


def _owner(history: ParameterHistory) -> Module | None:
    return history.owner() if history.owner else None


def _is_in_training_mode(history: ParameterHistory) -> bool:
    owner = _owner(history)
    return owner is not None and vars(owner).get("training") is True


def _hiding_container(history: ParameterHistory, trained: list[ParameterHistory], names: Names) -> object | None:
    """The plain container in which a model that is being trained keeps its layer, so that `parameters()` misses it."""
    learning = {each.leaf.identity for each in trained}
    layers: list[object] = [_owner(history)]
    for layer in layers:  # it grows as we go
        for holder, _ in names.holders_of(layer):
            if isinstance(holder, Module):
                layers += [] if any(holder is each for each in layers) else [holder]
            elif any(_is_missed_by(model, history, learning) for model in _models_around(holder, names)):
                return holder
    return None


def _as_written(containers: list[object], names: Names, stack: CallStack, sources: Sources) -> PlainContainer | None:
    """Where the one container is written out, if `nn.ModuleList` or `nn.ModuleDict` can take it as it is."""
    if len(set(map(id, containers))) != 1:
        return None
    container = containers[0]
    assignment = assignment_to_attribute(container, names, stack)
    made = assignment.syntax if assignment else None
    if made is None or type_written_out(made) is not type(container):
        return None
    if isinstance(container, dict):
        fits = all(isinstance(key, str) and isinstance(layer, Module) for key, layer in container.items())
    else:
        fits = isinstance(container, list) and all(isinstance(layer, Module) for layer in container)
    return PlainContainer(sources.of_syntax(made), is_dict=isinstance(container, dict)) if fits else None


def _models_around(container: object, names: Names) -> list[Module]:
    """The modules that have a list, a tuple or a dict as an attribute, if only within others."""
    models: list[Module] = []
    containers = [container]
    for _ in range(_DEEPEST):
        plain = [each for each in containers if isinstance(each, (list, tuple, dict))]
        containers = [holder for each in plain for holder, _ in names.holders_of(each)]
        models += [each for each in containers if isinstance(each, Module)]
    for model in models:  # it grows as we go
        outer = [holder for holder, _ in names.holders_of(model) if isinstance(holder, Module)]
        models += [each for each in outer if each not in models]
    return models


def _is_missed_by(model: Module, history: ParameterHistory, learning: set[int]) -> bool:
    registered = {identity_of(parameter) for layer in Module.modules(model) for parameter in own_parameters(layer)}
    return history.leaf.identity not in registered and not learning.isdisjoint(registered)


def _new_heads(
    loss: Loss, candidates: list[ParameterHistory], trained: list[ParameterHistory], reader: Reader
) -> list[ParameterHistory]:
    """The candidates, if they all work on what the trained layers give, and are as they were initialised.

    If only some do, the optimizer was given a part of a model on purpose, such as its biases or its adapters.
    """
    graph, users = loss.graph, users_of(loss.graph.inputs)
    numbers = {history: number for number, history in graph.leaves.items()}
    trained_ops = {op for history in trained for op in _uses_of(numbers[history], graph, users)}
    after_trained = reachable(trained_ops, users) - trained_ops
    if not any(torch_nodes.compares_with_labels(graph.outlines[number][0]) for number in after_trained):
        return []  # the loss is a score, as from a fixed critic
    in_targets = {leaf.identity for cut in reader.cut_places() if cut.entered_graph for leaf in leaves_behind(cut)}
    for history in candidates:
        uses = _uses_of(numbers[history], graph, users) if history in numbers else set()
        scores_data_too = not uses <= after_trained or history.leaf.identity in in_targets
        if not uses or scores_data_too or (history.version or 0) > _INITIALISED_VERSION:
            return []
    return candidates


def _uses_of(leaf: int, graph: LossGraph, users: list[list[int]]) -> set[int]:
    """The ops that take a parameter, looking past those that only reshape or convert it."""
    uses, waiting = set(), list(users[leaf])
    while waiting:
        number = waiting.pop()
        if len(graph.inputs[number]) == 1:
            waiting += users[number]
        else:
            uses.add(number)
    return uses
