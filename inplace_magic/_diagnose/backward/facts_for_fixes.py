"""Gathers what the fixes need to know about a failing backward, while its frames and its graph exist."""

from __future__ import annotations

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..._compat import torch_nodes
from ..._compat.torch_private import Node, base_of, identity_of, members_of, unobserved
from ..._facts import (
    BackwardInfo,
    Container,
    FixContext,
    Holder,
    LayerInfo,
    OptimizerInfo,
    Reference,
    StaleSave,
    StepInfo,
)
from ..._record.reader import BackwardCall, CallStack, Moment, OptimizerStep, moment_of
from ..._util.tensors import parameters_of, shape_of, version_or_none
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import StaleTensor
from ..names.names import THOROUGH, Names
from ..names.variables import Variables, Way
from ..names.write_facts import frames_of
from ..overwrites.tensor_facts import known_aliases
from ..sites.sites import Sources


@dataclass
class Footprint:
    """Where the backward calls at one place have gone."""

    reached: set[CallStack] = field(default_factory=set)  # in the first of them
    differentiated: set[CallStack] = field(default_factory=set)
    losses: set[CallStack] = field(default_factory=set)
    leaves: set[int] = field(default_factory=set)  # by identity
    is_limited: bool = False

    def note(self, graph: LiveGraph | None, inputs: Sequence[object]) -> None:
        if graph is not None:
            self.reached.update(moment.stack for moment in graph.moments if moment)
            self.losses.update(moment.stack for number in _losses(graph) if (moment := graph.moments[number]))
            self.leaves.update(map(identity_of, graph.leaves.values()))
        self.is_limited = bool(inputs)
        for each in inputs:
            if isinstance(each, Tensor) and (moment := _moment_of_result(each)):
                self.differentiated.add(moment.stack)


def _losses(graph: LiveGraph) -> Iterator[int]:
    """The nodes of the numbers that a backward starts from, and of those that they are a multiple of."""
    if any(isinstance(each, Tensor) and math.prod(shape_of(each) or ()) != 1 for each in graph.outputs):
        return  # each call may weigh such a result differently
    for number in graph.roots:
        yield number
        while len(graph.inputs[number]) == 1 and torch_nodes.is_product(name_of(graph.nodes[number])):
            number = graph.inputs[number][0]
            yield number


def gather_fix_context(
    graph: LiveGraph,
    call: BackwardCall,
    activity: Sequence[OptimizerStep | BackwardCall],
    stale_tensors: Iterable[StaleTensor],
    footprints: dict[CallStack, Footprint],
    sources: Sources,
) -> FixContext:
    variables = Variables(frames_of(call.moment.stack), THOROUGH)
    steps = [entry for entry in activity if isinstance(entry, OptimizerStep)]
    calls = [entry for entry in activity if isinstance(entry, BackwardCall) and entry.moment.tick < call.moment.tick]
    optimizers = _optimizers(variables, steps)
    numbers = {id(optimizer): number for number, optimizer in enumerate(optimizers)}
    optimized = {id(parameter) for optimizer in optimizers for parameter in parameters_of(optimizer)}
    return FixContext(
        places=tuple(id(moment.stack) if moment else 0 for moment in graph.moments),
        parameters=frozenset(
            number for number, leaf in graph.leaves.items() if isinstance(leaf, Parameter) or id(leaf) in optimized
        ),
        with_gradient=frozenset(number for number, leaf in graph.leaves.items() if _has_gradient(leaf)),
        parameter_paths=parameter_paths(variables.names),
        stale_saves=tuple(_stale_saves(stale_tensors, variables, sources)),
        optimizers=describe_optimizers(optimizers, graph, variables),
        steps=tuple(
            StepInfo(step.moment.tick, sources.of(step.moment.stack), numbers.get(id(step.optimizer())))
            for step in steps
            if id(step.optimizer()) in numbers or step.optimizer() is None
        ),
        backwards=tuple(_backward_info(each, graph, footprints, sources) for each in (*calls, call)),
        holders=_holders(graph, variables),
        layers=tuple(_in_place_layers(variables)),
        indices=tuple(variables.indices()),
    )


