"""The autograd graph of a backward call, while its nodes still exist."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from ..._compat.torch_nodes import without_namespace
from ..._compat.torch_private import Node, identity_of, leaf_of, result_shape, sequence_number
from ..._record.reader import Moment, moment_of
from ..._util.deep_graphs import SAFE_NODES, free_in_a_loop
from ..._util.graphs import reachable, users_of
from ..._util.tensors import is_broken_view, layout_of, memory_of, overlap


class LiveGraph:
    """A graph's nodes, numbered breadth first from the losses. No walk recurses, since graphs can be very deep."""

    def __init__(self, outputs: Sequence[Any], wanted: Sequence[Any]) -> None:
        """`outputs` and `wanted` are the tensors or edges that backward was given: its losses, and its `inputs=`."""
        self.outputs = outputs
        self._wanted = wanted
        self.has_inputs = bool(wanted)
        losses = [node for node in map(_node_of, outputs) if node is not None]
        self.nodes: list[Node] = list(dict.fromkeys(losses))
        self.roots = range(len(self.nodes))
        self.index: dict[Node, int] = {node: number for number, node in enumerate(self.nodes)}
        self.inputs: list[tuple[int, ...]] = []  # for each node, those that its gradients go to
        self._walk()
        if len(self.nodes) > SAFE_NODES:
            for node in self.nodes:
                free_in_a_loop(node)
        self.moments: list[Moment | None] = [moment_of(node) for node in self.nodes]

    def _walk(self) -> None:
        nodes, index = self.nodes, self.index
        for node in nodes:  # it grows as we go
            inputs = []
            for following, _ in node.next_functions:
                if following is None:
                    continue
                number = index.setdefault(following, len(nodes))
                if number == len(nodes):
                    nodes.append(following)
                inputs.append(number)
            self.inputs.append(tuple(inputs))

    @functools.cached_property
    def outlines(self) -> list[tuple[str, tuple[int, ...] | None]]:
        """For each node, its name and the shape of its result."""
        return [(name_of(node), result_shape(node)) for node in self.nodes]

    @functools.cached_property
    def users(self) -> list[list[int]]:
        """For each node, those that took its result. The first is on a shortest path to a loss."""
        return users_of(self.inputs)

    @functools.cached_property
    def running(self) -> Sequence[int]:
        """The nodes that this backward runs: with `inputs=`, only those on the way to one."""
        if not self._wanted:
            return range(len(self.nodes))
        users = [user for number in self._wanted_nodes() for user in self.users[number]]
        return sorted(reachable(users, self.users))

    def skipped_leaves(self) -> set[int]:
        """The leaves that `inputs=` leaves out."""
        return set(self.leaves).difference(self._wanted_nodes()) if self._wanted else set()

    def unreached_inputs(self) -> list[Tensor]:
        """The tensors that `inputs=` names, and that are not in the graph."""
        leaves = {identity_of(leaf) for leaf in self.leaves.values()}
        tensors = [item for item in self._wanted if isinstance(item, Tensor)]
        return [each for each in tensors if identity_of(each) not in leaves and _node_of(each) not in self.index]

    def inputs_without_gradient(self) -> list[Tensor]:
        """The tensors that `inputs=` names, and that have `requires_grad=False`."""
        return [item for item in self._wanted if isinstance(item, Tensor) and not item.requires_grad]

    def _wanted_nodes(self) -> list[int]:
        """The nodes of the tensors that `inputs=` names."""
        identities = {identity_of(item) for item in self._wanted if isinstance(item, Tensor)}
        wanted = [number for number, leaf in self.leaves.items() if identity_of(leaf) in identities]
        wanted += [self.index[node] for node in map(_node_of, self._wanted) if node in self.index]
        return wanted

    @functools.cached_property
    def leaves(self) -> dict[int, Tensor]:
        """The tensor of each AccumulateGrad node."""
        leaves = {}
        for number, inputs in enumerate(self.inputs):
            if not inputs and (leaf := leaf_of(self.nodes[number])) is not None:
                leaves[number] = leaf
        return leaves

    @functools.cached_property
    def _leaves_by_memory(self) -> dict[int, list[Tensor]]:
        sharing: dict[int, list[Tensor]] = {}
        for leaf in self.leaves.values():
            sharing.setdefault(id(memory_of(leaf)), []).append(leaf)
        return sharing

    def leaf_holding(self, tensor: Tensor) -> Tensor | None:
        """The leaf whose elements include the tensor's."""
        part = layout_of(tensor)
        if part is None:
            return None
        for leaf in self._leaves_by_memory.get(id(memory_of(tensor)), ()):
            whole = layout_of(leaf)
            if whole and overlap(whole.span, part.span) == part.span:
                return leaf
        return None

    def in_running_order(self, numbers: Iterable[int]) -> list[int]:
        """The nodes as backward takes them: the last made first."""
        return sorted(numbers, key=lambda number: -sequence_number(self.nodes[number]))

    def made_at(self, moment: Moment | None) -> list[int]:
        """The running nodes that one op made; for None, those whose making was not observed."""
        return self.in_running_order(number for number in self.running if self.moments[number] is moment)

    def path_to(self, number: int) -> list[int]:
        """A shortest path from a loss to a node."""
        path = [number]
        while path[-1] not in self.roots:
            path.append(self.users[path[-1]][0])
        return path[::-1]

    def tick(self, number: int) -> int:
        """When a node was made; 0 where that was not observed."""
        moment = self.moments[number]
        return moment.tick if moment else 0


def name_of(node: Node) -> str:
    return without_namespace(node.name())


def _node_of(item: Any) -> Node | None:
    """The node of a tensor or of a `GradientEdge`."""
    if not isinstance(item, Tensor):
        return item.node
    return None if is_broken_view(item) else item.grad_fn
