"""A copy of a graph that holds no tensor or node. Its names and lines are looked up only if a report is read."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterable

from .._compat.torch_private import CAN_PEEK
from .._facts import Graph, GraphNode, GraphSave, Site
from .._record.reader import (
    CallStack,
    Moment,
    probing,
)
from .._util.tensors import memory_of, shape_of, version_or_none
from .live_graph import LiveGraph
from .names import Names
from .saved_tensors import read_saves
from .sites import Sources, statement_at, syntax_at, user_calls

_MOST_DETAILED = 1_000  # nodes, from the loss, whose sound saves are listed


class SoundSaves:
    """What a graph's nodes hold, noted before backward frees it."""

    def __init__(self, graph: LiveGraph, names: Names) -> None:
        self._paths = names.by_key
        self._noted: list[tuple[int, str, tuple[int, ...] | None, int | None, int | None]] = []
        with probing():
            for number, node in enumerate(itertools.islice(graph.nodes, _MOST_DETAILED)):
                # Hooks from before the check are not wrapped, and older releases cannot tell that they are there.
                for slot, tensor, _ in read_saves(node) if CAN_PEEK or graph.moments[number] else ():
                    assert tensor is not None
                    aliases = names.sharing(id(memory_of(tensor)))
                    key = id(aliases[0]) if len(aliases) == 1 else None
                    self._noted.append((number, slot, shape_of(tensor), key, version_or_none(tensor)))

    def by_node(self) -> dict[int, list[GraphSave]]:
        saves: dict[int, list[GraphSave]] = {}
        for number, slot, shape, key, version in self._noted:
            saves.setdefault(number, []).append(GraphSave(slot, shape, self._paths.best(key), version, version))
        return saves


def module_path(stack: CallStack, names: Names) -> str | None:
    module = stack.module and stack.module()
    return None if module is None else names.best(module)


def assigned_name(stack: CallStack) -> str | None:
    """The variable that receives the value of the call at this place, through any number of `return`s."""
    for call in user_calls(stack):
        expression, statement = syntax_at(call), statement_at(call)
        if isinstance(statement, ast.AugAssign) and expression is statement:
            return _variable(statement.target)
        if expression is None or expression is not getattr(statement, "value", None):
            return None
        if isinstance(statement, ast.Assign):
            return _variable(statement.targets[0])
        if not isinstance(statement, ast.Return):
            return None
    return None


def _variable(target: ast.expr) -> str | None:
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None


class GraphSnapshot:
    def __init__(self, graph: LiveGraph, names: Names, saves: SoundSaves, backward: Moment) -> None:
        self.saves, self.roots, self._backward, self._paths = saves, tuple(graph.roots), backward, names.by_key
        self._inputs, self._moments, self._outlines = graph.inputs, graph.moments, graph.outlines
        results = {graph.index[node]: tensor for node, tensor in names.by_node.items() if node in graph.index}
        self._results = {number: names.key_of(tensor) for number, tensor in (results | graph.leaves).items()}
        stacks = dict.fromkeys(moment.stack for moment in graph.moments if moment)
        self._modules = {stack: names.key_of(stack.module and stack.module()) for stack in stacks}

    def to_graph(self, sources: Sources, stale: Iterable[tuple[int, GraphSave]] = ()) -> Graph:
        all_saves = self.saves.by_node()
        for number, save in stale:
            others = [each for each in all_saves.get(number, ()) if (each.slot, each.shape) != (save.slot, save.shape)]
            all_saves[number] = [save, *others]
        sites: dict[Site, int] = {}
        site_numbers = {
            stack: sites.setdefault(site, len(sites)) for stack in self._modules if (site := sources.of(stack))
        }
        variables = {stack: assigned_name(stack) for stack in self._modules}
        places = [site_numbers.get(moment.stack) if moment else None for moment in self._moments]
        # Of the nodes that one line's call makes, the result is the one that some other place uses.
        results = {*self.roots}
        for number, inputs in enumerate(self._inputs):
            results.update(following for following in inputs if places[following] != places[number])
        name_for, nodes = functools.cache(self._paths.best), []
        for number, (name, shape) in enumerate(self._outlines):
            moment, label = self._moments[number], name_for(self._results.get(number))
            node, saves = (name, self._inputs[number]), tuple(all_saves.get(number, ()))
            if moment is None or name == "AccumulateGrad":  # which belongs to no one use of its parameter
                nodes.append(GraphNode(*node, label, shape, saves=saves))
                continue
            stack = moment.stack
            label = label or (variables[stack] if number in results else None)
            module = (name_for(self._modules[stack]), stack.module_type)
            nodes.append(GraphNode(*node, label, shape, *module, places[number], moment.tick, saves))
        return Graph(tuple(nodes), self.roots, tuple(sites), sources.at(self._backward))
