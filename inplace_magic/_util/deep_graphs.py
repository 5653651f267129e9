"""Keeps a deep graph that we have looked at from overflowing the C stack when it is freed.

Torch frees a graph in a loop. But in 2.13 a node that Python has once seen is freed by recursion.
"""

from __future__ import annotations

import threading

from .._compat.torch_private import Node, running_node

SAFE_NODES = 1_000  # about 200 kB of stack
_KEY = "inplace_magic.inputs"


class _Queue(threading.local):
    """The edges that this thread has yet to let go of."""

    def __init__(self) -> None:
        self.waiting: list[object] = []
        self.is_draining = False


class _Inputs:
    """The last reference to a node's inputs. It lives in the node's metadata, which outlasts the node's edges."""

    __slots__ = ("edges",)
    queue = _Queue()

    def __init__(self, node: Node) -> None:
        self.edges = node.next_functions

    def __del__(self) -> None:
        queue = self.queue
        queue.waiting.append(self.edges)
        del self.edges
        if not queue.is_draining:
            queue.is_draining = True
            try:
                while queue.waiting:
                    queue.waiting.pop()
            finally:
                queue.is_draining = False


def free_in_a_loop(node: Node) -> None:
    """Have a node's inputs freed from a queue, not by recursion."""
    if _KEY not in node.metadata:
        node.metadata[_KEY] = _Inputs(node)


def unpacking_node() -> Node | None:
    """The node that backward is running, made safe to look at."""
    node = running_node()
    if node is not None:
        free_in_a_loop(node)
    return node
