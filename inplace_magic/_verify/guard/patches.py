"""Lasting replacement of functions, and the switch that lets the guard itself use the originals."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..._compat.python_private import IMPORT_MODULES, PATH_HELPERS

AnyFunction = Callable[..., Any]


def as_path(argument: object) -> str | None:
    """The path that an argument names; None for a descriptor, a file object or anything else."""
    return os.fsdecode(argument) if isinstance(argument, (str, bytes, os.PathLike)) else None


class _Trust(threading.local):
    is_on = False


trust = _Trust()


@contextlib.contextmanager
def trusted() -> Iterator[None]:
    """Within the block, this thread's calls are neither diverted nor refused."""
    was_on, trust.is_on = trust.is_on, True
    try:
        yield
    finally:
        trust.is_on = was_on


class Patches:
    """Replaces functions in the modules that define them, and in those that have imported them by name."""

    def __init__(self) -> None:
        self._replacements: dict[int, object] = {}  # by the id of an original, which its replacement keeps alive

    def wrap(self, owner: object, name: str, handler: AnyFunction) -> None:
        """Make a call of `owner.name(...)` a call of `handler(original, ...)`, if this platform has that name."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original, updated=())
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if trust.is_on:
                return original(*args, **kwargs)
            return handler(original, *args, **kwargs)

        setattr(owner, name, replacement)
        self._replacements[id(original)] = replacement

    def reach_imported_names(self) -> None:
        """Follow every `from os import remove` that has run already."""
        for module_name, module in list(sys.modules.items()):
            if type(module) is not ModuleType or module_name in IMPORT_MODULES:  # importing must see the real files
                continue
            for name, replacement in self._found_in(module):
                vars(module)[name] = replacement
        for helper in PATH_HELPERS:
            for name, replacement in self._found_in(helper):
                setattr(helper, name, staticmethod(replacement))

    def _found_in(self, owner: object) -> list[tuple[str, Any]]:
        members = [(name, id(_plain(value))) for name, value in list(vars(owner).items())]
        return [(name, self._replacements[key]) for name, key in members if key in self._replacements]


def _plain(member: object) -> object:
    return member.__func__ if type(member) is staticmethod else member
