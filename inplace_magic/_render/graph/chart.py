"""Draws the overview as a table with a bar for each gradient. It needs no Graphviz."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ..markup import element
from ..messages import learning as words
from . import svg
from .diagram import TextLine
from .overview import Row

# In pixels.
_HEADER = 36
_ROW = 21
_PADDING = 8
_GAP = 14
_BARS = 210
_NUMBERS = 84  # with room for the explorer's zoom buttons

_FEWEST_DECADES = 4  # so that layers with like gradients get like bars
_MOST_TICKS = 4


@dataclass(frozen=True)
class _Axis:
    """A log scale between two powers of ten."""

    left: float
    lowest: int
    highest: int

    @classmethod
    def of(cls, rows: Sequence[Row], left: float) -> _Axis:
        exponents = [math.log10(row.norm) for row in rows if row.norm and _has_bar(row.norm)] or [0]
        highest = math.ceil(max(exponents))
        lowest = math.floor(min(exponents) - 0.5)
        return cls(left, min(lowest, highest - _FEWEST_DECADES), highest)

    def length(self, exponent: float) -> float:
        return round(_BARS * (exponent - self.lowest) / (self.highest - self.lowest), 1)

    @property
    def ticks(self) -> range:
        return range(self.highest, self.lowest - 1, -math.ceil((self.highest - self.lowest) / _MOST_TICKS))


def chart(rows: Sequence[Row]) -> Element:
    """The `<svg>` element of an overview. Its rows are nodes, so the explorer selects and searches them."""
    names_width = max(TextLine(words.LAYER).width, *(row.node.lines[0].width for row in rows))
    marks_left = _PADDING + names_width + _GAP
    marks_width = max(sum(line.width + _GAP for line in row.node.lines[1:]) for row in rows)
    axis = _Axis.of(rows, left=marks_left + max(marks_width, TextLine(words.STATUS).width + _GAP))
    width, height = axis.left + _BARS + _NUMBERS, _HEADER + _ROW * len(rows)

    parts = [
        svg.text("column", words.LAYER, at=(_PADDING, 12)),
        svg.text("column", words.STATUS, at=(round(marks_left), 12)),
    ]
    if any(row.norm is not None for row in rows):
        parts += _grid(axis, height)
    for number, row in enumerate(rows):
        parts.append(
            element(
                "g",
                " ".join(["node", *row.node.classes]),
                element("title", None, row.node.name),
                element("rect", "shape", width=round(width - _NUMBERS / 3), height=_ROW - 2, rx=4),
                *_cells(row, marks_left, axis),
                transform=f"translate(0,{_HEADER + _ROW * number})",
                data_id=row.node.id,
            )
        )
    return svg.canvas((width, height), *parts)


def _grid(axis: _Axis, height: float) -> Iterator[Element]:
    yield svg.text("column", words.AXIS, at=(round(axis.left), 12))
    for exponent in axis.ticks:
        x = round(axis.left + axis.length(exponent))
        yield svg.text("tick", words.power_of_ten(exponent), at=(x, _HEADER - 7))
        yield element("path", "grid", d=f"M{x},{_HEADER - 3}V{height}")


def _cells(row: Row, marks_left: float, axis: _Axis) -> Iterator[Element]:
    baseline = 13.5
    name, *marks = row.node.lines
    yield svg.text(name.style, name.text, at=(_PADDING, baseline))
    x = marks_left
    for mark in marks:
        yield svg.text(mark.style, mark.text, at=(round(x), baseline))
        x += mark.width + _GAP
    if row.norm is None:
        return
    length = axis.length(math.log10(row.norm)) if _has_bar(row.norm) else 0
    yield element("rect", "bar", x=round(axis.left), y=4, width=length, height=_ROW - 10, rx=2)
    yield svg.text("note", words.norm(row.norm), at=(round(axis.left + length + 5), baseline))


def _has_bar(norm: float) -> bool:
    return 0 < norm < math.inf
