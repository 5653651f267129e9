"""The cards that the explorer shows for a selected node."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from ..._facts import Site
from ..graph.diagram import Diagram, Node
from ..markup import button, element, prose, serialise
from ..messages.phrases import NOT_OBSERVED, place
from . import message_markup


class Cards:
    """Cards and source excerpts are sent once and referred to by number, since views and findings share most."""

    def __init__(self, can_unfold: bool) -> None:
        self._can_unfold = can_unfold
        self._sites: dict[Site, int] = {}
        self._cards: dict[str, Element] = {}  # by their markup

    def source(self, site: Site | None) -> int | None:
        return None if site is None else self._sites.setdefault(site, len(self._sites))

    def of(self, diagram: Diagram) -> str:
        """The numbers of the nodes' cards, in the order of the nodes."""
        numbers, folds = [], diagram.folds
        for node in diagram.nodes:
            card = self._card(node, folds.index(node) if node in folds else None)
            card = self._cards.setdefault(serialise(card), card)
            numbers.append(card.attrib.setdefault("data-card", str(len(self._cards))))
        return " ".join(numbers)

    def templates(self) -> Iterator[Element]:
        yield from self._cards.values()
        for site, number in self._sites.items():
            parts = (element("div", "place", place(site)), message_markup.excerpt(site), *message_markup.callers(site))
            yield element("template", None, *parts, data_source=number)

    def _card(self, node: Node, fold: int | None) -> Element:
        facts = (part for term, text in node.facts for part in (element("dt", None, term), element("dd", None, text)))
        return element(
            "template",
            None,
            element("div", "card-title", node.name),
            self._source_of(node),
            element("dl", None, *facts),
            None if fold is None else self._unfolding(fold),
            data_keywords=node.keywords or None,
        )

    def _source_of(self, node: Node) -> Element | None:
        if node.site:
            return element("div", "source", data_source=self.source(node.site))
        return None if node.shape in ("tensor", "parameter") else element("div", "place", f"source {NOT_OBSERVED}")

    def _unfolding(self, number: int) -> Element:
        if self._can_unfold:
            return button("primary", "Unfold", data_action="unfold", data_fold=number)
        return element("div", "effect", *prose("`%autograd_explore` can unfold it."))
