"""A message as HTML, for the static and the interactive report alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Edit, Site
from ..diffs import diff_lines
from ..markup import Child, button, copy_button, element, prose
from ..messages import hints
from ..messages.message import Excerpt, Message, Remedy
from ..messages.wording import call_chain

_DIFF_CLASSES = {"-": "line removed", "+": "line added", " ": "line"}
_SIGNS = {"verified": "✓", "changes": "!", "unverified": "?"}


def headline(message: Message) -> Element:
    return element(
        "div",
        "heading",
        element("div", f"severity {message.severity}", f"{message.severity} · {message.code}"),
        element("div", "headline", *prose(message.headline), role="heading", aria_level=3),
    )


def excerpts(message: Message) -> Element:
    """The numbered excerpts, which the styles and scripts know as steps."""
    parts = [_excerpt(number, excerpt) for number, excerpt in enumerate(message.excerpts, 1)]
    return element("div", "steps", *parts)


def source_line(site: Site, role: str = "") -> Element:
    """The line of code, with the expression that was running marked in the role's colour."""
    start, end = site.underline or (0, len(site.code))
    running = element("span", f"running {role}".strip(), site.code[start:end])
    return element("pre", "excerpt", site.code[:start], running, site.code[end:])


def callers(site: Site) -> Iterator[Element]:
    for caption, other in call_chain(site):
        yield element("div", "caller", f"{caption}: ", element("code", "caller-code", other.code))


def guidance(message: Message, cells: Sequence[Cell]) -> Element:
    """Everything after the excerpts. A fix that edits one of `cells` offers the whole fixed cell."""
    rows = []
    for number, remedy in enumerate(message.remedies):
        label = "Or" if number else "Fix"
        rows.append(_row(label, _remedy(remedy, cells), tone="cure"))
    for advice in message.advice:
        rows.append(_row("Help", prose(advice), tone="cure"))
    for warning in message.warnings:
        rows.append(_row("Avoid", prose(warning), tone="harm"))
    for note in message.notes:
        rows.append(_row("Note", prose(note)))
    return element("div", "guidance", *rows)


def _excerpt(number: int, excerpt: Excerpt) -> Element:
    title = element("b", "step-title", excerpt.title)
    place = element("span", "place", excerpt.place)
    body = [element("div", "step-note", *prose(note)) for note in excerpt.notes]
    if excerpt.site:
        body = [source_line(excerpt.site, excerpt.role), *body, *callers(excerpt.site)]
    return element(
        "div",
        f"step {excerpt.role}",
        element("span", f"number {excerpt.role}", str(number)),
        element("div", "step-head", title, " ", place),
        *body,
        data_step=number,
        tabindex=0,
    )


def _row(label: str, content: Iterable[Child], tone: str = "") -> Element:
    return element("div", "row", element("b", f"label {tone}", label), element("div", "content", *content))


def _remedy(remedy: Remedy, cells: Sequence[Cell]) -> Iterator[Element]:
    yield element("div", "remedy", *prose(remedy.summary))
    yield from map(_diff, remedy.edits)
    if remedy.effect:
        yield element("div", "effect", *prose(remedy.effect))
    if remedy.edits:
        sign = element("b", "sign", _SIGNS[remedy.standing], aria_hidden="true")
        yield element("div", f"verdict {remedy.standing}", sign, " ", *prose(remedy.verdict))
    edited_places = {edit.where for edit in remedy.edits}
    edited_cells = [cell for cell in cells if cell.where in edited_places]
    if edited_cells:
        yield _fixed_cells(edited_cells, remedy.edits)


def _diff(edit: Edit) -> Element:
    last = edit.line + edit.old.count("\n")
    span = f"line {last}" if last == edit.line else f"lines {edit.line}–{last}"
    lines = [element("span", _DIFF_CLASSES[sign], f"{sign} {line}") for sign, line in diff_lines(edit)]
    copy = copy_button("Copy the new lines", edit.new) if edit.new else None
    return _listing(f"{edit.where}, {span}", lines, copy)


def _fixed_cells(cells: list[Cell], edits: tuple[Edit, ...]) -> Element:
    """The offer to insert the cells with the edits made, and their text for copying by hand."""
    what = "cell" if len(cells) == 1 else "cells"
    in_cells = {cell.where for cell in cells}
    elsewhere = dict.fromkeys(edit.where for edit in edits if edit.where not in in_cells)
    reminders = [element("div", "effect", hints.edit_by_hand(where)) for where in elsewhere]
    listings = [_fixed_cell(cell, edits) for cell in cells]
    return element(
        "div",
        "fixed",
        button("primary", f"Put the fixed {what} below", data_action="insert"),
        element("span", "outcome", role="status"),
        *reminders,
        element("details", None, element("summary", None, f"Show the fixed {what}"), *listings),
    )


def _fixed_cell(cell: Cell, edits: tuple[Edit, ...]) -> Element:
    source = cell.edited(edits)
    lines = [element("span", "line", line or " ") for line in source.split("\n")]
    return _listing(cell.where, lines, copy_button("Copy the cell", source))


def _listing(place: str, lines: list[Element], copy: Element | None) -> Element:
    """A block of code, under a bar that says where it belongs."""
    head = element("div", "diff-head", element("span", "place", place), copy)
    return element("div", "diff", head, element("pre", "diff-lines", *lines))
