"""Writes edits to files: whole or not at all, in the file's own encoding and with its own line endings."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import shutil
import tempfile
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..._facts import Edit, File


class CannotApply(Exception):
    """A fix cannot be applied. The text is a clause that says why."""


@dataclass(frozen=True)
class FileChange:
    """A file's bytes before and after some edits."""

    path: Path
    old: bytes
    new: bytes


def file_with(where: str, filename: str, text: str) -> File:
    """The record of a file that holds `text`, by which a later change to it is noticed."""
    return File(where, os.path.realpath(filename), _digest(text))  # a link stays a link


def file_change(file: File, edits: Sequence[Edit]) -> FileChange:
    """What the edits make of a Python file, which must still hold the source that they were made for."""
    path = Path(file.path)
    try:
        old = path.read_bytes()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(old).readline)
        text = old.decode(encoding)
        if _digest(text) != file.digest:
            raise CannotApply(f"{file.where} has changed since it was checked")
        return FileChange(path, old, edited(text, edits).encode(encoding))
    except (OSError, SyntaxError, UnicodeError) as error:
        raise CannotApply(f"{file.where} cannot be edited ({error})") from None


def changes_to_files(files: Sequence[File], edits: Sequence[Edit]) -> list[FileChange]:
    """One change for each of the files that has edits. A file may have two names, as after `os.chdir`."""
    changes = []
    for path, file in {file.path: file for file in files}.items():
        names = {each.where for each in files if each.path == path}
        if own := {replace(edit, where=file.where) for edit in edits if edit.where in names}:
            changes.append(file_change(file, list(own)))
    return changes


def write_all(changes: Sequence[FileChange]) -> None:
    """Make all the changes, or none. No file is ever left half written."""
    with contextlib.ExitStack() as undoing:
        for change in changes:
            _replace(change.path, change.old, change.new)
            undoing.callback(_replace, change.path, change.new, change.old)
        undoing.pop_all()


def lines_of(text: str) -> list[str]:
    """With their endings. Unlike `splitlines`, it breaks only where Python does."""
    return io.StringIO(text, newline="").readlines()


def edited(text: str, edits: Sequence[Edit]) -> str:
    """The new lines end as the first that they replace does. A last line without an ending stays without."""
    old = lines_of(text)
    new = list(old)
    for edit in sorted(edits, key=lambda edit: -edit.line):
        start, stop = edit.line - 1, min(edit.line + edit.old.count("\n"), len(old))
        ending = _ending(old[start]) or _ending(old[0]) or "\n"
        new[start:stop] = [edit.new.replace("\n", ending) + _ending(old[stop - 1])]
    return "".join(new)


def _digest(text: str) -> str:
    """The same for all line endings."""
    lines = [line.rstrip("\r\n") for line in lines_of(text)]
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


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
