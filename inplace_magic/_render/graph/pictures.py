"""The pictures of a diagnosis, for the explorer and as files."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis
from . import dot, svg
from .diagram import Diagram
from .drawing import draw
from .layout import LayoutError, lay_out
from .subject import Subject, Subjects
from .views import View, select, views_of

_NO_GRAPH = "No picture: this report holds no autograd graph."
_MOST_DRAWN = 6  # findings, so that a report stays small and quick


@dataclass(frozen=True)
class Picture:
    view: View
    diagram: Diagram
    drawn: Element
    focus: str | None = None  # the node to open on, where the whole is too large to read


@dataclass(frozen=True)
class NoPicture:
    view: View
    reason: str


def picture_of(view: View, diagram: Diagram, focus: str | None = None) -> Picture | NoPicture:
    try:
        return Picture(view, diagram, svg.picture(diagram, lay_out(dot.describe(diagram))), focus)
    except LayoutError as error:
        return NoPicture(view, f"No picture: {error}.")


def pictures_of(subjects: Subjects, number: int) -> list[Picture | NoPicture]:
    """Its views, up to the first that fails: the later ones are larger, and timeouts would add up."""
    subject = subjects.get(number)
    if subject is None:
        return []
    if number >= _MOST_DRAWN:
        return [NoPicture("cause", f"No picture after the first {_MOST_DRAWN} findings; `%autograd_explore` has one.")]
    pictures = []
    for view in views_of(subject):
        pictures.append(picture_of(view, _diagram(subject, view)))
        if isinstance(pictures[-1], NoPicture):
            break
    return pictures


def to_dot(diagnosis: Diagnosis) -> str:
    subject = Subjects(diagnosis).get(0)
    return dot.describe(_diagram(subject, views_of(subject)[0])) if subject else dot.describe_note(_NO_GRAPH)


def to_svg(diagnosis: Diagnosis) -> str:
    subject = Subjects(diagnosis).get(0)
    if subject is None:
        return svg.as_file(svg.note(_NO_GRAPH))
    view = views_of(subject)[0]
    picture = picture_of(view, _diagram(subject, view))
    return svg.as_file(picture.drawn if isinstance(picture, Picture) else svg.note(picture.reason))


def _diagram(subject: Subject, view: View) -> Diagram:
    return draw(subject, select(subject, view), in_detail=view != "cause")
