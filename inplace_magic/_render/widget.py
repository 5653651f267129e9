"""The ipywidgets panel: the explorer, with a kernel behind it that lays out whatever the user unfolds or filters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import ipywidgets
from IPython.display import display

from .._facts import Diagnosis, grouped
from .graph.diagram import DiagramNode
from .graph.drawing import draw
from .graph.folding import Fold, Piece, folds_in, id_of, ops_of
from .graph.learning import Parameter
from .graph.pictures import NoPicture, Picture, overview_pictures, picture_of
from .graph.search import matching_ops, matching_parameters
from .graph.subject import Subject, Subjects
from .graph.views import MOST_MATCHES, TITLES, View, select, select_matches
from .html import to_html
from .messages import hints
from .page.fragment import fragment, stand_in
from .page.tab import Tab
from .text import printable, to_text

_MOST_PIECES = 150  # beyond this, layouts get slow and nobody can read them


def panel(diagnosis: Diagnosis) -> ipywidgets.Widget:
    """The widget for a report; plain HTML where there is nothing to explore."""
    if diagnosis.findings or diagnosis.graphs:
        return _Panel(grouped(diagnosis)).box
    return _Notice(to_html(diagnosis))


class _Notice(ipywidgets.HTML):  # type: ignore[misc]  # ipywidgets has no types
    """A line that needs no kernel, and so is shown as ordinary output."""

    def _ipython_display_(self) -> None:
        display({"text/html": self.value, "text/plain": hints.NO_GRAPH}, raw=True)


class _Box(ipywidgets.VBox):  # type: ignore[misc]
    """The panel's frame. A widget dies with its kernel, so an ordinary output follows it for a saved notebook."""

    stand_in: dict[str, str]

    def _ipython_display_(self) -> None:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": hints.PANEL}, raw=True)
        display(self.stand_in, raw=True)


def _labels(folds: list[DiagramNode]) -> Iterator[str]:
    """The names of the folds. Those that share one are numbered, in running order."""
    totals = Counter(fold.name for fold in folds)
    seen: Counter[str] = Counter()
    for fold in folds:
        seen[fold.name] += 1
        which = f" ({seen[fold.name]} of {totals[fold.name]})" if totals[fold.name] > 1 else ""
        yield printable(fold.name + which)


