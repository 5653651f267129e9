"""A diagram in Graphviz's language. It is what gets laid out, and it also renders well on its own."""

from __future__ import annotations

import graphviz

from ..text import printable
from .diagram import NOTE_SIZE, Box, Diagram, Node, Shape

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
_COLOURS = {"mutated": "#cf222e", "overwritten": "#cf222e", "saved": "#0969da", "stale-path": "#b26a00"}


def describe(diagram: Diagram) -> str:
    graph = graphviz.Digraph(
        "autograd",
        graph_attr={**_FONT, "ranksep": "0.26", "nodesep": "0.22", "labeljust": "l", "color": "#afb8c1"},
        node_attr={**_FONT, "shape": "box", "fixedsize": "true"},
        edge_attr={**_FONT, "arrowsize": "0.6"},
    )
    _fill(graph, diagram.root)
    for number, edge in enumerate(diagram.edges):
        # Heavier edges come out straighter, which makes the failing path the spine of the picture.
        weight = 8 if "stale-path" in edge.classes else 1 if "parameter" in edge.classes else 3
        label = _label(f"  {edge.label}") if edge.label else None
        graph.edge(edge.tail, edge.head, label, id=f"e{number}", weight=str(weight), **_role(edge.classes))
    return str(graph.source)


def describe_note(note: str) -> str:
    """A graph that says why there is none."""
    return str(graphviz.Digraph("autograd", graph_attr={"label": _label(note)}).source)


def _fill(graph: graphviz.Digraph, box: Box) -> None:
    for node in box.nodes:
        width, height = (f"{size / _POINTS_PER_INCH:.3f}" for size in (node.width, node.height))
        style = _STYLES[node.shape]
        graph.node(node.id, _node_label(node), width=width, height=height, style=style, **_role(node.classes))
    for inner in box.boxes:
        with graph.subgraph(name=inner.id) as cluster:
            cluster.attr(label=_label(inner.label), margin="10", style="rounded", fontsize="12")
            _fill(cluster, inner)


def _node_label(node: Node) -> str:
    first, *rest = (f"{line.text} {line.aside}".rstrip() for line in node.lines)
    return _label(f"{node.step}. {first}" if node.step else first, *rest)


def _label(*lines: str) -> str:
    """Graphviz gives meaning to backslashes, to entities, and to a label in angle brackets."""
    escaped = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml(r"\n".join(escaped))
    return label


def _role(classes: tuple[str, ...]) -> dict[str, str]:
    colour = next((colour for name, colour in _COLOURS.items() if name in classes), "#6e7781")
    return {"color": colour} | ({"class": " ".join(classes)} if classes else {})
