"""The report as text, for a terminal or a forum post."""

from __future__ import annotations

import os
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TextIO

from .._facts import Choice, Diagnosis, Edit, Site, grouped
from .diffs import diff_lines
from .messages import applied, chosen
from .messages.message import Excerpt, Message, Remedy
from .messages.own_patch import patch_remedy
from .messages.remedies import joint_remedy
from .messages.summary import summary
from .messages.wording import call_chain, message_for, message_for_note
from .terminal import is_terminal, write

WIDTH = 100
_EXCERPT_INDENT = " " * 17
_LABEL_INDENT = " " * 8
_ANSI = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34}
_ROLE_COLOURS = {"saved": "blue", "overwritten": "red", "needed": "yellow"}
_SIGN_COLOURS = {"-": "red", "+": "green"}
_UNBREAKABLE = re.compile(r"`[^`]*`|\[[\d, ]+\]")  # code, and shapes
# Control characters and direction overrides in a name or a source line must not reach a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def to_text(diagnosis: Diagnosis, colour: bool = False) -> str:
    """The summary and every finding and note, with blank lines between them."""
    return Printer().rest_of(diagnosis, _Page(colour))


class Printer:
    """Prints a report, in colour if the stream is a terminal. What a preview has printed is not printed again."""

    def __init__(self) -> None:
        self._summary: str | None = None
        self._previewed: list[Message] = []

    def preview(self, diagnosis: Diagnosis, stream: TextIO) -> None:
        """The findings without their fixes, which the trials may yet drop or reorder."""
        diagnosis = grouped(diagnosis)
        page = _Page(_takes_colour(stream))
        messages = [_without_cures(message_for(finding, diagnosis)) for finding in diagnosis.findings]
        blocks = self._new_summary(diagnosis)
        blocks += ["\n".join(page.message(message)) for message in messages if message not in self._previewed]
        self._previewed += messages
        if blocks:
            write("\n\n".join(blocks) + "\n", stream)

    def show(self, diagnosis: Diagnosis, stream: TextIO) -> None:
        write(self.rest_of(diagnosis, _Page(_takes_colour(stream))) + "\n", stream)

    def rest_of(self, diagnosis: Diagnosis, page: _Page) -> str:
        diagnosis = grouped(diagnosis)
        blocks = self._new_summary(diagnosis)
        for finding in diagnosis.findings:
            message = message_for(finding, diagnosis)
            if _without_cures(message) not in self._previewed:
                blocks.append("\n".join(page.message(message)))
            elif len(diagnosis.findings) == len(self._previewed) == 1 and not blocks:
                blocks.append("\n".join(page.cures(message)))
            else:
                blocks.append("\n".join([*page.reminder(message), *page.cures(message)]))
        if remedy := joint_remedy(diagnosis):
            blocks.append("\n".join(page.remedy(remedy, " all:   ")))
        for note in diagnosis.notes:
            blocks.append("\n".join(page.message(message_for_note(note, diagnosis))))
        if remedy := patch_remedy(diagnosis):
            blocks.append("\n".join(page.remedy(remedy, " patch: ")))
        return "\n\n".join(blocks)

    def _new_summary(self, diagnosis: Diagnosis) -> list[str]:
        line = summary(diagnosis)
        if line is None or line == self._summary:
            return []
        self._summary = line
        return ["\n".join(_wrap(line, "", "")) if diagnosis.training else printable(line)]


def _without_cures(message: Message) -> Message:
    return replace(message, advice=(), remedies=(), warnings=(), outlook=None)


def applied_to_text(done: applied.Applied) -> str:
    """What `%autograd_fix` prints: the fix, what it has changed, and what is left to do."""
    page = _Page(colour=False)
    lines = _wrap(applied.headline(done), "autograd_fix: ", _LABEL_INDENT)
    for edit in done.fix.edits if done.fix else ():
        lines += page.diff(edit)
    for label, sentences in ((" done:  ", applied.changes(done)), (" next:  ", applied.next_steps(done))):
        for number, sentence in enumerate(sentences):
            lines += _wrap(sentence, _LABEL_INDENT if number else label, _LABEL_INDENT)
    for cell in done.other_cells:
        lines += ["", f"The fix is in effect for {cell.where} too. For a restart, replace that cell with this:", ""]
        lines += map(printable, cell.source.split("\n"))
    return "\n".join(lines)


def print_choice(choice: Choice, stream: TextIO) -> None:
    """Print what `--apply` has done: the edits that it made, and those that it left."""
    page, lines = _Page(_takes_colour(stream)), [""]
    blocks = [(" done:  ", fix.summary, fix.edits) for fix in choice.fixes]
    for problem, reason in choice.left:
        blocks.append((" left:  ", chosen.why_left(problem, reason), problem.fixes[0].edits if problem.fixes else ()))
    for label, words, edits in blocks:
        lines += _wrap(words, label, _LABEL_INDENT)
        for edit in edits:
            lines += page.diff(edit)
    lines += _wrap(chosen.outcome(choice), "inplace-magic: ", "")
    write("\n".join(lines) + "\n", stream)


