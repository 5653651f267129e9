"""A copy of a graph that holds no tensor or node. Its names and lines are looked up only if a report is read."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ..._compat import torch_nodes
from ..._compat.torch_private import may_hide_hooks
from ..._facts import Graph, GraphNode, GraphSave, Site
from ..._record.reader import CallStack, Moment, probing
from ..._util.tensors import memory_of, shape_of, version_or_none
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import read_saves
from ..names.names import Names
from ..names.source_names import assigned_name
from ..sites.sites import Sources

_MOST_DETAILED = 1_000  # nodes, from the loss, whose sound saves are listed


class SoundSaves:
    """What a graph's nodes hold, noted before backward frees it."""

    def __init__(self, graph: LiveGraph, names: Names) -> None:
        self._paths = names.by_key
        # Node, slot, shape, key in `Paths` and version. Plain tuples, since even a clean run pays for these.
        self._noted: list[tuple[int, str, tuple[int, ...] | None, int | None, int | None]] = []
        with probing():
            for number, node in enumerate(graph.nodes[:_MOST_DETAILED]):
                if may_hide_hooks(is_observed=graph.moments[number] is not None):
                    continue
                for slot, tensor, _ in read_saves(node):
                    assert tensor is not None
                    aliases = names.sharing(id(memory_of(tensor)))
                    key = id(aliases[0]) if len(aliases) == 1 else None
                    self._noted.append((number, slot, shape_of(tensor), key, version_or_none(tensor)))

    def by_node(self) -> dict[int, list[GraphSave]]:
        saves: dict[int, list[GraphSave]] = {}
        for number, slot, shape, key, version in self._noted:
            label = self._paths.best(key)
            save = GraphSave(slot=slot, shape=shape, label=label, saved_version=version, current_version=version)
            saves.setdefault(number, []).append(save)
        return saves


class GraphSnapshot:
    """What it takes to build a report's `Graph` once the live graph is gone."""

    def __init__(self, graph: LiveGraph, names: Names, saves: SoundSaves, backward: Moment) -> None:
        self.saves = saves
        self.roots = tuple(graph.roots)
        self._backward = backward
        self._paths = names.by_key
        self._inputs = graph.inputs
        self._moments = graph.moments
        self._outlines = graph.outlines
        self._skipped = graph.skipped_leaves()
        self._places = list(dict.fromkeys(moment.stack for moment in graph.moments if moment))

        # Keys in `_paths`: of each node's result, and of the module that ran at each place.
        results = {graph.index[node]: tensor for node, tensor in names.by_node.items() if node in graph.index}
        results.update(graph.leaves)
        self._result_keys = {number: names.key_of(tensor) for number, tensor in results.items()}
        self._module_keys = {place: names.key_of(place.live_module()) for place in self._places}

    def to_graph(self, sources: Sources, stale: Iterable[tuple[int, GraphSave]] = ()) -> Graph:
        """The graph as plain data. `stale` are the saves to mark, each with the number of its node."""
        saves = self._saves_with(stale)
        sites, site_at_place = self._numbered_sites(sources)
        site_of_node = [site_at_place.get(moment.stack) if moment else None for moment in self._moments]
        last_of_line = self._last_of_each_line(site_of_node)
        variables = {place: assigned_name(place) for place in self._places}
        name_for = functools.cache(self._paths.best)

        nodes = []
        for number, (name, shape) in enumerate(self._outlines):
            label = name_for(self._result_keys.get(number))
            module = module_type = site = tick = None
            moment = self._moments[number]
            if moment and name != torch_nodes.LEAF:  # which belongs to no one use of its parameter
                place = moment.stack
                module, module_type = name_for(self._module_keys[place]), place.module_type
                site, tick = site_of_node[number], moment.tick
                if label is None and number in last_of_line:
                    label = variables[place]
            node = GraphNode(
                name=name,
                inputs=self._inputs[number],
                label=label,
                shape=shape,
                module=module,
                module_type=module_type,
                site=site,
                tick=tick,
                saves=tuple(saves.get(number, ())),
                is_skipped=number in self._skipped,
            )
            nodes.append(node)
        return Graph(nodes=tuple(nodes), roots=self.roots, sites=sites, backward=sources.at(self._backward))

    def _saves_with(self, stale: Iterable[tuple[int, GraphSave]]) -> dict[int, list[GraphSave]]:
        """Each node's saves. A stale one comes first, and replaces what was noted of it while it seemed sound."""
        saves = self.saves.by_node()
        for number, save in stale:
            others = [other for other in saves.get(number, ()) if (other.slot, other.shape) != (save.slot, save.shape)]
            saves[number] = [save, *others]
        return saves

    def _numbered_sites(self, sources: Sources) -> tuple[tuple[Site, ...], dict[CallStack, int]]:
        """The distinct sites, and the index among them for each place that has one."""
        numbers: dict[Site, int] = {}
        at_place = {}
        for place in self._places:
            if site := sources.of(place):
                at_place[place] = numbers.setdefault(site, len(numbers))
        return tuple(numbers), at_place

    def _last_of_each_line(self, site_of_node: list[int | None]) -> set[int]:
        """The nodes that gave a call its value: of those that it made, the ones that some other site uses."""
        last = set(self.roots)
        for number, inputs in enumerate(self._inputs):
            for following in inputs:
                if site_of_node[following] != site_of_node[number]:
                    last.add(following)
        return last
