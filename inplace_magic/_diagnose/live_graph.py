"""The autograd graph of a backward call, while its nodes still exist."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from .._compat.torch_private import ORIGIN_KEY, Node, identity_of, result_shape, sequence_number
from .._record.reader import (
    Moment,
)
from .._util.deep_graphs import SAFE_NODES, free_in_a_loop
from .._util.tensors import is_broken_view, layout_of, memory_of, overlap


class LiveGraph:
    """Nodes are numbered breadth first from the losses. No walk recurses, since graphs can be very deep."""

    def __init__(self, outputs: Sequence[Any], wanted: Sequence[Any]) -> None:
        self._wanted = wanted
        self.nodes: list[Node] = list(dict.fromkeys(n for output in outputs if (n := _node_of(output)) is not None))
        self.roots = range(len(self.nodes))
        self.index: dict[Node, int] = {node: number for number, node in enumerate(self.nodes)}
        self.inputs: list[tuple[int, ...]] = []
        nodes, index = self.nodes, self.index
        for node in nodes:  # it grows as we go
            inputs = []
            for following, _ in node.next_functions:
                if following is not None:
                    number = index.setdefault(following, len(nodes))
                    if number == len(nodes):
                        nodes.append(following)
                    inputs.append(number)
            self.inputs.append(tuple(inputs))
        for node in nodes if len(nodes) > SAFE_NODES else ():
            free_in_a_loop(node)
        self.moments: list[Moment | None] = [moment_of(node) for node in nodes]

    @functools.cached_property
    def outlines(self) -> list[tuple[str, tuple[int, ...] | None]]:
        """For each node, its name and the shape of its result."""
        return [(name_of(node), result_shape(node)) for node in self.nodes]

    @functools.cached_property
    def users(self) -> list[list[int]]:
        """For each node, those that took its result. The first is on a shortest path to a loss."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for number, inputs in enumerate(self.inputs):
            for following in inputs:
                users[following].append(number)
        return users

    @functools.cached_property
    def running(self) -> Sequence[int]:
        """The nodes that this backward runs: with `inputs=`, only those on the way to one."""
        if not self._wanted:
            return range(len(self.nodes))
        leaves = {identity_of(item) for item in self._wanted if isinstance(item, Tensor)}
        targets = {self.index.get(_node_of(item)) for item in self._wanted}
        ends = [
            number
            for number, node in enumerate(self.nodes)
            if number in targets or ((leaf := leaf_of(node)) is not None and identity_of(leaf) in leaves)
        ]
        reached: set[int] = set()
        while ends:
            fresh = [user for user in self.users[ends.pop()] if user not in reached]
            reached.update(fresh)
            ends += fresh
        return sorted(reached)

    @functools.cached_property
    def leaves(self) -> dict[int, Tensor]:
        ends = (number for number, inputs in enumerate(self.inputs) if not inputs)
        return {number: leaf for number in ends if (leaf := leaf_of(self.nodes[number])) is not None}

    @functools.cached_property
    def _leaves_by_memory(self) -> dict[int, list[Tensor]]:
        sharing: dict[int, list[Tensor]] = {}
        for leaf in self.leaves.values():
            sharing.setdefault(id(memory_of(leaf)), []).append(leaf)
        return sharing

    def leaf_holding(self, tensor: Tensor) -> Tensor | None:
        """The leaf whose elements include the tensor's."""
        part = layout_of(tensor)
        for leaf in self._leaves_by_memory.get(id(memory_of(tensor)), ()):
            if part and (whole := layout_of(leaf)) and overlap(whole.span, part.span) == part.span:
                return leaf
        return None

    def in_running_order(self, numbers: Iterable[int]) -> list[int]:
        return sorted(numbers, key=lambda number: -sequence_number(self.nodes[number]))

    def made_at(self, moment: Moment | None) -> list[int]:
        return self.in_running_order(number for number in self.running if self.moments[number] is moment)

    def path_to(self, number: int) -> list[int]:
        path = [number]
        while path[-1] not in self.roots:
            path.append(self.users[path[-1]][0])
        return path[::-1]

    def tick(self, number: int) -> int:
        """0 for a node whose making was not observed."""
        moment = self.moments[number]
        return moment.tick if moment else 0


def moment_of(node: Node) -> Moment | None:
    origin = node.metadata.get(ORIGIN_KEY)
    return origin if type(origin) is Moment else None


def leaf_of(node: Node) -> Tensor | None:
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def name_of(node: Node) -> str:
    name: str = node.name()
    return name if "<" in name else name.rpartition("::")[2]


def _node_of(item: Any) -> Node | None:
    if not isinstance(item, Tensor):
        return item.node
    return None if is_broken_view(item) else item.grad_fn
