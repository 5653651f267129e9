"""Draws a diagram at Graphviz's positions. Drawing it here gives the same picture from every Graphviz release."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, tostring

from ..markup import element, stylesheet
from .diagram import BADGE_WIDTH, LETTER_WIDTH, LINE_SPACING, NOTE_SIZE, Box, Diagram, Edge, Node, Shape
from .layout import Curve, Layout, Point

_MARGIN = 12


def picture(diagram: Diagram, layout: Layout) -> Element:
    boxes = list(_boxes_in(diagram.root, is_shaded=True))
    return _canvas(
        layout.size,
        *(_frame(*layout.frames[box.id], tone) for box, tone in boxes),
        *(_edge(edge, layout.curves[number]) for number, edge in enumerate(diagram.edges)),
        *(_text(f"box-label {tone}", box.label, _moved(layout.frames[box.id][0], 8, 14)) for box, tone in boxes),
        *(_node(node, layout.centres[node.id]) for node in diagram.nodes),
    )


def note(text: str) -> Element:
    """A picture that says why there is none."""
    return _canvas((len(text) * LETTER_WIDTH * NOTE_SIZE, NOTE_SIZE), _text("note", text, (0, NOTE_SIZE)))


def as_file(drawn: Element) -> str:
    """With its own styles and paper, for use outside the explorer."""
    copy = Element("svg", drawn.attrib, xmlns="http://www.w3.org/2000/svg")
    copy.extend([stylesheet("picture.css"), *drawn])
    return tostring(copy, "unicode")


def outline(shape: Shape, width: float, height: float) -> list[Element]:
    """Each kind of node has a shape of its own, so that none depends on colour. Its top left is the origin."""
    if shape == "write":
        cut = min(10, height / 3)
        corners = [(cut, 0), (width - cut, 0), (width, height / 2), (width - cut, height), (cut, height)]
        return [element("polygon", "shape", points=_points([*corners, (0, height / 2)]))]
    radius = {"backward": height / 2, "tensor": min(14, height / 2), "parameter": 2}.get(shape, 5)
    parts = [element("rect", "shape", width=width, height=height, rx=radius)]
    if shape == "tensor":
        parts.append(element("rect", "rim", x=3, y=3, width=width - 6, height=height - 6, rx=radius - 3))
    return parts


def _canvas(size: Point, *parts: Element) -> Element:
    width, height = (round(length) + 2 * _MARGIN for length in size)
    paper = element("rect", "paper", x=-_MARGIN, y=-_MARGIN, width=width, height=height)
    view = f"{-_MARGIN} {-_MARGIN} {width} {height}"
    return element("svg", "picture", paper, *parts, width=width, height=height, viewBox=view)


def _boxes_in(box: Box, is_shaded: bool) -> Iterator[tuple[Box, str]]:
    """Each with its tone. Tones alternate, so that deep nesting does not darken the picture."""
    for inner in box.boxes:
        yield inner, "shaded" if is_shaded else "bare"
        yield from _boxes_in(inner, not is_shaded)


def _frame(corner: Point, opposite: Point, tone: str) -> Element:
    (x, y), (width, height) = _moved(corner), _moved(opposite, -corner[0], -corner[1])
    return element("rect", f"box {tone}", x=x, y=y, width=width, height=height, rx=8)


def _node(node: Node, centre: Point) -> Element:
    width, height = node.width, node.height
    parts = outline(node.shape, width, height)
    if node.step:
        middle = (node.padding + 7, height / 2)
        parts.append(element("circle", "badge", cx=middle[0], cy=middle[1], r=9))
        parts.append(_text("badge-number", str(node.step), _moved(middle, 0, 4)))
    x, y = (width + (BADGE_WIDTH if node.step else 0)) / 2, (height - node.text_height) / 2
    for line in node.lines:
        y += LINE_SPACING * line.size
        text = _text(line.style, line.text, _moved((x, y), 0, -0.33 * line.size))
        text.extend([element("tspan", "aside", f" {line.aside}")] if line.aside else [])
        parts.append(text)
    return element(
        "g",
        " ".join(dict.fromkeys(["node", node.shape, *node.classes])),
        element("title", None, node.name),
        *parts,
        transform=f"translate({_points([_moved(centre, -width / 2, -height / 2)])})",
        data_id=node.id,
        data_step=node.step,
        data_ticks=node.ticks and f"{node.ticks[0]} {node.ticks[1]}",
    )


def _edge(edge: Edge, curve: Curve) -> Element:
    (x, y), tip = curve.points[-1], curve.tip
    length = math.dist((x, y), tip) or 1
    across = (3.2 * (y - tip[1]) / length, 3.2 * (tip[0] - x) / length)
    arrow = [tip, _moved((x, y), *across), _moved((x, y), -across[0], -across[1])]
    return element(
        "g",
        " ".join(["edge", *edge.classes]),
        element("path", d=f"M{_points(curve.points[:1])}C{_points(curve.points[1:])}"),
        element("polygon", points=_points(arrow)),
        curve.label and _text("edge-label", edge.label, _moved(curve.label, 4, 3)),
        data_tail=edge.tail,
        data_head=edge.head,
    )


def _text(classes: str, text: str, at: Point) -> Element:
    return element("text", classes, text, x=at[0], y=at[1])


def _moved(point: Point, right: float = 0, down: float = 0) -> Point:
    return round(point[0] + right, 1), round(point[1] + down, 1)


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in points)
