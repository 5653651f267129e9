"""Lets a graph be freed as it would be unchecked: in full, and without overflowing the C stack.

Torch frees a graph in a loop. But in 2.13 a node that Python has once seen is freed by recursion.
"""

from __future__ import annotations

import sys
import threading

from .._compat.torch_private import PARENT_KEY, Node, running_node

SAFE_NODES = 1_000  # about 200 kB of stack
_KEY = "inplace_magic.inputs"


class _Queue(threading.local):
    """The edges that this thread has yet to let go of."""

    def __init__(self) -> None:
        self.waiting: list[object] = []
        self.is_draining = False


class _QueuedEdges:
    """A node's edges, which join the thread's queue when they are dropped."""

    __slots__ = ("edges",)
    queue = _Queue()

    def __init__(self, node: Node) -> None:
        self.edges = node.next_functions

    def __del__(self) -> None:
        queue = self.queue
        queue.waiting.append(self.edges)
        del self.edges
        if queue.is_draining:
            return
        queue.is_draining = True
        try:
            while queue.waiting:
                queue.waiting.pop()
        finally:
            queue.is_draining = False


def free_in_a_loop(node: Node) -> None:
    """Have a node's inputs freed from a queue, not by recursion.

    The metadata outlasts the node's edges, so it has the last reference to them.
    """
    if _KEY in node.metadata:
        return
    if sys.version_info >= (3, 13):
        node.metadata[_KEY] = _QueuedEdges(node)
    else:
        # These Pythons queue tuples nested 50 deep. That beats a finalizer, in which an interrupt is discarded.
        node.metadata[_KEY] = node.next_functions


def unlink_from_parents(last: Node | None) -> None:
    """Drop anomaly mode's link from each node that a backward has made, up to `last`, to the node that was running.

    The link keeps that node's graph in memory. If the new node fails, torch never lets go of the linked one.
    Where that node holds the new ones, as it does a checkpoint's recomputed tensors, no collector can see the cycle.
    """
    waiting = [last]
    while waiting:
        node = waiting.pop()
        if node is not None and node.metadata.pop(PARENT_KEY, None) is not None:
            free_in_a_loop(node)
            waiting += [following for following, _ in node.next_functions]


def unpacking_node() -> Node | None:
    """The node that backward is running, made safe to look at."""
    node = running_node()
    if node is not None:
        free_in_a_loop(node)
    return node
