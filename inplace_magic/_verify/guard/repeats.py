"""Lets a trial do again what the real run has done already, and what no hiding of files can undo."""

from __future__ import annotations

import os
import re
import shutil
from types import ModuleType
from typing import Any

import wrapt

from .patches import AnyFunction, Patches

_INSERT = re.compile(r"\A\s*insert(?=\s+into\b)", re.IGNORECASE)
_CREATE = re.compile(r"\A\s*create\s+(table|(unique\s+)?index)(?!\s+if\s)(?=\s)", re.IGNORECASE)


def tolerate(patches: Patches) -> None:
    patches.wrap(shutil, "rmtree", _remove_tree)
    wrapt.register_post_import_hook(lambda sqlite3: _tolerate_rows(patches, sqlite3), "sqlite3")


def _remove_tree(call: AnyFunction, path: Any, *args: Any, **kwargs: Any) -> None:
    """A folder that is missing is no error."""
    if os.path.lexists(path) or kwargs.get("dir_fd") is not None:
        call(path, *args, **kwargs)


def _tolerate_rows(patches: Patches, sqlite3: ModuleType) -> None:
    """A new row replaces the real run's row with the same key, and a new table may exist already."""

    class Cursor(sqlite3.Cursor):  # type: ignore[name-defined, misc]
        def execute(self, statement: str, *values: Any) -> Any:
            return super().execute(_repeatable(statement), *values)

        def executemany(self, statement: str, rows: Any) -> Any:
            return super().executemany(_repeatable(statement), rows)

    class Connection(sqlite3.Connection):  # type: ignore[name-defined, misc]
        def cursor(self, factory: Any = Cursor) -> Any:
            return super().cursor(factory)

        def execute(self, *args: Any) -> Any:
            return self.cursor().execute(*args)

        def executemany(self, *args: Any) -> Any:
            return self.cursor().executemany(*args)

    for module in (sqlite3, sqlite3.dbapi2):
        patches.wrap(module, "connect", lambda call, *args, **kwargs: call(*args, **{"factory": Connection, **kwargs}))


def _repeatable(statement: str) -> str:
    return _CREATE.sub(r"\g<0> if not exists", _INSERT.sub("insert or replace", statement))
