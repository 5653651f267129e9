"""Marks the nodes of a graph with the training of the parameters that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..messages import learning as words
from .diagram import DiagramNode, TextLine
from .flow import Flow
from .folding import Fold, Piece, ops_of
from .learning import Learning, Parameter


def marked(node: DiagramNode, piece: Piece, flow: Flow, learning: Learning, in_detail: bool) -> DiagramNode:
    """The node with a card on its training. `in_detail`, the picture shows the training too."""
    leaves = [flow.nodes[leaf] for op in ops_of(piece) for leaf in flow.parameters[op]]
    without_node = _without_node(piece, flow, learning)
    parameters = learning.named(leaf.label for leaf in leaves) + without_node
    if parameters:
        keywords = " ".join([node.keywords, *(each.name for each in without_node)])
        node = replace(node, training=learning.summary(parameters).facts, keywords=keywords)
    if not in_detail:
        return node

    skipped = {leaf.label for leaf in leaves if leaf.is_skipped}
    shown = [each for each in parameters if each.look != "waiting" and each.name not in skipped]
    if shown:
        summary = learning.summary(shown)
        node = replace(node, classes=(*node.classes, summary.look), lines=(*node.lines, *summary.marks))
    if skipped:
        node = replace(node, lines=(*node.lines, TextLine(words.SKIPPED)))
    return node


def _without_node(piece: Piece, flow: Flow, learning: Learning) -> list[Parameter]:
    """The parameters of the piece's layers that are not in the graph, as frozen ones are not."""
    found: list[Parameter] = []
    for layer in _layers_in(piece, flow):
        found += [each for each in learning.under.get(layer, ()) if each.layer == layer]
    if isinstance(piece, Fold) and piece.kind == "module":
        found += learning.under.get("".join(flow.shared_module(piece.ops)), ())
    return learning.named(each.name for each in found if each.name not in flow.leaf_names)


def _layers_in(piece: Piece, flow: Flow) -> Sequence[str]:
    """The names of torch's own layers whose work the piece shows."""
    ops = [op for op in ops_of(piece) if (site := flow.site(op)) and site.in_layer and flow.ends_its_call(op)]
    return list(dict.fromkeys(flow.nodes[op].module or "" for op in ops))
