"""What is known of values that have left the graph. None of it keeps a tensor alive."""

from __future__ import annotations

import enum
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from torch import Tensor

from ..._compat.torch_private import base_of, identity_of
from ..._facts import CutKind
from ..._util.tensors import Memory, memory_of, root_of
from ..._util.weak import dropping
from ..events import CallStack
from .upstream import Outline
from .value_flow import items_in

_MOST_ORIGINS = 6  # of one tensor
_MOST_NUMBERS = 4_096
_MOST_LEAVES = 1_000  # that one place cuts directly
MOST_PLACES = 10_000


@dataclass(slots=True, eq=False)
class CutPlace:
    """A place at which values leave the graph. The passes of a loop share one."""

    kind: CutKind
    op: str
    stack: CallStack
    switch: CallStack | None  # where gradients were turned off, or the parameters frozen
    tick: int  # of its first pass
    nodes: tuple[Outline, ...]  # those whose results it cut on that pass
    leaves: dict[int, Outline] = field(default_factory=dict)  # those that it has cut directly, by identity
    went_to_numpy: bool = False  # some of its values did, which they could not with a graph
    entered_graph: bool = False
    can_stack: bool = False  # `torch.stack` would have made the same tensor
    gives_mask: bool = False  # its result is True or False

    def add_leaves(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            root = root_of(tensor)
            if tensor.requires_grad and not root.requires_grad:  # `requires_grad_` has made a leaf of a view
                root = tensor
            elif not root.is_leaf:
                continue
            if identity_of(root) not in self.leaves and len(self.leaves) < _MOST_LEAVES:
                self.leaves[identity_of(root)] = Outline.of_leaf(root)

    def behind(self) -> list[Outline]:
        """All of the graph that it has cut off, nearest first."""
        found = dict.fromkeys([*self.nodes, *self.leaves.values()])
        waiting = list(found)
        for outline in waiting:  # it grows as we go
            fresh = dict.fromkeys(each for each in outline.inputs if each not in found)
            found.update(fresh)
            waiting += fresh
        return waiting


class Passage(enum.IntEnum):
    """How values have come from a cut. The higher, the likelier it is that a gradient was meant to go back that way."""

    AS_TARGET = 0  # of a loss
    LIKE_TARGET = 1  # added to data, and then one side of a difference
    BLOCKED = 2  # through something else that would stop a gradient too
    ADDED = 3  # directly, but with data added to them, as to a target that is built on an estimate
    DIRECT = 4
    REBUILT = 5  # out of torch and back into a new tensor, as if that restored the graph


CutOrigins: TypeAlias = dict[CutPlace, Passage]  # never changed once made, so that a tensor can share its input's


def at_most(passage: Passage, origins: CutOrigins) -> CutOrigins:
    """The same origins, for values that have since come this way."""
    if not origins or max(origins.values()) <= passage:
        return origins
    return {cut: min(passage, so_far) for cut, so_far in origins.items()}


def changed(origins: CutOrigins, old: Passage, new: Passage) -> CutOrigins:
    """The same origins, with one way in place of another."""
    return {cut: new if passage is old else passage for cut, passage in origins.items()}


def merged(first: CutOrigins, second: CutOrigins) -> CutOrigins:
    if not first or first is second:
        return second
    if not second or first == second:
        return first
    both = dict(first)
    for cut, passage in second.items():
        if cut in both or len(both) < _MOST_ORIGINS:
            both[cut] = max(passage, both.get(cut, passage))
    return both


class CutValues:
    """The cuts that the values of each tensor, and of each recent Python number, have come through."""

    def __init__(self) -> None:
        # By the identity of a tensor's base. Its memory tells whether that is still the same tensor.
        self.tensors: dict[int, tuple[weakref.ref[Memory], CutOrigins]] = {}
        self.numbers: OrderedDict[int, tuple[float, CutOrigins]] = OrderedDict()  # by id, oldest first
        self.entering: dict[CallStack, CutOrigins] = {}  # of the inputs of the nodes that are made at a place

    def origins_in(self, values: Iterable[Any]) -> CutOrigins:
        """Those of all these values, in their order. Every op comes here once anything has been cut."""
        found: CutOrigins = {}
        for value in values:
            kind = type(value)
            if kind is Tensor:
                base = base_of(value)
                root = value if base is None else base  # `root_of`, in line
                entry = self.tensors.get(identity_of(root))
                if entry and entry[0]() is memory_of(root):
                    found = merged(found, entry[1]) if found else entry[1]
            elif kind is float:
                if number := self.numbers.get(id(value)):
                    found = merged(found, number[1])
            elif kind is list or kind is tuple:
                found = merged(found, self.origins_in(items_in([value])))
        return found

    def mark(self, tensor: Tensor, origins: CutOrigins) -> None:
        """Note where a tensor's values come from. Its views share that."""
        base = base_of(tensor)
        root = tensor if base is None else base  # `root_of`, in line
        key = identity_of(root)
        if origins:
            memory, entry = memory_of(root), self.tensors.get(key)
            if entry is None or entry[1] is not origins or entry[0]() is not memory:
                self.tensors[key] = weakref.ref(memory, dropping(self.tensors, key)), origins
        elif base is None:
            self.tensors.pop(key, None)

    def mark_numbers(self, result: object, origins: CutOrigins) -> None:
        """The same for what `item` or `tolist` has returned. Python shares its integers, so only floats will do."""
        for number in items_in([result]):
            if type(number) is float:
                self.numbers[id(number)] = number, origins
        while len(self.numbers) > _MOST_NUMBERS:
            self.numbers.popitem(last=False)

    def note_entering(self, origins: CutOrigins, stack: CallStack) -> None:
        """Note the origins of the inputs of an op that has made a node."""
        if not origins:
            return
        if len(self.entering) > MOST_PLACES:
            self.entering.clear()
        self.entering[stack] = merged(self.entering.get(stack, {}), origins)
        for cut in origins:
            cut.entered_graph = True
