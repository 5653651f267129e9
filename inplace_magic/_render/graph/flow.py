"""An autograd graph as its author sees it: ops in the order that they ran, without torch's plumbing."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import replace

from ..._compat import torch_nodes
from ..._facts import Graph, GraphNode, Site
from ..._util.graphs import inputs_first

ModulePath = tuple[str, ...]  # ("model", ".layers", ".2"); joined, it is the module's name

_MODULE_PART = re.compile(r"\[[^\]]*\]|\.?[^.\[]+")
_DEEPEST_MODULE = 16


class Flow:
    """The ops of a graph, with their running order, their inputs and their modules.

    An op is known by the number that its node has in the graph. Nothing here recurses, since graphs can be very deep.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = list(graph.nodes)
        self.inputs: dict[int, list[int]] = {}  # for each op, the ops that it reads
        self.parameters: dict[int, list[int]] = {}  # for each op, the leaves that it reads
        self._drawn_as = list(range(len(self.nodes)))  # for each node, itself or the one that it is merged into

        numbers = inputs_first([node.inputs for node in graph.nodes])
        self._find_ops(numbers)
        ran_at = _running_times(graph, numbers)
        self.order = sorted(self.inputs, key=ran_at.__getitem__)
        self.position = {op: position for position, op in enumerate(self.order)}

        module_names = {node.module for node in self.nodes}
        paths = {name: _module_path(name) for name in module_names}
        self.modules = [paths[node.module] for node in self.nodes]

    def _find_ops(self, numbers: list[int]) -> None:
        """Sort the nodes into ops, leaves and plumbing. Each must come after its inputs."""
        working_ticks = {
            node.tick for node in self.nodes if node.name != torch_nodes.LEAF and not torch_nodes.is_reshape(node.name)
        }
        for number in numbers:
            node = self.nodes[number]
            if _is_plumbing(node, working_ticks):
                self._merge_into_input(number)
            elif node.name != torch_nodes.LEAF:
                sources = dict.fromkeys(self._drawn_as[source] for source in node.inputs)
                self.parameters[number] = [source for source in sources if self.nodes[source].name == torch_nodes.LEAF]
                self.inputs[number] = [source for source in sources if source in self.inputs]

    def _merge_into_input(self, number: int) -> None:
        node = self.nodes[number]
        shown = self._drawn_as[node.inputs[0]]
        self._drawn_as[number] = shown
        source = self.nodes[shown]
        if node.tick is not None and source.tick == node.tick:  # the call ends by reshaping its result
            self.nodes[shown] = replace(source, label=node.label or source.label, shape=node.shape)

    def op(self, number: int | None) -> int | None:
        """The op that a graph node is drawn as; None for a leaf."""
        if number is None:
            return None
        shown = self._drawn_as[number]
        return shown if shown in self.inputs else None

    def ops(self, numbers: Iterable[int | None]) -> list[int]:
        """The distinct ops that these graph nodes are drawn as."""
        return [op for op in dict.fromkeys(map(self.op, numbers)) if op is not None]

    def shared_module(self, ops: Iterable[int]) -> ModulePath:
        """The innermost module that holds all these ops."""
        return common_path(self.modules[op] for op in ops)

    def site(self, op: int) -> Site | None:
        number = self.nodes[op].site
        return None if number is None else self.graph.sites[number]

    def ends_its_call(self, op: int) -> bool:
        """Whether the op is the last of its call. One call, such as `cross_entropy`, can make several."""
        if op == self.order[-1]:
            return True
        following = self.order[self.position[op] + 1]
        return self.nodes[following].tick != self.nodes[op].tick

    def is_layer(self, op: int) -> bool:
        """Whether the op is all that a call of one of torch's layers did, so that it can go by the layer's name."""
        module = self.modules[op]
        site = self.site(op)
        if not module or site is None or not site.in_layer:
            return False
        position = self.position[op]
        with_neighbours = self.order[max(position - 1, 0) : position + 2]
        in_module = [other for other in with_neighbours if self.modules[other][: len(module)] == module]
        return in_module == [op]

    @functools.cached_property
    def users(self) -> dict[int, list[int]]:
        """For each op, the ops that read it."""
        users: dict[int, list[int]] = {op: [] for op in self.order}
        for op in self.order:
            for source in self.inputs[op]:
                users[source].append(op)
        return users

    @functools.cached_property
    def leaf_names(self) -> set[str | None]:
        return {node.label for node in self.nodes if node.name == torch_nodes.LEAF}

    @functools.cached_property
    def module_types(self) -> dict[str | None, str | None]:
        """The name of each module's class, by the module's name."""
        return {node.module: node.module_type for node in self.nodes if node.module}


def common_path(paths: Iterable[ModulePath]) -> ModulePath:
    """The longest start that all the paths share."""
    shared = []
    for parts in zip(*set(paths), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return tuple(shared)


def _module_path(name: str | None) -> ModulePath:
    """A module's name, split into levels. All that lies too deep counts as one level."""
    parts = _MODULE_PART.findall(name or "")
    if len(parts) > _DEEPEST_MODULE:
        parts[_DEEPEST_MODULE:] = ["".join(parts[_DEEPEST_MODULE:])]
    return tuple(parts)


def _is_plumbing(node: GraphNode, working_ticks: set[int | None]) -> bool:
    """Whether the node is a reshape that the user never wrote, but part of a call whose work another node does."""
    if len(node.inputs) != 1 or not torch_nodes.is_reshape(node.name):
        return False
    if node.tick is not None and node.tick in working_ticks:
        return True
    return node.name == torch_nodes.TRANSPOSE and not node.label  # as a Linear makes of its weight


def _running_times(graph: Graph, order: list[int]) -> list[int]:
    """The tick at which each node ran. One whose making was not observed is put with its latest input."""
    ran_at = [0] * len(graph.nodes)
    for number in order:
        node = graph.nodes[number]
        latest = node.tick or 0
        for source in node.inputs:
            if ran_at[source] > latest:
                latest = ran_at[source]
        ran_at[number] = latest
    return ran_at
