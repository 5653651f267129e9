"""The pictures of a diagnosis, for the explorer and as files."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis
from ..messages import hints
from . import dot, svg
from .diagram import Diagram
from .drawing import draw
from .layout import LayoutError, lay_out
from .subject import Subject, Subjects
from .views import View, select, views_of

_MOST_DRAWN = 6  # findings, so that a report stays small and quick


@dataclass(frozen=True)
class Picture:
    """One view, drawn as SVG."""

    view: View
    diagram: Diagram
    drawn: Element
    focus: str | None = None  # the node to open on, where the whole is too large to read


@dataclass(frozen=True)
class NoPicture:
    """What stands in for a view that could not be drawn."""

    view: View
    reason: str


def picture_of(view: View, diagram: Diagram, focus: str | None = None) -> Picture | NoPicture:
    """The diagram laid out and drawn, or the reason why Graphviz could not do it."""
    try:
        layout = lay_out(dot.describe(diagram))
    except LayoutError as error:
        return NoPicture(view, hints.no_picture(str(error)))
    return Picture(view=view, diagram=diagram, drawn=svg.picture(diagram, layout), focus=focus)


def pictures_of(subjects: Subjects, number: int) -> list[Picture | NoPicture]:
    """A subject's views, up to the first that fails: the later ones are larger, and timeouts would add up."""
    if number >= _MOST_DRAWN and subjects.has_graph(number):
        return [NoPicture("cause", hints.too_many_findings(_MOST_DRAWN))]
    subject = subjects.get(number)
    if subject is None:
        return []
    pictures = []
    for view in views_of(subject):
        picture = picture_of(view, _diagram(subject, view))
        pictures.append(picture)
        if isinstance(picture, NoPicture):
            break
    return pictures


def to_dot(diagnosis: Diagnosis) -> str:
    """The view that the report opens on, as a DOT file."""
    subject = Subjects(diagnosis).get(0)
    if subject is None:
        return dot.describe_note(hints.NO_GRAPH)
    view = views_of(subject)[0]
    return dot.describe(_diagram(subject, view))


def to_svg(diagnosis: Diagnosis) -> str:
    """The view that the report opens on, as an SVG file."""
    subject = Subjects(diagnosis).get(0)
    if subject is None:
        return svg.as_file(svg.note(hints.NO_GRAPH))
    view = views_of(subject)[0]
    picture = picture_of(view, _diagram(subject, view))
    if isinstance(picture, NoPicture):
        return svg.as_file(svg.note(picture.reason))
    return svg.as_file(picture.drawn)


def _diagram(subject: Subject, view: View) -> Diagram:
    return draw(subject, select(subject, view), in_detail=view != "cause")
