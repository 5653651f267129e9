"""Between two texts of a document: the edits that a report lists, and which lines are the same."""

from __future__ import annotations

import difflib
import itertools
import operator
from collections.abc import Iterator

from ..._facts import Edit
from ..._source.documents import Document
from ..workspace import NoEdit

_NEAR = 3  # changes with no more lines than this between them read better as one


def _changes(old: list[str], new: list[str]) -> Iterator[tuple[bool, int, int, int, int]]:
    """Runs of equal or changed lines. The ends are set aside first, since the matcher is slow on a long file."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    yield True, 0, head, 0, head
    middle = difflib.SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], autojunk=False)
    for change, start, end, new_start, new_end in middle.get_opcodes():
        yield change == "equal", head + start, head + end, head + new_start, head + new_end
    yield True, len(old) - tail, len(old), len(new) - tail, len(new)


def _shared_start(old: list[str], new: list[str]) -> int:
    return len(list(itertools.takewhile(bool, map(operator.eq, old, new))))


def edits_between(document: Document, text: str) -> list[Edit]:
    """In the lines of the text that Python ran."""
    old, new = document.lines, text.split("\n")
    hunks: list[list[int]] = []
    for is_equal, start, end, new_start, new_end in _changes(old, new):
        if not is_equal and hunks and start - hunks[-1][1] <= _NEAR:
            hunks[-1][1::2] = end, new_end
        elif not is_equal:
            hunks.append([start, end, new_start, new_end])
    edits = []
    for start, end, new_start, new_end in hunks:
        while start == end or new_start == new_end:  # an edit replaces lines, so take in a neighbour
            changed = (old[start:end] or new[new_start:new_end])[0]
            if start == 0 or (end < len(old) and _goes_with(changed, old[end], old[start - 1])):
                end, new_end = end + 1, new_end + 1
            else:
                start, new_start = start - 1, new_start - 1
        edits.append(Edit(document.where, start + 1, "\n".join(old[start:end]), "\n".join(new[new_start:new_end])))
    return edits


def _goes_with(changed: str, following: str, preceding: str) -> bool:
    if not preceding.strip() or "get_ipython()" in preceding:
        return True
    return bool(following.strip()) and _indent(following) == _indent(changed) and "get_ipython()" not in following


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def as_typed(edit: Edit, document: Document) -> Edit:
    """IPython drops a cell's leading blank lines and its margin before Python sees it."""
    if document.typed is None:
        return edit
    typed, old = document.typed.split("\n"), edit.old.split("\n")
    start = edit.line - 1 + _blank_lines(typed) - _blank_lines(document.lines)
    there = typed[max(start, 0) : start + len(old)]
    pairs = list(zip(there, old, strict=False))
    margins = {ours.removesuffix(theirs) for ours, theirs in pairs if theirs.strip()}
    if len(there) != len(old) or len(margins) != 1 or any(ours.strip() != theirs.strip() for ours, theirs in pairs):
        raise NoEdit("IPython has rewritten the lines that the edit would change")
    margin = margins.pop()
    new = [margin + line if line else line for line in edit.new.split("\n")]
    return Edit(edit.where, start + 1, "\n".join(there), "\n".join(new))


def _blank_lines(lines: list[str]) -> int:
    return next((number for number, line in enumerate(lines) if line.strip()), 0)
