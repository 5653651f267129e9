"""Lets a graph be freed as it would be unchecked: in full, and without overflowing the C stack.

Torch frees a graph in a loop. But in 2.13 a node that Python has once seen is freed by recursion.
"""

from __future__ import annotations

from .._compat.torch_private import PARENT_KEY, Node, running_node

SAFE_NODES = 1_000  # about 200 kB of stack
_KEY = "inplace_magic.inputs"


def free_in_a_loop(node: Node) -> None:
    """Have a node's inputs freed from a queue, not by recursion.

    The metadata outlasts the node's edges, so it has the last reference to them. Python puts off freeing tuples that
    are nested too deeply, whatever lies between them.
    """
    if _KEY not in node.metadata:
        node.metadata[_KEY] = node.next_functions


def unlink_from_parents(last: Node | None) -> None:
    """Drop anomaly mode's link from each node that a backward has made, up to `last`, to the node that was running.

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
