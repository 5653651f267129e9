"""A small graph of a parameter's ways to the loss, for errors whose real graph is gone or lies in several parts."""

from __future__ import annotations

from collections.abc import Sequence

from ..._compat import torch_nodes
from ..._facts import Graph, GraphNode, Site

_LEFT_OUT = "ops not drawn"  # in place of torch's name, for a node that stands for several


def sketch(loss: str | None, backward: Site | None, ways: Sequence[tuple[Site | None, Sequence[str]]]) -> Graph:
    """Each way is a line, with the names of the parameters behind it. The loss is node 0, and the ways follow it."""
    names = dict.fromkeys(name for _, parameters in ways for name in parameters)
    leaves = {name: number for number, name in enumerate(names, 1 + len(ways))}
    sites = tuple(dict.fromkeys(site for site, _ in ways if site))
    nodes = [GraphNode(_LEFT_OUT, inputs=tuple(range(1, 1 + len(ways))), label=loss or "the loss")]
    for site, parameters in ways:
        inputs = tuple(leaves[name] for name in parameters)
        nodes.append(GraphNode(_LEFT_OUT, inputs=inputs, site=sites.index(site) if site else None))
    nodes += [GraphNode(torch_nodes.LEAF, label=name) for name in leaves]
    return Graph(nodes=tuple(nodes), roots=(0,), sites=sites, backward=backward)
