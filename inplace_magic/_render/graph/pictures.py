"""The pictures of a diagnosis, for the explorer and as files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis
from ..messages import hints
from ..messages.wording import clean_tab_title
from . import dot, svg
from .chart import chart
from .diagram import Box, Diagram
from .drawing import draw
from .layout import LayoutError, lay_out
from .learning import Learning
from .overview import overview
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
    title: str | None = None  # where the view's own would not tell it from its neighbours


@dataclass(frozen=True)
class NoPicture:
    """What stands in for a view that could not be drawn."""

    view: View
    reason: str
    title: str | None = None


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


def overview_pictures(diagnosis: Diagnosis, learning: Learning, query: str = "") -> list[Picture]:
    """The overview of the parameters that match the query, in a list that is empty if there are none."""
    rows = overview(learning, diagnosis.graphs, query)
    if not rows:
        return []
    nodes = [row.node for row in rows]
    diagram = Diagram(nodes=nodes, edges=[], root=Box(id="overview", label="", nodes=nodes, boxes=[]))
    return [Picture(view="overview", diagram=diagram, drawn=chart(rows))]


def clean_pictures(diagnosis: Diagnosis, subjects: Subjects) -> list[Picture | NoPicture]:
    """The views of a run without findings: its overview, and then the graph of each backward call.

    A graph that shows what a note is about comes first.
    """
    noted: list[Picture | NoPicture] = []
    pictures: list[Picture | NoPicture] = [*overview_pictures(diagnosis, subjects.learning)]
    for number, graph in enumerate(diagnosis.graphs):
        title = clean_tab_title(graph.backward) if len(diagnosis.graphs) > 1 else None
        subject = subjects.get(number)
        group = noted if subject and subject.noted else pictures
        group += [replace(picture, title=title) for picture in pictures_of(subjects, number)]
    return noted + pictures


def to_dot(diagnosis: Diagnosis) -> str:
    """The first finding's cause, or a clean run's overview and first graph, as a DOT file."""
    subjects = Subjects(diagnosis)
    subject = subjects.get(0)
    if subject is None:
        return dot.describe_note(hints.NO_GRAPH)
    rows = [] if subject.cause else overview(subjects.learning, diagnosis.graphs)
    return dot.describe(_diagram(subject, views_of(subject)[0]), rows)


def to_svg(diagnosis: Diagnosis) -> str:
    """The same as an SVG file."""
    subjects = Subjects(diagnosis)
    subject = subjects.get(0)
    if subject is None:
        return svg.as_file(svg.note(hints.NO_GRAPH))
    view = views_of(subject)[0]
    picture = picture_of(view, _diagram(subject, view))
    drawn = svg.note(picture.reason) if isinstance(picture, NoPicture) else picture.drawn
    if subject.cause is None and (rows := overview(subjects.learning, diagnosis.graphs)):
        drawn = svg.stacked([chart(rows), drawn])
    return svg.as_file(drawn)


def _diagram(subject: Subject, view: View) -> Diagram:
    return draw(subject, select(subject, view), in_detail=view != "cause")