def parameter_paths(names: Names) -> tuple[str, ...]:
    """The path of each `nn.Parameter` among the variables."""
    paths = [names.best(tensor) for tensor in names.tensors() if isinstance(tensor, Parameter)]
    return tuple(filter(None, paths))


def describe_optimizers(
    optimizers: list[Optimizer], graph: LiveGraph, variables: Variables
) -> tuple[OptimizerInfo, ...]:
    modules = _ModuleParameters(variables)
    return tuple(_optimizer_info(optimizer, graph, variables, modules) for optimizer in optimizers)


def _backward_info(
    call: BackwardCall, graph: LiveGraph, footprints: dict[CallStack, Footprint], sources: Sources
) -> BackwardInfo:
    stack = call.moment.stack
    footprint = footprints.get(stack, Footprint())
    return BackwardInfo(
        tick=call.moment.tick,
        site=sources.of(stack),
        place=id(stack),
        reached=frozenset(map(id, footprint.reached)),
        differentiated=frozenset(map(id, footprint.differentiated)),
        losses=frozenset(map(id, footprint.losses)),
        leaves=frozenset(number for number, leaf in graph.leaves.items() if identity_of(leaf) in footprint.leaves),
        is_limited=footprint.is_limited,
    )


def _stale_saves(stale_tensors: Iterable[StaleTensor], variables: Variables, sources: Sources) -> Iterator[StaleSave]:
    aliases: dict[object, tuple[Reference, ...]] = {}  # an unrolled loop saves one weight thousands of times
    for stale in stale_tensors:
        if stale.node is None:
            continue
        key = stale.saved and (stale.saved.history.key, stale.saved.layout)
        if key not in aliases:
            tensors = known_aliases(stale, variables.names)
            aliases[key] = tuple(reference for tensor in tensors for reference in variables.references(tensor))
        stack = stale.write.moment.stack if stale.write and stale.write.route != "numpy" else None
        site, layer = (sources.of(stack), variables.names.of_module(stack)) if stack else (None, None)
        yield StaleSave(stale.node, site, layer, aliases[key])


def _optimizers(variables: Variables, steps: list[OptimizerStep]) -> list[Optimizer]:
    """Without the wrappers that hold no parameters of their own."""
    candidates = [*variables.names.optimizers, *(step.optimizer() for step in steps)]
    distinct = {id(each): each for each in candidates if each is not None and parameters_of(each)}
    return list(distinct.values())


class _ModuleParameters:
    """The ids of each module's parameters, read without running a method of the user's."""

    def __init__(self, variables: Variables) -> None:
        self._found: dict[int, frozenset[int]] = {}
        self.by_module = [(module, self._of(module)) for module in variables.names.modules()]

    def _of(self, module: object) -> frozenset[int]:
        if id(module) not in self._found:
            self._found[id(module)] = frozenset()  # ends a cycle
            found: set[int] = set()
            for _, member, is_buffer in members_of(vars(module)):
                if isinstance(member, Module):
                    found |= self._of(member)
                elif member is not None and not is_buffer:
                    found.add(id(member))
            self._found[id(module)] = frozenset(found)
        return self._found[id(module)]


def _optimizer_info(
    optimizer: Optimizer, graph: LiveGraph, variables: Variables, modules: _ModuleParameters
) -> OptimizerInfo:
    parameters = parameters_of(optimizer)
    own = set(map(id, parameters))
    links = [link for way in variables.ways(optimizer) for link in way]
    companions = [link.reference for link in links if issubclass(type(link.target), LRScheduler)]
    owner: list[Reference] = []
    containers: list[Reference] = []
    for module, held in modules.by_module:
        if held == own:
            owner += variables.references(module)
        if held & own:
            (companions if held <= own else containers).extend(variables.references(module))
    return OptimizerInfo(
        references=tuple(link.reference for link in links if issubclass(type(link.target), Optimizer)),
        companions=tuple(companions),
        owner=tuple(owner),
        containers=tuple(containers),
        leaves=frozenset(number for number, leaf in graph.leaves.items() if id(leaf) in own),
        has_frozen=not all(parameter.requires_grad for parameter in parameters),
        is_cleared=_are_cleared([leaf for leaf in graph.leaves.values() if id(leaf) in own]),
    )


