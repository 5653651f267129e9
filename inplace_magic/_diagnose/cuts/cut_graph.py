"""The graph that shows a cut: the loss's side as it is, and the parameters' side as it was when it was cut off."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ..._compat.torch_nodes import without_namespace
from ..._compat.torch_private import identity_of
from ..._facts import Cut, Graph, GraphNode, Site, TensorFacts
from ..._record.reader import CutPlace, Outline
from ..names.names import Names
from ..sites.sites import Sources

_NO_NODE = "no grad_fn"  # in place of torch's name, for what is not a node of torch's


class CutGraph:
    """A graph in the making, to which cuts are added with all that lies behind them."""

    def __init__(self, graph: Graph, names: Names, sources: Sources) -> None:
        self._start = graph
        self._names = names
        self._sources = sources
        self._nodes = list(graph.nodes)
        self._sites = {site: number for number, site in enumerate(graph.sites)}
        self._numbers: dict[Outline, int] = {}
        self._tensors = {identity_of(tensor): tensor for tensor in names.tensors()}

    def add_loss(self, loss: TensorFacts) -> None:
        """Start a graph that is empty, since its loss has no node."""
        self._nodes.append(GraphNode(name=_NO_NODE, label=loss.label or "the loss", shape=loss.shape))

    def add_cut(self, place: CutPlace, cut: Cut, enters: int) -> int:
        """Add a cut as an input of the node `enters`. Returns its number."""
        number = len(self._nodes)
        fresh = [outline for outline in place.behind() if outline not in self._numbers]
        self._numbers.update((outline, position) for position, outline in enumerate(fresh, number + 1))
        inputs = tuple(self._numbers[outline] for outline in (*place.nodes, *place.leaves.values()))
        self._nodes.append(GraphNode(name=_NO_NODE, inputs=inputs, site=self._site(cut.site), tick=place.tick))
        self._nodes += map(self._node, fresh)
        self._nodes[enters] = replace(self._nodes[enters], inputs=(*self._nodes[enters].inputs, number))
        return number

    def path_through(self, cut: Cut, wanted: Tensor | None) -> tuple[int, ...]:
        """A shortest path from the loss to a cut, and on to the leaf that is wanted, or else to the nearest one."""
        assert cut.node is not None
        before = self._shortest(0, lambda number: number == cut.node)
        leaves = {number: outline.leaf for outline, number in self._numbers.items() if outline.leaf}
        ends = {number for number, leaf in leaves.items() if wanted is not None and leaf.stands_for(wanted)}
        after = self._shortest(cut.node, (ends or leaves).__contains__)
        return (*before, *after[1:])

    def graph(self) -> Graph:
        return replace(self._start, nodes=tuple(self._nodes), roots=self._start.roots or (0,), sites=tuple(self._sites))

    def _shortest(self, start: int, is_end: Callable[[int], bool]) -> list[int]:
        came_from = {start: start}
        waiting = [start]
        for number in waiting:  # it grows as we go
            if is_end(number):
                path = [number]
                while path[-1] != start:
                    path.append(came_from[path[-1]])
                return path[::-1]
            fresh = dict.fromkeys((each for each in self._nodes[number].inputs if each not in came_from), number)
            came_from.update(fresh)
            waiting += fresh
        return [start]

    def _node(self, outline: Outline) -> GraphNode:
        node = GraphNode(without_namespace(outline.name), inputs=tuple(self._numbers[each] for each in outline.inputs))
        if leaf := outline.leaf:
            tensor = self._tensors.get(leaf.identity)
            label = self._names.best(tensor) if tensor is not None and leaf.stands_for(tensor) else None
            return replace(node, label=label, shape=leaf.shape)
        if outline.moment is None:
            return node
        stack = outline.moment.stack
        return replace(
            node,
            module=self._names.of_module(stack),
            module_type=stack.module_type,
            site=self._site(self._sources.of(stack)),
            tick=outline.moment.tick,
        )

    def _site(self, site: Site | None) -> int | None:
        return None if site is None else self._sites.setdefault(site, len(self._sites))
