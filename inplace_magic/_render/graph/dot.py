"""A diagram in Graphviz's language. It is what gets laid out, and it also renders well on its own."""

from __future__ import annotations

from collections.abc import Sequence

import graphviz

from ..messages import learning as words
from ..text import columns, printable
from .diagram import NOTE_SIZE, Arrow, Box, Diagram, DiagramNode, Shape
from .overview import Row

_POINTS_PER_INCH = 72
_FONT = {"fontname": "Courier", "fontsize": str(NOTE_SIZE)}
_STYLES: dict[Shape, str] = {
    "op": "rounded",
    "fold": "rounded,dashed",
    "parameter": "dotted",
    "tensor": "rounded,bold",
    "write": "diagonals,bold",
    "backward": "rounded,bold",
}
_COLOURS = {
    "mutated": "#cf222e",
    "overwritten": "#cf222e",
    "saved": "#0969da",
    "stale-path": "#b26a00",
    "learns": "#1a7f37",
    "frozen": "#4a7391",
    "stuck": "#bc4c00",
}
_GREY = "#6e7781"


def describe(diagram: Diagram, overview: Sequence[Row] = ()) -> str:
    """The DOT source of a diagram. An edge's id holds its number, by which the layout refers to it."""
    graph = graphviz.Digraph(
        "autograd",
        graph_attr={**_FONT, "ranksep": "0.26", "nodesep": "0.22", "labeljust": "l", "color": "#afb8c1"},
        node_attr={**_FONT, "shape": "box", "fixedsize": "true"},
        edge_attr={**_FONT, "arrowsize": "0.6"},
    )
    if overview:
        graph.attr(label=_table(overview), labelloc="t")
    _fill(graph, diagram.root)
    for number, edge in enumerate(diagram.edges):
        label = _label(f"  {edge.label}") if edge.label else None
        graph.edge(edge.tail, edge.head, label, id=f"e{number}", weight=str(_weight(edge)), **_looks(edge.classes))
    return str(graph.source)


def describe_note(note: str) -> str:
    """A graph that says why there is none."""
    return str(graphviz.Digraph("autograd", graph_attr={"label": _label(note)}).source)


def _table(rows: Sequence[Row]) -> str:
    """The overview as a label, with its columns lined up by spaces."""
    table = [(words.LAYER, words.STATUS, words.NORM)]
    for row in rows:
        name, *marks = (line.text for line in row.node.lines)
        table.append((name, " ".join(marks), words.norm(row.norm)))
    widths = [max(map(columns, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded = (cell + " " * (width - columns(cell)) for cell, width in zip(cells, widths, strict=True))
        lines.append("  ".join(padded))
    return _label(*lines)


def _fill(graph: graphviz.Digraph, box: Box) -> None:
    """Add the box's nodes to the graph, and a cluster for each box inside it."""
    for node in box.nodes:
        graph.node(
            node.id,
            _node_label(node),
            width=_inches(node.width),
            height=_inches(node.height),
            style=_STYLES[node.shape],
            **_looks(node.classes),
        )
    for inner in box.boxes:
        with graph.subgraph(name=inner.id) as cluster:
            cluster.attr(label=_label(inner.label), margin="10", style="rounded", fontsize="12")
            _fill(cluster, inner)


def _inches(points: int) -> str:
    return f"{points / _POINTS_PER_INCH:.3f}"


def _weight(edge: Arrow) -> int:
    """How straight Graphviz should keep an edge. The failing path is to be the spine of the picture."""
    if "stale-path" in edge.classes:
        return 8
    if "parameter" in edge.classes:
        return 1
    return 3


def _node_label(node: DiagramNode) -> str:
    lines = [f"{line.text} {line.aside}".rstrip() for line in node.lines]
    if node.badge:
        lines[0] = f"{node.badge}. {lines[0]}"
    return _label(*lines)


def _label(*lines: str) -> str:
    """The lines as one escaped label. Graphviz gives meaning to backslashes, entities and angle brackets."""
    escaped = [graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines]
    label: str = graphviz.nohtml(r"\n".join(escaped))
    return label


def _looks(classes: tuple[str, ...]) -> dict[str, str]:
    """The DOT attributes for a node or an edge with these classes."""
    colours = (colour for name, colour in _COLOURS.items() if name in classes)
    attributes = {"color": next(colours, _GREY)}
    if classes:
        attributes["class"] = " ".join(classes)
    return attributes
