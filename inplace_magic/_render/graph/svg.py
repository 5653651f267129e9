"""Draws a diagram at Graphviz's positions. Drawing it here gives the same picture from every Graphviz release."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, tostring

from ..markup import element, stylesheet
from .diagram import LETTER_WIDTH, LINE_SPACING, NOTE_SIZE, Arrow, Box, Diagram, DiagramNode, Shape
from .layout import Curve, Point, Positions

_MARGIN = 12
_ARROW_HALF_WIDTH = 3.2


def picture(diagram: Diagram, layout: Positions) -> Element:
    """The `<svg>` element of a diagram."""
    frames = []
    box_labels = []
    for box, tone in _boxes_in(diagram.root, is_shaded=True):
        top_left, bottom_right = layout.frames[box.id]
        frames.append(_frame(top_left, bottom_right, tone))
        box_labels.append(text(f"box-label {tone}", box.label, at=_moved(top_left, right=8, down=14)))
    edges = [_edge(edge, layout.curves[number]) for number, edge in enumerate(diagram.edges)]
    nodes = [_node(node, layout.centres[node.id]) for node in diagram.nodes]
    return canvas(layout.size, *frames, *edges, *box_labels, *nodes)  # later parts cover earlier ones


def note(reason: str) -> Element:
    """A picture that says why there is none."""
    width = len(reason) * LETTER_WIDTH * NOTE_SIZE
    return canvas((width, NOTE_SIZE), text("note", reason, at=(0, NOTE_SIZE)))


def stacked(pictures: Iterable[Element]) -> Element:
    """One picture of several, each under the one before."""
    parts = []
    width = height = 0
    for drawn in pictures:
        parts.append(element("g", None, *drawn, transform=f"translate({_MARGIN},{height + _MARGIN})"))
        width = max(width, int(drawn.attrib["width"]))
        height += int(drawn.attrib["height"])
    return canvas((width, height), *parts)


def as_file(drawn: Element) -> str:
    """The picture with its own styles and paper, for use outside the explorer."""
    copy = Element("svg", drawn.attrib, xmlns="http://www.w3.org/2000/svg")
    copy.extend([stylesheet("picture.css"), *drawn])
    return tostring(copy, "unicode")


def outline(shape: Shape, width: float, height: float) -> list[Element]:
    """The border of a node, with its top left at the origin. Each kind differs, so that none depends on colour."""
    if shape == "write":
        cut = min(10, height / 3)
        hexagon = [
            (cut, 0),
            (width - cut, 0),
            (width, height / 2),
            (width - cut, height),
            (cut, height),
            (0, height / 2),
        ]
        return [element("polygon", "shape", points=_points(hexagon))]
    radii = {"backward": height / 2, "tensor": min(14, height / 2), "parameter": 2}
    radius = radii.get(shape, 5)
    parts = [element("rect", "shape", width=width, height=height, rx=radius)]
    if shape == "tensor":
        parts.append(element("rect", "rim", x=3, y=3, width=width - 6, height=height - 6, rx=radius - 3))
    return parts


def canvas(size: Point, *parts: Element) -> Element:
    width, height = (round(length) + 2 * _MARGIN for length in size)
    paper = element("rect", "paper", x=-_MARGIN, y=-_MARGIN, width=width, height=height)
    view = f"{-_MARGIN} {-_MARGIN} {width} {height}"
    return element("svg", "picture", paper, *parts, width=width, height=height, viewBox=view)


def _boxes_in(box: Box, is_shaded: bool) -> Iterator[tuple[Box, str]]:
    """Every box inside this one, with its tone. Tones alternate, so that deep nesting does not darken the picture."""
    for inner in box.boxes:
        yield inner, "shaded" if is_shaded else "bare"
        yield from _boxes_in(inner, not is_shaded)


def _frame(top_left: Point, bottom_right: Point, tone: str) -> Element:
    left, top = top_left
    width, height = _moved(bottom_right, right=-left, down=-top)
    return element("rect", f"box {tone}", x=round(left, 1), y=round(top, 1), width=width, height=height, rx=8)


def _node(node: DiagramNode, centre: Point) -> Element:
    classes = dict.fromkeys(["node", node.shape, *node.classes])
    top_left = _moved(centre, right=-node.width / 2, down=-node.height / 2)
    return element(
        "g",
        " ".join(classes),
        element("title", None, node.name),
        *outline(node.shape, node.width, node.height),
        *_badge(node),
        *_lines(node),
        transform=f"translate({_points([top_left])})",
        data_id=node.id,
        data_step=node.badge,
        data_ticks=f"{node.ticks[0]} {node.ticks[1]}" if node.ticks else None,
    )


def _badge(node: DiagramNode) -> Iterator[Element]:
    """The numbered circle that ties a node to its excerpt."""
    if node.badge:
        x = node.padding + 7
        y = node.height / 2
        yield element("circle", "badge", cx=x, cy=y, r=9)
        yield text("badge-number", str(node.badge), at=_moved((x, y), down=4))


def _lines(node: DiagramNode) -> Iterator[Element]:
    """A node's text, centred in the space beside its badge."""
    x = (node.width + node.badge_width) / 2
    y = (node.height - node.text_height) / 2
    for line in node.lines:
        y += LINE_SPACING * line.size
        baseline = _moved((x, y), down=-0.33 * line.size)
        drawn = text(line.style, line.text, at=baseline)
        if line.aside:
            drawn.append(element("tspan", "aside", f" {line.aside}"))
        yield drawn


def _edge(edge: Arrow, curve: Curve) -> Element:
    start, *controls = curve.points
    parts = [
        element("path", d=f"M{_points([start])}C{_points(controls)}"),
        element("polygon", points=_points(_arrowhead(curve))),
    ]
    if curve.label:
        parts.append(text("edge-label", edge.label, at=_moved(curve.label, right=4, down=3)))
    return element("g", " ".join(["edge", *edge.classes]), *parts, data_tail=edge.tail, data_head=edge.head)


def _arrowhead(curve: Curve) -> list[Point]:
    """The triangle between the end of a curve and its tip."""
    base = curve.points[-1]
    tip = curve.tip
    length = math.dist(base, tip) or 1
    # At right angles to the arrow.
    right = _ARROW_HALF_WIDTH * (base[1] - tip[1]) / length
    down = _ARROW_HALF_WIDTH * (tip[0] - base[0]) / length
    return [tip, _moved(base, right, down), _moved(base, -right, -down)]


def text(classes: str, content: str, at: Point) -> Element:
    return element("text", classes, content, x=at[0], y=at[1])


def _moved(point: Point, right: float = 0, down: float = 0) -> Point:
    return round(point[0] + right, 1), round(point[1] + down, 1)


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in points)