class _Panel:
    """A row of controls above a report, which is drawn again whenever one of them changes."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis
        self._subjects = Subjects(diagnosis)
        self._unfolded: list[Fold] = []  # in the order that the user opened them
        self._folds: dict[str, Fold] = {}  # those on show, by key

        self._finding = self._finding_menu()
        self._view = self._view_menu()
        self._filter = ipywidgets.Text(placeholder="Filter by name", continuous_update=False, layout={"width": "12em"})
        self._unfold = ipywidgets.Dropdown(layout={"width": "16em"})
        self._refold = ipywidgets.Button(description="Fold again", layout={"width": "auto"})
        self._status = ipywidgets.Label()
        self._output = ipywidgets.Output()
        controls = [self._finding, self._view, self._filter, self._unfold, self._refold, self._status]
        self.box = _Box([ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"}), self._output])

        # The explorer's own Unfold button works this dropdown; see notebook.js.
        self.box.add_class("inplace-magic-panel")
        self._unfold.add_class("inplace-magic-unfold")

        for control in (self._finding, self._view, self._filter):
            control.observe(self._start_afresh, "value")
        self._unfold.observe(self._open_fold, "value")
        self._refold.on_click(self._close_fold)
        self._show()

    def _finding_menu(self) -> ipywidgets.Dropdown:
        options = []
        for number in range(len(self._subjects)):
            title = Tab.of(self._diagnosis, number).title
            options.append((printable(f"{number + 1}. {title}"), number))
        return ipywidgets.Dropdown(options=options)

    def _view_menu(self) -> ipywidgets.Dropdown:
        views: list[View] = list(TITLES) if self._diagnosis.findings else ["overview", "step"]
        if not self._subjects.learning.parameters:
            views.remove("overview")
        return ipywidgets.Dropdown(options=[(TITLES[view], view) for view in views], layout={"width": "10em"})

    def _start_afresh(self, change: dict[str, Any]) -> None:
        self._unfolded.clear()
        self._show()

    def _open_fold(self, change: dict[str, Any]) -> None:
        """Open the chosen fold, unless that would show too much."""
        subject = self._subjects.get(self._finding.value)
        fold = self._folds.get(change["new"])
        if subject is None or fold is None:
            return
        self._unfolded.append(fold)
        if len(self._pieces(subject)) <= _MOST_PIECES:
            self._show(focus=fold)
            return
        self._unfolded.pop()
        self._unfold.index = 0
        self._status.value = hints.too_many_nodes(_MOST_PIECES)

    def _close_fold(self, button: ipywidgets.Button) -> None:
        if self._unfolded:
            self._show(focus=self._unfolded.pop())

    def _show(self, focus: Fold | None = None) -> None:
        """Draw what the controls ask for. `focus` is the fold that was just opened or closed."""
        self._status.value = ""
        number = self._finding.value
        subject = self._subjects.get(number)
        self._folds = {}
        pictures: list[Picture | NoPicture] = []
        fold_nodes = []
        if parameters := self._parameters_to_list(subject):
            pictures += overview_pictures(self._diagnosis, self._subjects.learning, self._query)
            if self._query:
                self._status.value = hints.matching_parameters(len(parameters))
        elif subject:
            pieces = self._pieces(subject)
            self._folds = {fold.key: fold for fold in folds_in(pieces)}
            picture = self._picture(subject, pieces, focus)
            pictures.append(picture)
            if isinstance(picture, Picture):
                fold_nodes = picture.diagram.folds
        self._update_controls(subject, fold_nodes)
        self._display(Tab.of(self._diagnosis, number, pictures))

    def _update_controls(self, subject: Subject | None, folds: list[DiagramNode]) -> None:
        choices = [(label, fold.id) for label, fold in zip(_labels(folds), folds, strict=True)]
        self._unfold.options = [("Unfold…", ""), *choices]
        self._unfold.index = 0
        self._unfold.disabled = not folds
        self._refold.disabled = not self._unfolded
        self._filter.disabled = subject is None
        self._view.disabled = subject is None or len(self._view.options) == 1
        is_of_whole_run = self._view.value == "overview" and not (self._diagnosis.findings or self._query)
        self._finding.disabled = len(self._subjects) == 1 or is_of_whole_run

    def _display(self, tab: Tab) -> None:
        bundle = {
            "text/html": fragment(self._diagnosis, [tab], in_panel=True),
            "text/plain": to_text(self._diagnosis),
        }
        self.box.stand_in = {**bundle, "text/html": stand_in(self._diagnosis, [tab])}
        # Set directly: capturing `display` with the Output's context manager needs a running cell.
        self._output.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)

    @property
    def _query(self) -> str:
        return str(self._filter.value).strip()

    def _parameters_to_list(self, subject: Subject | None) -> list[Parameter]:
        """What the overview is to show, if anything. It also answers a filter for a layer that has no op."""
        is_chosen = self._view.value == "overview"
        if is_chosen or (subject and self._query and not matching_ops(subject.flow, self._query)):
            return matching_parameters(self._subjects.learning, self._query)
        return []

    def _pieces(self, subject: Subject) -> list[Piece]:
        """The pieces that the filter asks for, or else the view. A filter also sets the status line."""
        keys = {fold.key for fold in self._unfolded}
        if not self._query:
            return select(subject, self._view.value, keys)
        matches = matching_ops(subject.flow, self._query)
        self._status.value = hints.matches(len(matches), most_shown=MOST_MATCHES)
        return select_matches(subject, matches, keys)

    def _picture(self, subject: Subject, pieces: list[Piece], focus: Fold | None) -> Picture | NoPicture:
        view: View = "step" if self._view.value == "overview" else self._view.value
        diagram = draw(subject, pieces, in_detail=view != "cause" or bool(self._query))
        op = self._op_to_centre(subject, focus)
        centre = next((id_of(piece) for piece in pieces if op in ops_of(piece)), None)
        return picture_of(view, diagram, centre)

    def _op_to_centre(self, subject: Subject, focus: Fold | None) -> int | None:
        """The first op of the fold in focus, or else the filter's first match."""
        if focus:
            return focus.ops[0]
        if self._query:
            return next(iter(matching_ops(subject.flow, self._query)), None)
        return None