def _are_cleared(parameters: list[Tensor]) -> bool:
    """The failing backward may have reached a few of them, and a few gradients are zero by themselves."""
    zeros = sum(not _has_gradient(parameter) for parameter in parameters)
    return any(parameter.grad is None for parameter in parameters) or 2 * zeros > len(parameters)


def _has_gradient(leaf: Tensor) -> bool:
    with unobserved():
        gradient = leaf.grad
        return gradient is not None and (gradient.is_meta or bool(gradient.to_dense().any()))


def _in_place_layers(variables: Variables) -> Iterator[LayerInfo]:
    for module in variables.names.modules():
        if vars(module).get("inplace") is True:
            yield LayerInfo(tuple(variables.names.paths(module)), variables.references(module))


def _node_of_result(tensor: Tensor) -> Node | None:
    """Asking a view for its node after a write would make torch build a new one, so its base answers."""
    base = base_of(tensor)
    return (base if base is not None and version_or_none(tensor) else tensor).grad_fn


def _moment_of_result(tensor: Tensor) -> Moment | None:
    node = _node_of_result(tensor)
    return None if node is None else moment_of(node)


def _holders(graph: LiveGraph, variables: Variables) -> tuple[Holder, ...]:
    """What holds the graph's results, or others that were made at the same places."""
    stacks = {moment.stack for moment in graph.moments if moment}
    nesting_of = _Nestings()
    holders: dict[Reference, Holder] = {}
    for tensor in variables.names.tensors():
        number, moment = graph.index.get(_node_of_result(tensor)), _moment_of_result(tensor)
        if number is None and (moment is None or moment.stack not in stacks):
            continue
        for way in variables.ways(tensor):
            while len(way) > 1 and nesting_of(way[-2].target) is not None:
                way = way[:-1]
            holder = holders.get(way[-1].reference) or _empty_holder(way, nesting_of(way[-1].target) or ())
            holders[holder.reference] = replace(
                holder,
                nodes=holder.nodes if number is None else holder.nodes | {number},
                places=holder.places | {id(moment.stack) if moment else 0},
                newest=max(holder.newest, moment.tick if moment else 0),
            )
    return tuple(holders.values())


def _empty_holder(way: Way, nesting: tuple[Container, ...]) -> Holder:
    owners = [(len(link.reference.path), tuple(each.__name__ for each in type(link.target).__mro__)) for link in way]
    return Holder(
        reference=way[-1].reference,
        nesting=nesting,
        is_assignable=len(way) == 1 or not issubclass(type(way[-2].target), tuple),
        nodes=frozenset(),
        places=frozenset(),
        newest=0,
        owners=tuple(owners[:-1]),
    )


class _Nestings:
    """Tells how an object nests its tensors: `()` for a tensor, and None unless all its items nest them alike."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[Container, ...] | None] = {}

    def __call__(self, value: Any) -> tuple[Container, ...] | None:
        if issubclass(type(value), Tensor):
            return ()
        if id(value) not in self._found:
            self._found[id(value)] = None  # ends a cycle
            container = _container(type(value))
            items = value.values() if container == "dict" else value
            inner = set(map(self, items)) if container else set()
            if container and len(inner) == 1 and (nesting := inner.pop()) is not None:
                self._found[id(value)] = (container, *nesting)
        return self._found[id(value)]


def _container(kind: type) -> Container | None:
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return "named tuple"
    plain: dict[type, Container] = {tuple: "tuple", list: "list", deque: "deque", dict: "dict", OrderedDict: "dict"}
    return plain.get(kind)
