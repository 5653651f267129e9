"""Edits the cells of a notebook's file, and leaves every other byte as it is.

Nbformat's writer would lay the whole file out anew. So the JSON of a cell's source is replaced in the text, and
nbformat reads the result to confirm that just this cell has changed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._facts import Cell, Edit
from .._fix.applying.files import CannotApply, FileChange, edited, lines_of
from .notebook_files import parse_notebook

_SOURCE_KEY = re.compile(r'"(?:source|input)"\s*:\s*(?=["\[])')  # "input" is the key of nbformat 3
_EXECUTION_COUNT = re.compile(r"In\[(\d+)\]")


@dataclass(frozen=True)
class NotebookFile:
    path: Path
    content: bytes  # when the run began
    positions: Mapping[int, int]  # of each cell that ran, by the n of its `Cell In[n]`

    def change(self, checked: Sequence[Cell], edits: Sequence[Edit]) -> FileChange:
        """What the edits make of the file. `checked` has the text that they were made for."""
        encoding = json.detect_encoding(self.content)
        text = self.content.decode(encoding)
        sources = self._sources(text)
        for cell in checked:
            if own := [edit for edit in edits if edit.where == cell.where]:
                position, shift = self._locate(cell, sources)
                text = self._with_edits(text, position, [replace(edit, line=edit.line + shift) for edit in own])
        return FileChange(self.path.resolve(), self.content, text.encode(encoding))

    def _locate(self, cell: Cell, sources: list[str]) -> tuple[int, int]:
        """The cell's position, and how many lines come before the checked text, as a `%%capture` does."""
        count = _EXECUTION_COUNT.search(cell.where)
        position = self.positions.get(int(count[1])) if count else None
        code = cell.source.strip()
        if position is None or code not in sources[position]:
            raise CannotApply(f"the code of {cell.where} is not a cell of {self.path.name}")
        return position, _lines_before(code, sources[position]) - _lines_before(code, cell.source)

    def _with_edits(self, text: str, position: int, edits: list[Edit]) -> str:
        wanted = self._sources(text)
        old = wanted[position]
        wanted[position] = edited(old, edits)
        for start, stop, source in _sources_in(text):
            if source.replace("\r\n", "\n") == old:
                candidate = text[:start] + _written_like(text[start:stop], edited(source, edits)) + text[stop:]
                if self._sources(candidate) == wanted:  # several cells may have one text
                    return candidate
        raise CannotApply(f"cell {position + 1} of {self.path.name} is saved in an unknown form")

    def _sources(self, text: str) -> list[str]:
        return [cell.source for cell in parse_notebook(text.encode(), self.path).cells]


def _lines_before(part: str, text: str) -> int:
    return text.partition(part)[0].count("\n")


def _sources_in(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the text of each JSON value that may be a cell's source."""
    for key in _SOURCE_KEY.finditer(text):
        value, stop = json.JSONDecoder().raw_decode(text, key.end())
        yield key.end(), stop, "".join(map(str, value))


def _written_like(old: str, source: str) -> str:
    """The source as JSON in the style of the old value: one string or a list of lines, with the same spacing."""
    if old.startswith('"'):
        return json.dumps(source, ensure_ascii=old.isascii())
    opening, closing = old[1 : old.index('"')], old[old.rindex('"') + 1 : -1]
    lines = [json.dumps(line, ensure_ascii=old.isascii()) for line in lines_of(source)]
    return "[" + opening + f",{opening}".join(lines) + closing + "]"
