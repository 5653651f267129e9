"""A copy of a graph that holds no tensor or node. Its source lines are looked up only if a report is read."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass

from torch import Tensor

from .._compat.torch_private import CAN_PEEK, result_shape
from .._facts import Graph, GraphNode, GraphSave, Site
from .._record.memory import memory_of, shape_of, version_or_none
from .._record.stacks import Moment, Stack
from .live_graph import LiveGraph, leaf_of, name_of
from .names import Names
from .saves import probing, read_saves
from .source import Sources, statement_at, syntax_at, user_calls

_MOST_DETAILED = 1_000  # nodes, from the loss, whose sound saves are listed


def describe_saves(graph: LiveGraph, names: Names) -> dict[int, tuple[GraphSave, ...]]:
    described = {}
    with probing():
        for number, node in enumerate(itertools.islice(graph.nodes, _MOST_DETAILED)):
            # Hooks from before the check are not wrapped, and older releases cannot tell that they are there.
            if (CAN_PEEK or graph.moments[number]) and (saves := read_saves(node)):
                described[number] = tuple(
                    _describe(slot, tensor, names) for slot, tensor, _ in saves if tensor is not None
                )
    return described


def _describe(slot: str, tensor: Tensor, names: Names) -> GraphSave:
    aliases = names.sharing(id(memory_of(tensor)))
    version = version_or_none(tensor)
    return GraphSave(slot, shape_of(tensor), names.best(aliases[0]) if len(aliases) == 1 else None, version, version)


def module_path(stack: Stack, names: Names) -> str | None:
    module = stack.module and stack.module()
    return None if module is None else names.best(module)


def assigned_name(stack: Stack) -> str | None:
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


@dataclass
class Sketch:
    node_names: list[str]
    inputs: list[tuple[int, ...]]
    moments: list[Moment | None]
    shapes: list[tuple[int, ...] | None]
    labels: list[str | None]
    saves: dict[int, tuple[GraphSave, ...]]
    modules: dict[Stack, str | None]
    roots: tuple[int, ...]
    backward: Moment

    @classmethod
    def of(cls, graph: LiveGraph, names: Names, saves: dict[int, tuple[GraphSave, ...]], backward: Moment) -> Sketch:
        nodes = graph.nodes
        labels = [names.of_result(n) if (leaf := leaf_of(n)) is None else names.best(leaf) for n in nodes]
        stacks = {moment.stack for moment in graph.moments if moment}
        return cls(
            [name_of(node) for node in nodes],
            graph.inputs,
            graph.moments,
            [result_shape(node) for node in nodes],
            labels,
            dict(saves),
            {stack: module_path(stack, names) for stack in stacks},
            tuple(graph.roots),
            backward,
        )

    def mark_stale(self, number: int, save: GraphSave) -> None:
        others = [other for other in self.saves.get(number, ()) if other.slot != save.slot or other.shape != save.shape]
        self.saves[number] = (save, *others)

    def to_graph(self, sources: Sources) -> Graph:
        sites: dict[Site, int] = {}
        site_numbers = {
            stack: sites.setdefault(site, len(sites)) for stack in self.modules if (site := sources.of(stack))
        }
        variables = {stack: assigned_name(stack) for stack in self.modules}
        places = [site_numbers.get(moment.stack) if moment else None for moment in self.moments]
        # Of the nodes that one line's call makes, the result is the one that some other place uses.
        results = {*self.roots}
        for number, inputs in enumerate(self.inputs):
            results.update(following for following in inputs if places[following] != places[number])
        nodes = []
        for number, name in enumerate(self.node_names):
            moment, label, saves = self.moments[number], self.labels[number], self.saves.get(number, ())
            node = (name, self.inputs[number])
            if moment is None or name == "AccumulateGrad":  # which belongs to no one use of its parameter
                nodes.append(GraphNode(*node, label, self.shapes[number], saves=saves))
                continue
            stack = moment.stack
            label = label or (variables[stack] if number in results else None)
            module = (self.modules[stack], stack.module_type)
            nodes.append(GraphNode(*node, label, self.shapes[number], *module, places[number], moment.tick, saves))
        return Graph(tuple(nodes), self.roots, tuple(sites), sources.at(self.backward))
