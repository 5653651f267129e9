"""The ipywidgets panel: the explorer, with a kernel behind it that lays out whatever the user unfolds or filters."""

from __future__ import annotations

from typing import Any

import ipywidgets

from .._facts import Diagnosis
from .graph.drawing import draw
from .graph.folding import Fold, Piece, id_of, ops_of
from .graph.pictures import NoPicture, Picture, picture_of
from .graph.subject import Subject, Subjects
from .graph.views import MOST_MATCHES, TITLES, matching, select, select_matches
from .html import to_html
from .messages.phrases import count
from .page.fragment import fragment
from .page.tab import Tab
from .text import printable, to_text

_MOST_PIECES = 150  # beyond this, layouts get slow and nobody can read them


def panel(diagnosis: Diagnosis) -> ipywidgets.Widget:
    if diagnosis.findings or diagnosis.graphs:
        return _Panel(diagnosis).box
    return ipywidgets.HTML(to_html(diagnosis))


class _Panel:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis, self._subjects = diagnosis, Subjects(diagnosis)
        self._unfolded: list[Fold] = []
        self._folds: dict[str, Fold] = {}  # those on show
        titles = [Tab.of(diagnosis, number).title for number in range(len(self._subjects))]
        self._finding = ipywidgets.Dropdown(
            options=[(printable(f"{number + 1}. {title}"), number) for number, title in enumerate(titles)],
            disabled=len(titles) == 1,
        )
        views = [(title, view) for view, title in TITLES.items() if diagnosis.findings or view == "step"]
        self._view = ipywidgets.Dropdown(options=views, layout={"width": "10em"})
        self._filter = ipywidgets.Text(placeholder="Filter by name", continuous_update=False, layout={"width": "12em"})
        self._unfold = ipywidgets.Dropdown(layout={"width": "16em"})
        self._refold = ipywidgets.Button(description="Fold again", layout={"width": "auto"})
        self._status = ipywidgets.Label()
        self._output = ipywidgets.Output()
        controls = [self._finding, self._view, self._filter, self._unfold, self._refold, self._status]
        self.box = ipywidgets.VBox([ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"}), self._output])
        # The explorer's own Unfold button works this dropdown; see notebook.js.
        self.box.add_class("inplace-magic-panel")
        self._unfold.add_class("inplace-magic-unfold")
        for control in (self._finding, self._view, self._filter):
            control.observe(self._start_afresh, "value")
        self._unfold.observe(self._open_fold, "value")
        self._refold.on_click(self._close_fold)
        self._show()

    def _start_afresh(self, change: dict[str, Any]) -> None:
        self._unfolded.clear()
        self._show()

    def _open_fold(self, change: dict[str, Any]) -> None:
        subject, fold = self._subjects.get(self._finding.value), self._folds.get(change["new"])
        if subject is None or fold is None:
            return
        self._unfolded.append(fold)
        if len(self._pieces(subject)) <= _MOST_PIECES:
            self._show(focus=fold)
            return
        self._unfolded.pop()
        self._unfold.index = 0
        self._status.value = f"That would show over {_MOST_PIECES} nodes. Fold something again, or filter by name."

    def _close_fold(self, button: ipywidgets.Button) -> None:
        if self._unfolded:
            self._show(focus=self._unfolded.pop())

    def _show(self, focus: Fold | None = None) -> None:
        number, self._status.value = self._finding.value, ""
        subject = self._subjects.get(number)
        pieces = self._pieces(subject) if subject else []
        pictures = [self._picture(subject, pieces, focus)] if subject else []
        self._folds = {piece.key: piece for piece in pieces if isinstance(piece, Fold)}
        folds = [node for picture in pictures if isinstance(picture, Picture) for node in picture.diagram.folds]
        self._unfold.options = [("Unfold…", ""), *((printable(node.name), node.id) for node in folds)]
        self._unfold.index = 0
        self._unfold.disabled, self._refold.disabled = not folds, not self._unfolded
        self._filter.disabled, self._view.disabled = not subject, not (subject and subject.cause) or bool(self._query)
        html = fragment(self._diagnosis, [Tab.of(self._diagnosis, number, pictures)], in_panel=True)
        bundle = {"text/html": html, "text/plain": to_text(self._diagnosis)}
        # Set directly: capturing `display` with the Output's context manager needs a running cell.
        self._output.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)

    @property
    def _query(self) -> str:
        return str(self._filter.value).strip()

    def _pieces(self, subject: Subject) -> list[Piece]:
        keys = {fold.key for fold in self._unfolded}
        if not self._query:
            return select(subject, self._view.value, keys)
        matches = matching(subject.flow, self._query)
        shown = f"; the first {MOST_MATCHES} are shown" if len(matches) > MOST_MATCHES else ""
        self._status.value = f"{count(len(matches), 'op matches', 'ops match')}{shown}."
        return select_matches(subject, matches, keys)

    def _picture(self, subject: Subject, pieces: list[Piece], focus: Fold | None) -> Picture | NoPicture:
        view = self._view.value
        wanted = focus.ops[:1] if focus else matching(subject.flow, self._query)[:1] if self._query else ()
        centre = next((id_of(piece) for op in wanted for piece in pieces if op in ops_of(piece)), None)
        return picture_of(view, draw(subject, pieces, in_detail=view != "cause" or bool(self._query)), centre)
