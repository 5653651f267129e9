"""A story as HTML. The words all come from `wording`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Edit, Site
from ..markup import button, copy_button, element, prose
from ..messages.message import Excerpt, Message, Remedy
from ..messages.wording import call_chain
from ..text import diff_lines

_DIFF_CLASSES = {"-": "line removed", "+": "line added", " ": "line"}
_SIGNS = {"verified": "✓", "changes": "!", "unverified": "?"}


def headline(message: Message) -> Element:
    return element(
        "div",
        "heading",
        element("div", f"severity {message.severity}", f"{message.severity} · {message.code}"),
        element("div", "headline", *prose(message.headline), role="heading", aria_level=3),
    )


def steps(message: Message) -> Element:
    return element("div", "steps", *(_step(number, step) for number, step in enumerate(message.steps, 1)))


def excerpt(site: Site, role: str = "") -> Element:
    start, end = site.underline or (0, len(site.code))
    running = element("span", f"running {role}".strip(), site.code[start:end])
    return element("pre", "excerpt", site.code[:start], running, site.code[end:])


def callers(site: Site) -> Iterator[Element]:
    for caption, other in call_chain(site):
        yield element("div", "caller", f"{caption}: ", element("code", "caller-code", other.code))


def guidance(message: Message, cells: Sequence[Cell]) -> Element:
    """Everything after the steps. A fix that edits one of `cells` offers the whole fixed cell."""
    return element(
        "div",
        "guidance",
        *(_row("Or" if number else "Fix", "cure", *_remedy(r, cells)) for number, r in enumerate(message.remedies)),
        *(_row("Help", "cure", *prose(advice)) for advice in message.advice),
        *(_row("Avoid", "harm", *prose(warning)) for warning in message.warnings),
        *(_row("Note", "", *prose(note)) for note in message.notes),
    )


def _step(number: int, step: Excerpt) -> Element:
    return element(
        "div",
        f"step {step.role}",
        element("span", f"number {step.role}", str(number)),
        element("div", "step-head", element("b", "step-title", step.title), " ", element("span", "place", step.place)),
        excerpt(step.site, step.role) if step.site else None,
        *(element("div", "step-note", *prose(note)) for note in step.notes),
        *(callers(step.site) if step.site else ()),
        data_step=number,
        tabindex=0,
    )


def _row(label: str, tone: str, *content: Element | str | None) -> Element:
    return element("div", "row", element("b", f"label {tone}", label), element("div", "content", *content))


def _remedy(remedy: Remedy, cells: Sequence[Cell]) -> Iterator[Element]:
    yield element("div", "remedy", *prose(remedy.summary))
    yield from map(_diff, remedy.edits)
    if remedy.effect:
        yield element("div", "effect", *prose(remedy.effect))
    if remedy.edits:
        sign = element("b", "sign", _SIGNS[remedy.standing], aria_hidden="true")
        yield element("div", f"verdict {remedy.standing}", sign, " ", *prose(remedy.verdict))
    if edited := [cell for cell in cells if any(edit.where == cell.where for edit in remedy.edits)]:
        yield _fixed_cells(edited, remedy.edits)


def _diff(edit: Edit) -> Element:
    last = edit.line + edit.old.count("\n")
    span = f"line {last}" if last == edit.line else f"lines {edit.line}–{last}"
    place = element("span", "place", f"{edit.where}, {span}")
    lines = (element("span", _DIFF_CLASSES[sign], f"{sign} {line}") for sign, line in diff_lines(edit))
    head = element("div", "diff-head", place, copy_button("Copy the new lines", edit.new) if edit.new else None)
    return element("div", "diff", head, element("pre", "diff-lines", *lines))


def _fixed_cells(cells: list[Cell], edits: tuple[Edit, ...]) -> Element:
    what = "cell" if len(cells) == 1 else "cells"
    listings = []
    for cell in cells:
        source = cell.edited(edits)
        lines = (element("span", "line", line or " ") for line in source.split("\n"))
        head = element("div", "diff-head", element("span", "place", cell.where), copy_button("Copy the cell", source))
        listings.append(element("div", "diff", head, element("pre", "diff-lines", *lines)))
    elsewhere = [where for where in dict.fromkeys(e.where for e in edits) if all(c.where != where for c in cells)]
    return element(
        "div",
        "fixed",
        button("primary", f"Put the fixed {what} below", data_action="insert"),
        element("span", "outcome", role="status"),
        *(element("div", "effect", f"The edit to {where} is yours to make.") for where in elsewhere),
        element("details", None, element("summary", None, f"Show the fixed {what}"), *listings),
    )
