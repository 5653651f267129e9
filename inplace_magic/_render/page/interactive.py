"""The interactive report. All its markup is made in Python; the scripts in assets/ only show, hide and highlight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Diagnosis
from ..graph.pictures import Picture
from ..markup import button, copy_button, element, prose
from ..messages import hints
from ..messages.remedies import joint_remedy
from ..messages.summary import summary
from ..text import to_text
from . import message_markup
from .explorer import explorer, view
from .inspector import Cards
from .tab import Tab
from .timeline import timeline


def interactive_report(diagnosis: Diagnosis, tabs: Sequence[Tab], in_panel: bool) -> Element:
    """The report that scripts bring to life.

    In the ipywidgets panel there is a kernel, so folds can be opened.
    """
    cards = Cards(can_unfold=in_panel)
    report = element("div", "report")
    report.append(element("div", "actions", copy_button("Copy as text", to_text(diagnosis))))
    if line := summary(diagnosis):
        report.append(element("div", "summary", *prose(line)))
    report.extend(message_markup.notes(diagnosis))
    report.extend(message_markup.own_patch(diagnosis))
    if remedy := joint_remedy(diagnosis):
        report.append(message_markup.joint_answer(remedy, diagnosis.cells))
    if len(tabs) > 1:
        report.append(_tab_bar(tabs))
    for tab in tabs:
        report.append(_section(tab, cards, diagnosis.cells))
    report.extend(cards.templates())  # last, since the sections add to them
    return report


def _tab_bar(tabs: Sequence[Tab]) -> Element:
    bar = element("nav", "chapters", aria_label="Findings")
    for number, tab in enumerate(tabs, 1):
        bar.append(button("tab", element("b", None, str(number)), f" {tab.title}"))
    return bar


def _section(tab: Tab, cards: Cards, cells: Sequence[Cell]) -> Element:
    """The content of one tab."""
    if tab.message is None:
        return element("section", "chapter clean", *_body(tab, cards))
    return element(
        "section",
        "chapter",
        message_markup.headline(tab.message),
        message_markup.answer(tab.message, cells),
        *_body(tab, cards),
        message_markup.guidance(tab.message, cells),
    )


def _body(tab: Tab, cards: Cards) -> Iterator[Element]:
    """The excerpts beside the explorer, and the timeline under both. Without a picture, the excerpts alone."""
    excerpts = message_markup.excerpts(tab.message) if tab.message else None
    if not any(isinstance(picture, Picture) for picture in tab.pictures):
        reasons = [view(picture, cards) for picture in tab.pictures]
        yield element("div", "alone", excerpts, *reasons)
        return

    if excerpts is None:
        has_overview = any(picture.view == "overview" for picture in tab.pictures)
        guide = hints.READING_THE_OVERVIEW if has_overview else ()
        excerpts = element("div", "steps hint", *(element("p", None, text) for text in (*guide, hints.SELECT_A_NODE)))
    inspector = element("aside", "inspector", aria_live="polite", hidden="")
    yield element("div", "columns", excerpts, explorer(tab.pictures, cards), inspector)
    if tab.message and tab.timeline:
        yield timeline(tab.timeline, tab.message, cards)
