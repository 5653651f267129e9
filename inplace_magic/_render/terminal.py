"""Writes to a stream that the checked code may have replaced, closed or set to None."""

from __future__ import annotations

import contextlib
from typing import Any


def write(text: str, stream: Any) -> None:
    """Letters that the stream cannot hold become escapes. A stream that takes no text is no reason to fail."""
    with contextlib.suppress(Exception):
        # A logger class does not say what lies behind it. A `StringIO` says None, and holds any text.
        encoding = getattr(stream, "encoding", "ascii") or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    flush(stream)


def flush(stream: Any) -> None:
    with contextlib.suppress(Exception):
        stream.flush()


def is_terminal(stream: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(stream.isatty())
    return False
