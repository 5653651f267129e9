"""A fix as HTML: its diff, its verdict, and the whole cells that it changes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Edit
from ..diffs import diff_lines
from ..markup import button, copy_button, element, prose, verbatim
from ..messages import hints
from ..messages.message import Remedy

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
        yield element("div", "effect", *prose(remedy.how_to_apply))
    if remedy.run_again:  # before the buttons, since adding a cell scrolls away from here
        yield element("div", "run-again", *prose(remedy.run_again))
    if sources := _fixed_sources(remedy.edits, cells):
        yield _offer(remedy, sources)


def _diff(edit: Edit) -> Element:
    last = edit.line + edit.old.count("\n")
    span = f"line {last}" if last == edit.line else f"lines {edit.line}–{last}"
    lines = [element("span", _DIFF_CLASSES[sign], f"{sign} {line}") for sign, line in diff_lines(edit)]
    return _listing(f"{edit.where}, {span}", element("pre", "diff-lines", *lines))


def _fixed_sources(edits: tuple[Edit, ...], cells: Sequence[Cell]) -> dict[str, str]:
    """The new text of each cell that changes, by the cell's name, in the order that the cells ran."""
    edited = {edit.where for edit in edits}
    changed = sorted((cell for cell in cells if cell.where in edited), key=_execution_count)
    return {cell.where: cell.edited(edits) for cell in changed}


def _execution_count(cell: Cell) -> float:
    found = re.search(r"\[(\d{1,9})\]", cell.where)
    return int(found[1]) if found else math.inf


def _offer(remedy: Remedy, sources: dict[str, str]) -> Element:
    """The buttons that insert and copy the fixed cells, and their text."""
    what = "cell" if len(sources) == 1 else "cells"
    elsewhere = dict.fromkeys(edit.where for edit in remedy.edits if edit.where not in sources)
    reminders = [element("div", "effect", hints.edit_by_hand(where)) for where in elsewhere]
    listings = [_listing(where, verbatim("diff-lines whole", source)) for where, source in sources.items()]
    copies = _copy_buttons(sources, by_name=len(sources) > 1 or bool(remedy.run_again))

    if remedy.caveat:  # it is no cure, so its buttons stay out of sight
        title = element("summary", "disclosure", f"Show the {what} with only this fix")
        details = element("details", None, title, element("div", "buttons", *copies), *listings)
        return element("div", "fixed", *reminders, details)

    # The script shows this button where the front end can add a cell.
    insert = button("primary", f"Put the fixed {what} below", data_action="insert", hidden="")
    buttons = element("div", "buttons", insert, *copies, element("span", "outcome", role="status"))
    details = element("details", None, element("summary", "disclosure", f"Show the fixed {what}"), *listings)
    return element("div", "fixed", buttons, *reminders, details)


def _copy_buttons(sources: dict[str, str], by_name: bool) -> Iterator[Element]:
    """A button for each cell. `by_name` is for where it may not be the cell above the report."""
    for where, source in sources.items():
        yield copy_button(f"Copy the fixed {where if by_name else 'cell'}", source, classes="secondary")


def _listing(place: str, code: Element) -> Element:
    """A block of code, under a bar that says where it belongs."""
    return element("div", "diff", element("div", "diff-head", element("span", "place", place)), code)