def _takes_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def printable(text: str) -> str:
    """The text with spaces for its tabs, and escapes for its other control characters."""
    spaced = text.replace("\t", "    ")
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), spaced)


def columns(text: str) -> int:
    """The width of the text in a monospaced font, where East Asian letters take two columns."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in printable(text))


def _wrap(text: str, first: str, rest: str) -> list[str]:
    """The text as lines, with `first` in front of the first and `rest` in front of the others."""
    # The wrapper breaks at any space, so those that must hold are hidden from it.
    shielded = _UNBREAKABLE.sub(lambda found: found[0].replace(" ", "\0"), printable(text))
    lines = textwrap.wrap(
        shielded, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]


@dataclass(frozen=True)
class _Page:
    """Lays out the parts of a message as lines, with or without colour."""

    colour: bool

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_ANSI[style]}m{text}\x1b[0m" if self.colour else text

    def message(self, message: Message) -> Iterator[str]:
        label = f"{message.severity}[{message.code}]: "
        for line in _wrap(message.headline, label, " " * len(label)):
            yield self.paint(line, "bold")
        yield ""
        above: list[str] = []
        for number, excerpt in enumerate(message.excerpts, 1):
            yield from self.excerpt(number, excerpt)
            callers = list(self.callers(excerpt.site))
            if callers != above:  # the same lines again would add no fact
                yield from callers
            above = callers
        yield ""
        for note in message.notes:
            yield from _wrap(note, " note:  ", _LABEL_INDENT)
        yield from self.cures(message)

    def reminder(self, message: Message) -> Iterator[str]:
        """Names a finding that was printed further up."""
        for line in _wrap(message.headline, "For the problem above: ", " " * 4):
            yield self.paint(line, "bold")

    def cures(self, message: Message) -> Iterator[str]:
        for advice in message.advice:
            yield from _wrap(advice, " help:  ", _LABEL_INDENT)
        for number, remedy in enumerate(message.remedies):
            yield from self.remedy(remedy, " or:    " if number else " fix:   ")
        for warning in message.warnings:
            yield from _wrap(warning, " avoid: ", _LABEL_INDENT)
        if message.outlook:
            yield from _wrap(message.outlook, " next:  ", _LABEL_INDENT)

    def excerpt(self, number: int, excerpt: Excerpt) -> Iterator[str]:
        colour = _ROLE_COLOURS[excerpt.role]
        title = f" {number}. {excerpt.title}".ljust(len(_EXCERPT_INDENT))
        yield self.paint(title, colour) + printable(excerpt.place)
        if excerpt.site and excerpt.site.code:
            yield from self.source_line(excerpt.site, colour)
        for note in excerpt.notes:
            yield from _wrap(note, _EXCERPT_INDENT, _EXCERPT_INDENT)

    def callers(self, site: Site | None) -> Iterator[str]:
        for caption, caller in call_chain(site) if site else ():
            yield _EXCERPT_INDENT + self.paint(printable(f"{caption}: {caller.code}"), "dim")

    def source_line(self, site: Site, colour: str) -> Iterator[str]:
        """The line of code, and carets under the expression that was running."""
        yield _EXCERPT_INDENT + printable(site.code)
        if site.underline:
            start, _ = site.underline
            gap = " " * columns(site.code[:start])
            carets = "^" * columns(site.expression)
            yield _EXCERPT_INDENT + gap + self.paint(carets, colour)

    def remedy(self, remedy: Remedy, label: str) -> Iterator[str]:
        yield from _wrap(remedy.summary, label, _LABEL_INDENT)
        for edit in remedy.edits:
            yield from self.diff(edit)
        if remedy.effect:
            yield from _wrap(remedy.effect, _LABEL_INDENT, _LABEL_INDENT)
        if remedy.edits:
            yield from _wrap(f"({remedy.verdict})", _LABEL_INDENT, _LABEL_INDENT)
        for sentence in filter(None, (remedy.caveat, remedy.how_to_apply, remedy.run_again)):
            yield from _wrap(sentence, _LABEL_INDENT, _LABEL_INDENT)

    def diff(self, edit: Edit) -> Iterator[str]:
        yield _LABEL_INDENT + self.paint(printable(f"  {edit.where}, line {edit.line}"), "dim")
        for sign, line in diff_lines(edit):
            shown = f"  {sign} {printable(line)}"
            if sign in _SIGN_COLOURS:
                shown = self.paint(shown, _SIGN_COLOURS[sign])
            yield _LABEL_INDENT + shown
