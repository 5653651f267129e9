"""The texts that a source file has had. Editing a file does not change the code that Python has loaded from it."""

from __future__ import annotations

import functools
import linecache
import os
import tokenize
from dataclasses import dataclass

import psutil

from .documents import Document, where_is

_MOST_VERSIONS = 8  # of each file
_CLOCK_ERROR = 2.0  # seconds; some file systems round their times to this
_PROCESS_START: float = psutil.Process().create_time()


@dataclass(frozen=True, eq=False)
class Version:
    """One text of a file or a cell."""

    filename: str
    lines: list[str]
    written: float | None = None  # when; None for text that is not from a file, such as a cell's

    @property
    def text(self) -> str:
        return "".join(self.lines)

    @functools.cached_property
    def document(self) -> Document:
        return Document(where_is(self.filename), self.filename, self.text.replace("\r\n", "\n"))

    @property
    def may_be_edited(self) -> bool:
        """Whether this process may have loaded the file while it had another text."""
        return self.written is not None and self.written > _PROCESS_START - _CLOCK_ERROR

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""


_read: dict[str, list[Version]] = {}  # by file name, the latest first
_stamps: dict[str, tuple[float, ...]] = {}  # of each file when it was last read
_registered: dict[str, Version] = {}


def current_version(filename: str) -> Version:
    return versions_of(filename)[0]


def document_with(text: str, filename: str) -> Document:
    """The document for a text that runs under a file's name. It is the file's own, unless the file has another text."""
    current = current_version(filename)
    return current.document if current.text == text else Document(filename, filename, text)


def versions_of(filename: str) -> list[Version]:
    """The text that a file has now, and then those that it had when this was called before."""
    if not _is_registered(filename):
        _read_if_changed(filename)
        if filename in _read:
            return _read[filename]
    lines = linecache.getlines(filename)
    if filename not in _registered or _registered[filename].lines is not lines:
        _registered[filename] = Version(filename, lines)
    return [_registered[filename]]


def _is_registered(filename: str) -> bool:
    """Whether a shell or a loader has handed `linecache` the text, which it marks by giving no time."""
    entry = linecache.cache.get(filename, ())
    return len(entry) > 1 and entry[1] is None


def _read_if_changed(filename: str) -> None:
    try:
        status = os.stat(filename)
        stamp = (status.st_mtime, status.st_ctime, status.st_size)
        if _stamps.get(filename) == stamp or not os.path.isfile(filename):  # reading a pipe would empty it
            return
        with tokenize.open(filename) as file:
            lines = file.readlines()
    except (OSError, SyntaxError, ValueError):  # there is no such file, or it is not text
        return
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += "\n"
    known = _read.get(filename, [])
    if not known or known[0].lines != lines:
        latest = Version(filename, lines, written=max(status.st_mtime, status.st_ctime))
        _read[filename] = [latest, *known][:_MOST_VERSIONS]
    _stamps[filename] = stamp
