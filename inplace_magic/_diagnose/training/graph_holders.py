"""Finds the lists, dicts and totals that hold the graphs of many visits to one line."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Tensor

from ..._compat import torch_nodes
from ..._compat.torch_private import Node, leaf_of
from ..._facts import Growth
from ..._record.reader import CallStack, Moment, moment_of, probing
from ..._util.tensors import layout_of, memory_of, root_of
from ..graph.live_graph import name_of
from ..graph.saved_tensors import read_saves
from ..names.names import Names

FEWEST_GRAPHS = 6
_LONGEST_TOTAL = 256  # terms that are counted
_MOST_NODES = 20_000  # of one step


@dataclass(frozen=True)
class GraphHolder:
    """A container of results, or a total. It holds nodes, so it must not outlive the search."""

    name: str
    paths: list[str]
    is_total: bool
    results: list[tuple[Node, Moment]]  # oldest first; of a total, the total itself after each term
    is_list: bool = False
    holds_tensors: bool = False  # it is a list with nothing else in it

    @property
    def place(self) -> CallStack:
        return self.results[-1][1].stack

    def last_step(self) -> list[Node]:
        """The nodes that the last result keeps alive, and the one before it does not."""
        (_, previous), (last, _) = self.results[-2:]
        found = {last: None}
        waiting = [last]
        while waiting and len(found) < _MOST_NODES:
            for node, moment in _inputs_of(waiting.pop()):
                if moment.tick > previous.tick and node not in found:
                    found[node] = None
                    waiting.append(node)
        return list(found)

    def growth(self, nodes: list[Node]) -> Growth:
        """`nodes` are those of the last step. Parameters and data would be there anyway, and are left out."""
        with probing():
            saved = [save.tensor for node in nodes for save in read_saves(node) if save.tensor is not None]
        sizes = {}
        for tensor in saved:
            root, layout = root_of(tensor), layout_of(tensor)
            if layout and not root.is_leaf:
                sizes[id(memory_of(tensor))] = len(layout.span) * tensor.element_size()
        return Growth(self.is_total, len(self.results), len(nodes), sum(sizes.values()), self.holds_tensors)


def graph_holders(names: Names, since: int) -> Iterator[GraphHolder]:
    """Those among the variables whose graphs were made after the tick `since`."""
    items: defaultdict[tuple[int, CallStack], dict[int, tuple[Node, Moment]]] = defaultdict(dict)
    containers: dict[int, object] = {}
    for (node, _), tensor in names.by_output.items():
        moment = moment_of(node)
        if moment is None or moment.tick < since:
            continue
        around = _containers_around(tensor, names)
        for container in around:
            containers[id(container)] = container
            items[id(container), moment.stack][moment.tick] = node, moment
        paths = names.paths(tensor)
        is_one_of_many = any(type(each) is not dict for each in around)
        if paths and not is_one_of_many:
            total = GraphHolder(paths[0], paths, is_total=True, results=_terms_of(node, moment, FEWEST_GRAPHS))
            if len(total.results) == FEWEST_GRAPHS and not _is_state(total):
                yield replace(total, results=_terms_of(node, moment, _LONGEST_TOTAL))
    for (key, _), by_tick in items.items():
        container = containers[key]
        is_bounded = isinstance(container, deque) and container.maxlen is not None
        paths = names.paths(container)
        if paths and len(by_tick) >= FEWEST_GRAPHS and not is_bounded:
            results = [by_tick[tick] for tick in sorted(by_tick)]
            in_list = container if type(container) is list else []
            holds_tensors = set(map(type, in_list)) == {Tensor}
            yield GraphHolder(paths[0], paths, False, results, is_list=bool(in_list), holds_tensors=holds_tensors)


def _containers_around(tensor: object, names: Names) -> list[object]:
    """The lists and dicts that hold a tensor, or that hold a record with the tensor in it."""
    inner = [holder for holder, _ in names.holders_of(tensor)]
    outer = [holder for each in inner for holder, _ in names.holders_of(each)]
    return [each for each in (*inner, *outer) if issubclass(type(each), (list, dict, deque))]


def _terms_of(node: Node, moment: Moment, most: int) -> list[tuple[Node, Moment]]:
    """The earlier values of a total that one line keeps adding to, oldest first, and then the total itself."""
    terms = [(node, moment)]
    while len(terms) < most and (earlier := _earlier_total(*terms[-1])):
        terms.append(earlier)
    return terms[::-1]


def _earlier_total(node: Node, moment: Moment) -> tuple[Node, Moment] | None:
    """The result of the same op that went into this one, through nothing but sums and products on its own line."""
    waiting = [node]
    for current in waiting:  # it grows as we go
        name = name_of(current)
        if not (torch_nodes.is_sum(name) or torch_nodes.is_product(name) or name == torch_nodes.VIEW_WRITE):
            continue
        for source, made in _inputs_of(current):
            if made.stack is moment.stack and made is not moment:
                return source, made
            if made.stack.calls[0].line == moment.stack.calls[0].line and source not in waiting:
                waiting.append(source)
    return None


def _is_state(total: GraphHolder) -> bool:
    """Whether a total is really a state: it takes in no new graph, or it feeds its own terms, as `x = x + f(x)`."""
    previous, _ = total.results[-2]
    nodes = total.last_step()
    return len(nodes) < 2 or sum(source is previous for node in nodes for source, _ in _inputs_of(node)) > 1


def _inputs_of(node: Node) -> list[tuple[Node, Moment]]:
    """The ops whose results a node took, as far as a check saw them made."""
    sources = [source for source, _ in node.next_functions if source is not None and leaf_of(source) is None]
    return [(source, moment) for source in sources if (moment := moment_of(source))]
