"""The graph behind a cut, in outline. Keeping its nodes would keep their tensors, which a cut is there to free."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from torch.nn import Parameter

from ..._compat import torch_nodes
from ..._compat.torch_private import ORIGIN_KEY, Node, identity_of, leaf_of
from ..._util.deep_graphs import SAFE_NODES, free_in_a_loop
from ..._util.tensors import Memory, memory_of, shape_of
from ..events import Moment

_KEY = "inplace_magic.outline"


class Leaf(NamedTuple):
    """Stands for a leaf tensor. It is no weak reference to it, since `swap_tensors` refuses a tensor that has one."""

    identity: int
    memory: weakref.ref[Memory]  # a later tensor can have the same identity
    shape: tuple[int, ...] | None
    is_parameter: bool

    @classmethod
    def of(cls, tensor: Tensor) -> Leaf:
        memory = weakref.ref(memory_of(tensor))
        return cls(identity_of(tensor), memory, shape_of(tensor), isinstance(tensor, Parameter))

    def stands_for(self, tensor: Tensor) -> bool:
        return identity_of(tensor) == self.identity and self.memory() is memory_of(tensor)


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    """Stands for one autograd node."""

    name: str
    moment: Moment | None = None
    inputs: tuple[Outline, ...] = ()
    leaf: Leaf | None = None
    depth: int = 0  # of the graph behind it

    @classmethod
    def of_leaf(cls, tensor: Tensor) -> Outline:
        return cls(torch_nodes.LEAF, leaf=Leaf.of(tensor))


def moment_of(node: Node) -> Moment | None:
    """When and where a node was made, if a check saw it."""
    origin = node.metadata.get(ORIGIN_KEY)
    return origin if type(origin) is Moment else None


def outline_of(last: Node) -> Outline:
    """The outline of a node and all behind it. Each node keeps its own, so many cuts in one graph cost one walk."""
    waiting = [last]
    while waiting:
        node = waiting[-1]
        if _KEY in node.metadata:
            waiting.pop()
            continue
        inputs = [following for following, _ in node.next_functions if following is not None]
        if missing := [following for following in inputs if _KEY not in following.metadata]:
            waiting += missing
        else:
            node.metadata[_KEY] = _outline(node, tuple(following.metadata[_KEY] for following in inputs))
    outline: Outline = last.metadata[_KEY]
    return outline


def _outline(node: Node, inputs: tuple[Outline, ...]) -> Outline:
    if (leaf := leaf_of(node)) is not None:
        return Outline.of_leaf(leaf)
    depth = 1 + max((each.depth for each in inputs), default=0)
    if depth > SAFE_NODES:
        free_in_a_loop(node)
    return Outline(node.name(), moment_of(node), inputs, depth=depth)
