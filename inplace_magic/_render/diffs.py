"""An edit as the lines of a diff, for the text and the HTML report."""

from __future__ import annotations

import difflib
from collections.abc import Iterator

from .._facts import Edit


def diff_lines(edit: Edit) -> Iterator[tuple[str, str]]:
    """An edit as ("-", "+" or " ", line) pairs, without the indentation that all its lines share."""
    old = edit.old.split("\n")
    new = edit.new.split("\n")
    margin = _shared_indentation(old + new)
    for sign, lines in _blocks(old, new):
        for line in lines:
            yield sign, line[margin:]


def _shared_indentation(lines: list[str]) -> int:
    return min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The runs of lines that are removed, added or kept, each with its sign."""
    changes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    if changes[0][0] == "insert" and changes[-1][0] == "delete":  # lines change places, which reads better whole
        yield "-", old
        yield "+", new
        return
    for change, old_start, old_end, new_start, new_end in changes:
        if change == "equal":
            yield " ", old[old_start:old_end]
        else:
            yield "-", old[old_start:old_end]
            yield "+", new[new_start:new_end]
