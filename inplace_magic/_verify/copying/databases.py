"""Copies sqlite's connections and cursors. Import it only once the checked code has imported sqlite3."""

from __future__ import annotations

import sqlite3
from typing import Any

from ..._render.messages import unverified
from ..protocol import Ending
from ..trial.ending import end_trial
from .reduction import Reduction

_WAL_FLAGS = slice(18, 20)  # in a database's header; an in-memory database cannot have them set


def reduce_database(connection: Any) -> Reduction:
    """In memory, as it is now, with the changes that are not yet committed."""
    is_empty = connection.execute("PRAGMA page_count").fetchone() == (0,)
    return _database_in_memory, (b"" if is_empty else connection.serialize(), connection.row_factory)


def _database_in_memory(content: bytes, row_factory: Any) -> object:
    connection: Any = sqlite3.Connection(":memory:", check_same_thread=False)
    if content:
        pages = bytearray(content)
        pages[_WAL_FLAGS] = b"\1\1"
        connection.deserialize(pages)
    connection.row_factory = row_factory
    return connection


def reduce_cursor(cursor: sqlite3.Cursor, variable: str) -> Reduction:
    if cursor.description is None:
        return type(cursor), (cursor.connection,)
    return _CursorAfterQuery, (cursor.connection, variable)


class _CursorAfterQuery(sqlite3.Cursor):
    """It can run a new query. The rows of the old one cannot be read without taking them from the user's cursor."""

    def __init__(self, connection: sqlite3.Connection, variable: str) -> None:
        super().__init__(connection)
        self._variable = variable

    def __next__(self) -> Any:
        self._require_new_query()
        return super().__next__()

    def fetchone(self) -> Any:
        self._require_new_query()
        return super().fetchone()

    def fetchmany(self, *size: Any, **named: Any) -> Any:
        self._require_new_query()
        return super().fetchmany(*size, **named)

    def fetchall(self) -> Any:
        self._require_new_query()
        return super().fetchall()

    def _require_new_query(self) -> None:
        if self.description is None:
            end_trial(Ending("blocked", unverified.uses_earlier_query(self._variable)))
