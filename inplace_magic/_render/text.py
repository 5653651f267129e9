"""The report as text, for a terminal or a forum post."""

from __future__ import annotations

import difflib
import os
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from .._facts import Diagnosis, Edit, Site
from .messages.message import Excerpt, Message, Remedy
from .messages.wording import call_chain, message_for, summary

WIDTH = 100
_STEP_INDENT = " " * 17
_LABEL_INDENT = " " * 8
_ANSI = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34}
_ROLE_COLOURS = {"saved": "blue", "overwritten": "red", "needed": "yellow"}
# Control characters and direction overrides in a name or a source line must not reach a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def to_text(diagnosis: Diagnosis, colour: bool = False) -> str:
    page = _Page(colour)
    line = summary(diagnosis)
    blocks = [printable(line)] if line else []
    blocks += ["\n".join(page.message(message_for(finding, diagnosis))) for finding in diagnosis.findings]
    return "\n\n".join(blocks)


def print_text(diagnosis: Diagnosis, stream: TextIO) -> None:
    print(to_text(diagnosis, colour=stream.isatty() and not os.environ.get("NO_COLOR")), file=stream, flush=True)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\t", "    "))


def diff_lines(edit: Edit) -> Iterator[tuple[str, str]]:
    """An edit as ("-", "+" or " ", line) pairs, without the indentation that all its lines share."""
    old, new = edit.old.split("\n"), edit.new.split("\n")
    margin = min((len(line) - len(line.lstrip()) for line in old + new if line.strip()), default=0)
    changes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    if changes[0][0] == "insert" and changes[-1][0] == "delete":  # lines change places, which reads better whole
        changes = [("replace", 0, len(old), 0, len(new))]
    for change, old_start, old_end, new_start, new_end in changes:
        yield from ((" " if change == "equal" else "-", line[margin:]) for line in old[old_start:old_end])
        if change != "equal":
            yield from (("+", line[margin:]) for line in new[new_start:new_end])


def columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in printable(text))


def _wrap(text: str, first: str, rest: str) -> list[str]:
    # Spaces inside `code` are shielded, so that no line breaks there.
    shielded = re.sub(r"`[^`]*`|\[[\d, ]+\]", lambda code: code[0].replace(" ", "\0"), printable(text))
    wrapper = textwrap.TextWrapper(WIDTH, first, rest, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapper.wrap(shielded)]


@dataclass(frozen=True)
class _Page:
    colour: bool

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_ANSI[style]}m{text}\x1b[0m" if self.colour else text

    def message(self, message: Message) -> Iterator[str]:
        label = f"{message.severity}[{message.code}]: "
        yield from (self.paint(line, "bold") for line in _wrap(message.headline, label, " " * len(label)))
        yield ""
        for number, step in enumerate(message.steps, 1):
            yield from self.step(number, step)
        yield ""
        for note in message.notes:
            yield from _wrap(note, " note:  ", _LABEL_INDENT)
        for advice in message.advice:
            yield from _wrap(advice, " help:  ", _LABEL_INDENT)
        for number, remedy in enumerate(message.remedies):
            yield from self.remedy(remedy, " or:    " if number else " fix:   ")
        for warning in message.warnings:
            yield from _wrap(warning, " avoid: ", _LABEL_INDENT)

    def step(self, number: int, step: Excerpt) -> Iterator[str]:
        colour = _ROLE_COLOURS[step.role]
        yield self.paint(f" {number}. {step.title}".ljust(len(_STEP_INDENT)), colour) + printable(step.place)
        if step.site:
            yield from self.excerpt(step.site, colour)
        for note in step.notes:
            yield from _wrap(note, _STEP_INDENT, _STEP_INDENT)
        for caption, site in call_chain(step.site) if step.site else ():
            yield _STEP_INDENT + self.paint(printable(f"{caption}: {site.code}"), "dim")

    def excerpt(self, site: Site, colour: str) -> Iterator[str]:
        yield _STEP_INDENT + printable(site.code)
        if site.underline:
            carets = self.paint("^" * columns(site.expression), colour)
            yield _STEP_INDENT + " " * columns(site.code[: site.underline[0]]) + carets

    def remedy(self, remedy: Remedy, label: str) -> Iterator[str]:
        yield from _wrap(remedy.summary, label, _LABEL_INDENT)
        for edit in remedy.edits:
            yield _LABEL_INDENT + self.paint(printable(f"  {edit.where}, line {edit.line}"), "dim")
            for sign, line in diff_lines(edit):
                shown = f"  {sign} {printable(line)}"
                yield _LABEL_INDENT + (shown if sign == " " else self.paint(shown, "green" if sign == "+" else "red"))
        if remedy.effect:
            yield from _wrap(remedy.effect, _LABEL_INDENT, _LABEL_INDENT)
        if remedy.edits:
            yield from _wrap(f"({remedy.verdict})", _LABEL_INDENT, _LABEL_INDENT)
