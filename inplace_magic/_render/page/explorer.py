"""The graph explorer: the pictures of one tab, with a toolbar, zoom controls and a legend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ..graph import svg
from ..graph.diagram import DiagramNode, Shape
from ..graph.pictures import NoPicture, Picture
from ..graph.views import TITLES
from ..markup import button, element, prose
from ..messages import hints
from .inspector import Cards


@dataclass(frozen=True)
class _LegendEntry:
    """One look that a node can have, and what it means."""

    meaning: str
    shape: Shape
    classes: tuple[str, ...] = ()
    unless: str | None = None  # a class that gives the look another meaning

    def describes(self, node: DiagramNode) -> bool:
        return node.shape == self.shape and set(self.classes) <= set(node.classes) and self.unless not in node.classes


_LEGEND = (
    _LegendEntry("tensor", shape="tensor", classes=("mutated",)),
    _LegendEntry("write", shape="write", classes=("overwritten",), unless="cut"),
    _LegendEntry("cut", shape="write", classes=("cut", "overwritten")),
    _LegendEntry("saving op", shape="op", classes=("consumer", "saved")),
    _LegendEntry("failing path", shape="op", classes=("stale-path",)),
    _LegendEntry("folded", shape="fold"),
    _LegendEntry("parameters", shape="parameter"),
)


def explorer(pictures: Sequence[Picture | NoPicture], cards: Cards) -> Element:
    """The explorer for these views of one graph. It adds their nodes to `cards`."""
    views = [view(picture, cards) for picture in pictures]
    canvas = element("div", "canvas", *views, tabindex=0, role="application", aria_label=f"Graph. {hints.KEYS}")
    keys = element("div", "keys", hints.KEYS, aria_hidden="true")
    stage = element("div", "stage", canvas, _controls(), keys)
    return element("div", "explorer", _toolbar(pictures), stage, _legend(pictures))


def view(picture: Picture | NoPicture, cards: Cards) -> Element:
    """One picture with the numbers of its nodes' cards, or the reason why there is none."""
    if isinstance(picture, NoPicture):
        return element("div", "view", element("div", "problem", *prose(picture.reason)))
    card_numbers = " ".join(cards.add_nodes(picture.diagram))
    return element(
        "div", "view", picture.drawn, data_cards=card_numbers, data_focus=picture.focus, data_view=picture.view
    )


def _toolbar(pictures: Sequence[Picture | NoPicture]) -> Element:
    toolbar = element("div", "toolbar")
    if len(pictures) > 1:
        buttons = [button("tab", picture.title or TITLES[picture.view], title=picture.title) for picture in pictures]
        toolbar.append(element("nav", "views", *buttons, aria_label="Views"))
    toolbar.append(element("span", "matches", role="status"))
    toolbar.append(element("input", "search", type="search", placeholder="Search", aria_label="Search the graph"))
    return toolbar


def _controls() -> Element:
    return element(
        "div",
        "controls",
        button("quiet", "+", data_action="zoom-in", aria_label="Zoom in"),
        button("quiet", "–", data_action="zoom-out", aria_label="Zoom out"),
        button("quiet", "Fit", data_action="fit"),
        button("quiet", "SVG", data_action="download", aria_label="Download SVG", title="Download SVG"),
    )


def _legend(pictures: Sequence[Picture | NoPicture]) -> Element:
    """A key to those looks that occur in the pictures."""
    nodes = []
    for picture in pictures:
        if isinstance(picture, Picture) and picture.view != "overview":
            nodes += picture.diagram.nodes

    legend = element("div", "legend")
    for entry in _LEGEND:
        if any(map(entry.describes, nodes)):
            legend.append(element("span", None, _swatch(entry), entry.meaning))
    return legend


def _swatch(entry: _LegendEntry) -> Element:
    width, height = 18, 12
    classes = " ".join(entry.classes)
    sample = element("g", f"node {entry.shape} {classes}", *svg.outline(entry.shape, width, height))
    return element("svg", "swatch", sample, width=width, height=height, aria_hidden="true")
