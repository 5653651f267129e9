"""A message as HTML, for the static and the interactive report alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Diagnosis, Site
from ..markup import Child, element, prose
from ..messages.message import Excerpt, Message, Remedy
from ..messages.own_patch import patch_remedy
from ..messages.wording import badge, call_chain, message_for_note
from .fix_markup import fix


def headline(message: Message) -> Element:
    return element(
        "div",
        "heading",
        element("div", f"severity {message.severity}", badge(message)),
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


def answer(message: Message, cells: Sequence[Cell]) -> Element:
    """What to do, for straight under the headline: the best fix, and any advice."""
    rows = [_row("Fix", fix(remedy, cells), tone="cure") for remedy in message.remedies[:1]]
    rows += [_row("Help", prose(advice), tone="cure") for advice in message.advice]
    return element("div", "answer", *rows)


def joint_answer(remedy: Remedy, cells: Sequence[Cell]) -> Element:
    """The fixes of all the findings as one, for above them."""
    return element("div", "answer joint", _row("Fix all", fix(remedy, cells), tone="cure"))


def own_patch(diagnosis: Diagnosis) -> Iterator[Element]:
    """The verdict on the patch of `--patch`, if there is one."""
    if remedy := patch_remedy(diagnosis):
        yield element("div", "answer joint", _row("Patch", fix(remedy, cells=())))


def guidance(message: Message, cells: Sequence[Cell]) -> Element:
    """Everything after the excerpts: the other fixes, the warnings and the notes."""
    rows = [_row("Or", fix(remedy, cells), tone="cure") for remedy in message.remedies[1:]]
    rows += [_row("Avoid", prose(warning), tone="harm") for warning in message.warnings]
    rows += [_row("Note", prose(note)) for note in message.notes]
    if message.outlook:
        rows.append(_row("Next", prose(message.outlook)))
    return element("div", "guidance", *rows)


def notes(diagnosis: Diagnosis) -> Iterator[Element]:
    """Each note whole. It has no picture, and so no tab."""
    for message in (message_for_note(note, diagnosis) for note in diagnosis.notes):
        parts = headline(message), answer(message, diagnosis.cells), excerpts(message), guidance(message, cells=())
        yield element("div", "training-note", *parts)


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
