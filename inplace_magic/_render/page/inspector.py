"""The cards that the explorer shows for a selected node."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from ..._facts import Site
from ..graph.diagram import Diagram, DiagramNode
from ..markup import button, element, prose, serialise
from ..messages import hints
from ..messages.phrases import place
from . import message_markup


class Cards:
    """The cards and source lines of one report.

    Each is sent once and referred to by number, since views and findings share most of them.
    """

    def __init__(self, can_unfold: bool) -> None:
        self._can_unfold = can_unfold
        self._sites: dict[Site, int] = {}
        self._cards: dict[str, Element] = {}  # by their markup

    def add_source(self, site: Site | None) -> int | None:
        """Keep a source line, and return its number."""
        if site is None:
            return None
        return self._sites.setdefault(site, len(self._sites))

    def add_nodes(self, diagram: Diagram) -> list[str]:
        """Keep a card for each node, and return their numbers in the order of the nodes."""
        fold_numbers = {fold.id: number for number, fold in enumerate(diagram.folds)}
        numbers = []
        for node in diagram.nodes:
            card = self._card(node, fold_numbers.get(node.id))
            markup = serialise(card)
            if markup not in self._cards:
                self._cards[markup] = card
                card.set("data-card", str(len(self._cards)))
            numbers.append(self._cards[markup].attrib["data-card"])
        return numbers

    def templates(self) -> Iterator[Element]:
        """A `<template>` for each card and each source line that was added."""
        yield from self._cards.values()
        for site, number in self._sites.items():
            yield element(
                "template",
                None,
                element("div", "place", place(site)),
                message_markup.source_line(site),
                *message_markup.callers(site),
                data_source=number,
            )

    def _card(self, node: DiagramNode, fold_number: int | None) -> Element:
        facts = element("dl")
        for term, text in node.training:
            facts.append(element("dt", None, term))
            facts.append(element("dd", "training", text))
        for term, text in node.facts:
            facts.append(element("dt", None, term))
            facts.append(element("dd", None, text))
        return element(
            "template",
            None,
            element("div", "card-title", node.name),
            self._source_of(node),
            facts,
            self._offer_to_unfold(fold_number),
            data_keywords=_unseen_keywords(node) or None,
        )

    def _source_of(self, node: DiagramNode) -> Element | None:
        if node.site:
            return element("div", "source", data_source=self.add_source(node.site))
        if node.shape in ("tensor", "parameter"):  # no line need have made them
            return None
        return element("div", "place", hints.NO_SOURCE)

    def _offer_to_unfold(self, fold_number: int | None) -> Element | None:
        if fold_number is None:
            return None
        if self._can_unfold:
            return button("primary", "Unfold", data_action="unfold", data_fold=fold_number)
        return element("div", "effect", *prose(hints.HOW_TO_UNFOLD))


def _unseen_keywords(node: DiagramNode) -> str:
    """The keywords that the card does not show. The search reads the card too, so the others need not be sent."""
    shown = {node.name, *(word for _, text in node.facts for word in text.split())}
    return " ".join(word for word in node.keywords.split() if word not in shown)
