"""An autograd graph as its author sees it: ops in the order that they ran, without torch's plumbing."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._facts import Graph, GraphNode, Site

ModulePath = tuple[str, ...]  # ("model", ".layers", ".2"); joined, it is the module's name

_LEAF = "AccumulateGrad"
_RESHAPING = re.compile(
    r"(T|Transpose|View|UnsafeView|AsStrided|ReshapeAlias|Alias|Expand|Squeeze|Unsqueeze|Clone)Backward\d*"
)
_MODULE_PART = re.compile(r"\[[^\]]*\]|\.?[^.\[]+")
_DEEPEST_MODULE = 16


class Flow:
    """Ops keep the numbers that they have in the graph. Nothing here recurses, since graphs can be very deep."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = list(graph.nodes)
        self.inputs: dict[int, list[int]] = {}  # for each op, the ops that it reads
        self.parameters: dict[int, list[int]] = {}  # and the leaves
        self._drawn_as = list(range(len(self.nodes)))
        working = {node.tick for node in self.nodes if node.name != _LEAF and not _is_reshape(node.name)}
        ran_at = [0] * len(self.nodes)
        for number in _inputs_first(graph):
            node = self.nodes[number]
            ran_at[number] = max([node.tick or 0, *(ran_at[source] for source in node.inputs)])
            if _is_plumbing(node, working):
                self._hide(number)
            elif node.name != _LEAF:
                sources = dict.fromkeys(self._drawn_as[source] for source in node.inputs)
                self.parameters[number] = [source for source in sources if self.nodes[source].name == _LEAF]
                self.inputs[number] = [source for source in sources if source in self.inputs]
        self.order = sorted(self.inputs, key=ran_at.__getitem__)
        self.position = {op: position for position, op in enumerate(self.order)}
        paths = {name: _module_path(name) for name in {node.module for node in self.nodes}}
        self.modules = [paths[node.module] for node in self.nodes]

    def _hide(self, number: int) -> None:
        node = self.nodes[number]
        shown = self._drawn_as[number] = self._drawn_as[node.inputs[0]]
        if node.tick is not None and self.nodes[shown].tick == node.tick:  # the call ends by reshaping its result
            self.nodes[shown] = replace(
                self.nodes[shown], label=node.label or self.nodes[shown].label, shape=node.shape
            )

    def op(self, number: int | None) -> int | None:
        """The op that a graph node is drawn as; None for a leaf."""
        shown = None if number is None else self._drawn_as[number]
        return shown if shown in self.inputs else None

    def ops(self, numbers: Iterable[int | None]) -> list[int]:
        return [op for op in dict.fromkeys(map(self.op, numbers)) if op is not None]

    def shared_module(self, ops: Iterable[int]) -> ModulePath:
        return common_path(self.modules[op] for op in ops)

    def site(self, op: int) -> Site | None:
        number = self.nodes[op].site
        return None if number is None else self.graph.sites[number]

    def ends_its_call(self, op: int) -> bool:
        """One call, such as `cross_entropy`, can make several ops."""
        following = self.order[self.position[op] + 1 : self.position[op] + 2]
        return all(self.nodes[other].tick != self.nodes[op].tick for other in following)

    def is_layer(self, op: int) -> bool:
        """Whether the op is all that a call of one of torch's layers did, so that it can go by the layer's name."""
        module, site, position = self.modules[op], self.site(op), self.position[op]
        stretch = self.order[max(position - 1, 0) : position + 2]
        inside = [other for other in stretch if self.modules[other][: len(module)] == module]
        return bool(module and site and site.in_layer) and inside == [op]

    @functools.cached_property
    def users(self) -> dict[int, list[int]]:
        users: dict[int, list[int]] = {op: [] for op in self.order}
        for op in self.order:
            for source in self.inputs[op]:
                users[source].append(op)
        return users

    @functools.cached_property
    def module_types(self) -> dict[str | None, str | None]:
        return {node.module: node.module_type for node in self.nodes if node.module}


def common_path(paths: Iterable[ModulePath]) -> ModulePath:
    levels = zip(*set(paths), strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


def _module_path(name: str | None) -> ModulePath:
    parts = _MODULE_PART.findall(name or "")
    return tuple(filter(None, [*parts[:_DEEPEST_MODULE], "".join(parts[_DEEPEST_MODULE:])]))


@functools.lru_cache(maxsize=1024)
def _is_reshape(name: str) -> bool:
    return bool(_RESHAPING.fullmatch(name))


def _is_plumbing(node: GraphNode, working: set[int | None]) -> bool:
    """A reshape that the user never wrote: it is part of a call whose work another node does."""
    if len(node.inputs) != 1 or not _is_reshape(node.name):
        return False
    return (node.tick is not None and node.tick in working) or (node.name == "TBackward0" and not node.label)


def _inputs_first(graph: Graph) -> Iterator[int]:
    seen = [False] * len(graph.nodes)
    pending = [(number, False) for number in reversed(range(len(graph.nodes)))]
    while pending:
        number, inputs_done = pending.pop()
        if inputs_done:
            yield number
        elif not seen[number]:
            seen[number] = True
            pending.append((number, True))
            pending += [(source, False) for source in reversed(graph.nodes[number].inputs) if not seen[source]]
