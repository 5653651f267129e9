"""The interactive report. All its markup is made here; the scripts in assets/ only show, hide and highlight."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis, Event
from ..graph import svg
from ..graph.diagram import Shape
from ..graph.pictures import NoPicture, Picture
from ..graph.views import TITLES
from ..markup import button, copy_button, element, prose
from ..messages.message import Message
from ..messages.wording import summary
from ..text import to_text
from . import message_markup
from .inspector import Cards
from .tab import Tab

_KEYS = (
    "Drag to pan, and hold Ctrl while you scroll to zoom. "
    "Keys: arrows select a node, Shift+arrows pan, + and - zoom, 0 fits, / searches, Esc clears."
)
_LEGEND: list[tuple[Shape, str, str]] = [
    ("tensor", "mutated", "tensor"),
    ("write", "overwritten", "write"),
    ("op", "consumer saved", "saving op"),
    ("op", "stale-path", "failing path"),
    ("fold", "", "folded"),
    ("parameter", "", "parameters"),
]


def interactive_report(diagnosis: Diagnosis, tabs: Sequence[Tab], in_panel: bool) -> Element:
    """In the ipywidgets panel there is a kernel, so folds can be opened and fixed cells are on offer."""
    cards, cells, line = Cards(in_panel), diagnosis.cells if in_panel else (), summary(diagnosis)
    buttons = [button("tab", element("b", None, str(n)), f" {tab.title}") for n, tab in enumerate(tabs, 1)]
    sections = [
        element(
            "section",
            "chapter" if tab.message else "chapter clean",
            message_markup.headline(tab.message) if tab.message else None,
            *_body(tab, cards),
            message_markup.guidance(tab.message, cells) if tab.message else None,
        )
        for tab in tabs
    ]
    return element(
        "div",
        "report",
        element("div", "actions", copy_button("Copy as text", to_text(diagnosis))),
        element("div", "summary", *prose(line)) if line else None,
        element("nav", "chapters", *buttons, aria_label="Findings") if len(buttons) > 1 else None,
        *sections,
        *cards.templates(),
    )


def _body(tab: Tab, cards: Cards) -> Iterator[Element]:
    steps = message_markup.steps(tab.message) if tab.message else None
    if not any(isinstance(picture, Picture) for picture in tab.pictures):
        yield element("div", "alone", steps, *(_view(picture, cards) for picture in tab.pictures))
        return
    yield element(
        "div",
        "columns",
        element("div", "steps hint", "Select a node to see its source and what it saves.") if steps is None else steps,
        _explorer(tab.pictures, cards),
        element("aside", "inspector", aria_live="polite", hidden=""),
    )
    if tab.message and tab.timeline:
        yield _timeline(tab.timeline, tab.message, cards)


def _explorer(pictures: Sequence[Picture | NoPicture], cards: Cards) -> Element:
    buttons = (button("tab", TITLES[picture.view]) for picture in pictures)
    toolbar = element(
        "div",
        "toolbar",
        element("nav", "views", *buttons, aria_label="Views") if len(pictures) > 1 else None,
        element("span", "matches", role="status"),
        element("input", "search", type="search", placeholder="Search", aria_label="Search the graph"),
    )
    controls = element(
        "div",
        "controls",
        button("quiet", "+", data_action="zoom-in", aria_label="Zoom in"),
        button("quiet", "–", data_action="zoom-out", aria_label="Zoom out"),
        button("quiet", "Fit", data_action="fit"),
        button("quiet", "SVG", data_action="download", aria_label="Download SVG", title="Download SVG"),
    )
    views = (_view(picture, cards) for picture in pictures)
    canvas = element("div", "canvas", *views, tabindex=0, role="application", aria_label=f"Graph. {_KEYS}")
    stage = element("div", "stage", canvas, controls, element("div", "keys", _KEYS, aria_hidden="true"))
    return element("div", "explorer", toolbar, stage, _legend([p for p in pictures if isinstance(p, Picture)]))


def _view(picture: Picture | NoPicture, cards: Cards) -> Element:
    if isinstance(picture, NoPicture):
        return element("div", "view", element("div", "problem", *prose(picture.reason)))
    return element("div", "view", picture.drawn, data_cards=cards.of(picture.diagram), data_focus=picture.focus)


def _legend(pictures: Sequence[Picture]) -> Element:
    present = {(node.shape, name) for p in pictures for node in p.diagram.nodes for name in ("", *node.classes)}
    entries = []
    for shape, classes, meaning in _LEGEND:
        if (shape, classes.rpartition(" ")[2]) in present:
            sample = element("g", f"node {shape} {classes}", *svg.outline(shape, 18, 12))
            swatch = element("svg", "swatch", sample, width=18, height=12, aria_hidden="true")
            entries.append(element("span", None, swatch, meaning))
    return element("div", "legend", *entries)


def _timeline(events: Sequence[Event], message: Message, cards: Cards) -> Element:
    numbers = {step.role: number for number, step in enumerate(message.steps, 1)}
    stops = []
    for event in events:
        number = event.role and numbers.get(event.role)
        stop = button(
            f"event {event.role or ''}".strip(),
            element("span", "version", " " if event.version is None else f"v{event.version}"),
            element("span", "dot", str(number) if number else None),
            element("span", "kind", event.kind if event.count == 1 else "…"),
            element("span", "what", *_breakable(event.label if event.role else event.label.removeprefix("forward"))),
            title=event.label,
            data_step=number,
            data_ticks=f"{event.ticks[0]} {event.ticks[1]}",
            data_version=event.version,
            data_source=cards.source(event.site),
        )
        stops.append(stop)
    head = element(
        "div",
        "timeline-head",
        element("b", None, "Timeline"),
        button("quiet", "←", data_action="earlier", aria_label="Earlier event"),
        button("quiet", "→", data_action="later", aria_label="Later event"),
        element("div", "moment", "Step through it to see the order in which things ran.", aria_live="polite"),
    )
    return element("div", "timeline", head, element("div", "events", *stops))


def _breakable(code: str) -> Iterator[Element | str]:
    """Lets a line end before a dot or a bracket, rather than in the middle of a name."""
    for part in re.split(r"(?=[.(\[])", code):
        yield from (part, element("wbr"))
