"""A picture before it has positions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..._facts import Site
from ..messages.captions import Facts
from ..messages.learning import Look
from ..text import columns
from .flow import ModulePath

Shape = Literal["op", "fold", "parameter", "tensor", "write", "backward"]
Style = Literal["title", "note", "alert", "stale", "version"] | Look

# Labels are set in a monospaced font, so their size is known without measuring. In pixels, as in picture.css.
TITLE_SIZE, NOTE_SIZE = 12.5, 10.5
LETTER_WIDTH = 0.605
LINE_SPACING = 1.36
_BADGE_WIDTH = 24
_SPARE_HEIGHT: dict[Shape, int] = {"op": 12, "fold": 12, "parameter": 8, "tensor": 18, "write": 12, "backward": 12}


@dataclass(frozen=True)
class TextLine:
    """One line of text in a node."""

    text: str
    style: Style = "note"
    aside: str = ""  # follows the text, small and quiet

    @property
    def size(self) -> float:
        return TITLE_SIZE if self.style in ("title", "version") else NOTE_SIZE

    @property
    def width(self) -> float:
        aside = columns(f" {self.aside}") if self.aside else 0
        return LETTER_WIDTH * (self.size * columns(self.text) + NOTE_SIZE * aside)


@dataclass(frozen=True)
class DiagramNode:
    """One shape in the picture, with what the inspector says about it. Its sizes are in pixels."""

    id: str  # for a fold, its key
    shape: Shape
    lines: tuple[TextLine, ...]
    classes: tuple[str, ...] = ()  # its parts in the finding: "mutated", "consumer", "stale-path"
    badge: int | None = None  # the number of the excerpt that it stands for
    module: ModulePath = ()  # the box that it belongs in
    ticks: tuple[int, int] | None = None  # when it ran, which ties it to the timeline
    # The rest is for the inspector and the search.
    name: str = ""
    site: Site | None = None
    facts: Facts = ()
    training: Facts = ()  # rows of the card that the search leaves out
    keywords: str = ""

    @property
    def padding(self) -> int:
        return 16 if self.shape in ("tensor", "write", "backward") else 10

    @property
    def badge_width(self) -> int:
        return _BADGE_WIDTH if self.badge else 0

    @property
    def width(self) -> int:
        text_width = round(max(line.width for line in self.lines))
        return text_width + 2 * self.padding + self.badge_width

    @property
    def text_height(self) -> float:
        return LINE_SPACING * sum(line.size for line in self.lines)

    @property
    def height(self) -> int:
        return round(self.text_height) + _SPARE_HEIGHT[self.shape]


@dataclass(frozen=True)
class Arrow:
    """An arrow from `tail` to `head`, which are the ids of nodes."""

    tail: str
    head: str
    classes: tuple[str, ...] = ()
    label: str = ""


@dataclass(frozen=True)
class Box:
    """One call of a module."""

    id: str
    label: str
    nodes: list[DiagramNode]
    boxes: list[Box]


@dataclass(frozen=True)
class Diagram:
    """All that one view draws."""

    nodes: list[DiagramNode]
    edges: list[Arrow]
    root: Box  # the page: it holds the nodes and boxes that are in no module

    @property
    def folds(self) -> list[DiagramNode]:
        return [node for node in self.nodes if node.shape == "fold"]
