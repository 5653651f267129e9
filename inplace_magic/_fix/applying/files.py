"""Writes edits to files: whole or not at all, in the file's own encoding and with its own line endings."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._facts import Edit


class CannotApply(Exception):
    """A fix cannot be applied. The text is a clause that says why."""


@dataclass(frozen=True)
class FileChange:
    """A file's bytes before and after some edits."""

    path: Path
    old: bytes
    new: bytes


def file_change(filename: str, text: str, edits: Sequence[Edit]) -> FileChange:
    """What the edits make of a Python file, which must still hold `text`, the source that they were made for."""
    path = Path(filename).resolve()  # a link stays a link
    try:
        old = path.read_bytes()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(old).readline)
        lines = io.StringIO(old.decode(encoding), newline="").readlines()
        if [line.rstrip("\r\n") for line in lines] != text.removesuffix("\n").split("\n"):
            raise CannotApply(f"{filename} has changed since it was checked")
        return FileChange(path, old, "".join(_edited(lines, edits)).encode(encoding))
    except (OSError, SyntaxError, UnicodeError) as error:
        raise CannotApply(f"{filename} cannot be edited ({error})") from None


def write_all(changes: Sequence[FileChange]) -> None:
    """Make all the changes, or none. No file is ever left half written."""
    with contextlib.ExitStack() as undoing:
        for change in changes:
            _replace(change.path, change.old, change.new)
            undoing.callback(_replace, change.path, change.new, change.old)
        undoing.pop_all()


def _edited(old: list[str], edits: Sequence[Edit]) -> list[str]:
    """The new lines end as the first that they replace does. A last line without an ending stays without."""
    new = list(old)
    for edit in sorted(edits, key=lambda edit: -edit.line):
        start, stop = edit.line - 1, min(edit.line + edit.old.count("\n"), len(old))
        ending = _ending(old[start]) or _ending(old[0]) or "\n"
        new[start:stop] = [edit.new.replace("\n", ending) + _ending(old[stop - 1])]
    return new


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _replace(path: Path, expected: bytes, content: bytes) -> None:
    try:
        if not os.access(path, os.W_OK):  # renaming would get round a file's protection
            raise CannotApply(f"{path} is read-only")
        with tempfile.TemporaryDirectory(prefix=".inplace-magic-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(content)
            shutil.copymode(path, draft)
            if path.read_bytes() != expected:
                raise CannotApply(f"{path} has changed since it was checked")
            draft.replace(path)
    except OSError as error:
        raise CannotApply(f"{path} cannot be written ({error.strerror})") from None
