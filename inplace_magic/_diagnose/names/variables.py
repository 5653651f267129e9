"""The variables of the running frames, and the ways from them to an object."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from ..._facts import Frame, Reference
from ..._util.ownership import is_users
from ..sites.scopes import is_hidden_name, locals_of
from .names import Names

_MOST_WAYS = 12
_DEEPEST = 16
_LONGEST_KEY = 40


class Link(NamedTuple):
    """One object on a way, with the reference that ends at it."""

    target: object
    reference: Reference


Way = tuple[Link, ...]  # from a variable's value to the object


class Variables:
    """It holds the user's objects, so it must not outlive the moment that it describes."""

    def __init__(self, frames: Iterable[FrameType], effort: int) -> None:
        """`frames` are innermost first. Of a library's frames, only the locals count."""
        self._scopes = list(_scopes(list(frames)))
        self.names = Names((variables for _, variables in self._scopes), effort)
        self._ways: dict[int, list[Way]] = {}
        self._variables: dict[int, list[Reference]] = {}
        for frame, variables in self._scopes:
            for name, value in variables.items():
                if self.names.key_of(value) is not None and not is_hidden_name(name):
                    slot = hash((id(variables) if frame.line else frame.filename, name))
                    self._variables.setdefault(id(value), []).append(Reference(frame, name, slot))

    def references(self, target: object) -> tuple[Reference, ...]:
        return tuple(way[-1].reference for way in self.ways(target))

    def ways(self, target: object, depth: int = 0) -> list[Way]:
        """Shortest first."""
        key = id(target)
        if key not in self._ways:
            self._ways[key] = []  # ends a cycle
            found: list[Way] = [(Link(target, reference),) for reference in self._variables.get(key, ())]
            for holder, suffix in self.names.holders_of(target)[:_MOST_WAYS] if depth < _DEEPEST else ():
                for way in self.ways(holder, depth + 1):
                    last = way[-1].reference
                    reference = Reference(last.frame, last.path + _as_python(suffix), hash((id(holder), suffix)))
                    found.append((*way, Link(target, reference)))
            self._ways[key] = sorted(found, key=len)[:_MOST_WAYS]
        return self._ways[key]

    def indices(self) -> Iterator[tuple[Frame, str, str]]:
        """The variables that could serve as an index or a key, each with its value as Python."""
        for frame, variables in self._scopes:
            for name, value in variables.items():
                is_short_text = type(value) is str and len(value) <= _LONGEST_KEY
                if is_short_text or (type(value) is int and value.bit_length() < 32):
                    yield frame, name, repr(value)


def _as_python(suffix: str) -> str:
    """A Sequential's member `.0` is written `[0]`."""
    name = suffix.removeprefix(".")
    if name == suffix or (name.isidentifier() and not keyword.iskeyword(name)):
        return suffix
    return f"[{name}]" if name.isdigit() else f"[{name!r}]"


def _scopes(frames: list[FrameType]) -> Iterator[tuple[Frame, dict[str, object]]]:
    """Globals before locals, and outer frames before inner ones."""
    outer_first = frames[::-1]
    by_globals = {id(frame.f_globals): frame for frame in outer_first if is_users(frame.f_code)}
    for frame in by_globals.values():
        yield Frame(frame.f_code.co_filename, None), dict(frame.f_globals)
    for frame in outer_first:
        if variables := locals_of(frame):
            yield Frame(frame.f_code.co_filename, frame.f_lineno), variables
