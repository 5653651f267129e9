"""A fix as HTML: its diff, its verdict, and the whole cells that it changes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Edit
from ..diffs import diff_lines
from ..markup import button, copy_button, element, prose, verbatim
from ..messages import hints
from ..messages.message import Remedy
from ..messages.phrases import listing

_DIFF_CLASSES = {"-": "line removed", "+": "line added", " ": "line"}
_SIGNS = {"verified": "✓", "changes": "!", "unverified": "?", "partial": "+"}


def fix(remedy: Remedy, cells: Sequence[Cell]) -> Iterator[Element]:
    """The parts of one fix. It offers each of the `cells` that it edits, whole."""
    yield element("div", "remedy", *prose(remedy.summary))
    yield from map(_diff, remedy.edits)
    if remedy.effect:
        yield element("div", "effect", *prose(remedy.effect))
    if remedy.edits:
        sign = element("b", "sign", _SIGNS[remedy.standing], aria_hidden="true")
        yield element("div", f"verdict {remedy.standing}", sign, " ", *prose(remedy.verdict))
    if remedy.caveat:
        yield element("div", "effect", *prose(remedy.caveat))
    if remedy.how_to_apply:
        yield _how_to_apply(remedy.how_to_apply)
    if remedy.run_again:
        yield element("div", "run-again", *prose(remedy.run_again))
    if edited := _edited_cells(remedy.edits, cells):
        yield _offer(remedy, edited)


def _how_to_apply(sentence: str) -> Element:
    """The sentence, with the magic in it set apart."""
    line = element("div", "apply", *prose(sentence))
    for magic in line:
        magic.set("class", "name magic")
    return line


def _diff(edit: Edit) -> Element:
    last = edit.line + edit.old.count("\n")
    span = f"line {last}" if last == edit.line else f"lines {edit.line}–{last}"
    lines = [element("span", _DIFF_CLASSES[sign], f"{sign} {line}") for sign, line in diff_lines(edit)]
    return _code_block(f"{edit.where}, {span}", element("pre", "diff-lines", *lines))


def _edited_cells(edits: tuple[Edit, ...], cells: Sequence[Cell]) -> list[Cell]:
    """The cells that change, in the order that they ran."""
    edited = {edit.where for edit in edits}
    return sorted((cell for cell in cells if cell.where in edited), key=_position)


def _position(cell: Cell) -> float:
    return float(_execution_count(cell) or math.inf)


def _execution_count(cell: Cell) -> str | None:
    found = re.search(r"\[(\d{1,9})\]", cell.where)
    return found[1] if found else None


def _offer(remedy: Remedy, cells: Sequence[Cell]) -> Element:
    """The buttons that put the fixed cells into the notebook or copy them, and their text."""
    sources = {cell.where: cell.edited(remedy.edits) for cell in cells}
    what = "cell" if len(sources) == 1 else "cells"
    files = list(dict.fromkeys(edit.where for edit in remedy.edits if edit.where not in sources))
    reminders = [element("div", "effect", hints.not_in_a_cell(where)) for where in files]
    blocks = [_code_block(where, verbatim("diff-lines whole", source)) for where, source in sources.items()]
    copies = _copy_buttons(sources, by_name=len(sources) > 1 or bool(remedy.run_again))

    if remedy.caveat:  # it is no cure, so its buttons stay out of sight
        title = element("summary", "disclosure", f"Show the {what} with only this fix")
        details = element("details", None, title, element("div", "buttons", *copies), *blocks)
        return element("div", "fixed", *reminders, details)

    # fixing.js shows those that the front end can serve.
    replace = button("primary", f"Replace {listing(list(sources))}", data_action="replace", hidden="")
    insert = button("primary", f"Add the fixed {what}", data_action="insert", hidden="")
    undo = button("secondary", "Undo", data_action="undo", hidden="")
    buttons = element("div", "buttons", replace, insert, undo, *copies)
    outcome = _outcomes(hints.button_outcomes(remedy, list(sources), edits_files=bool(files)))
    details = element("details", None, element("summary", "disclosure", f"Show the fixed {what}"), *blocks)
    changes = [{"count": _execution_count(cell), "old": cell.source, "fixed": sources[cell.where]} for cell in cells]
    return element("div", "fixed", buttons, outcome, *reminders, details, data_changes=json.dumps(changes))


def _outcomes(sentences: dict[str, str]) -> Element:
    """What the buttons may have to say, all hidden."""
    lines = [element("div", None, *prose(text), data_outcome=name, hidden="") for name, text in sentences.items()]
    return element("div", "outcome", *lines, role="status")


def _copy_buttons(sources: dict[str, str], by_name: bool) -> Iterator[Element]:
    """A button for each cell. `by_name` is for where it may not be the cell above the report."""
    for where, source in sources.items():
        yield copy_button(f"Copy the fixed {where if by_name else 'cell'}", source, classes="secondary")


def _code_block(place: str, code: Element) -> Element:
    """A block of code, under a bar that says where it belongs."""
    return element("div", "diff", element("div", "diff-head", element("span", "place", place)), code)
