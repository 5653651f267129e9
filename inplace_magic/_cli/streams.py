"""The command's own hold on stdout and stderr."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from .._render.messages.phrases import count
from .._render.terminal import flush, write
from .._render.text import printable


def say(line: str) -> None:
    write(f"inplace-magic: {printable(line)}\n", sys.stderr)


def say_stopped(steps: int) -> None:
    say(f"stopped the program after {count(steps, 'optimizer step')}. The code after that was not checked")


def copy_of(stream: TextIO | None) -> TextIO:
    """A stream to the same place, which outlives the original.

    It has no buffer, since text that is stuck in one, as behind a closed pipe, would change the exit status.
    """
    if stream is None:  # the command was started without it
        return open(os.devnull, "w")
    raw = open(os.dup(stream.fileno()), "wb", buffering=0, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)


def flush_programs_streams() -> None:
    """As Python does when a script ends, so that its output comes before what follows."""
    for name in ("stderr", "stdout"):
        flush(vars(sys).setdefault(name, None))  # Python takes a deleted stream as None


class OwnStderr:
    """The stderr that the command started with, whatever the program does to its own."""

    def __init__(self) -> None:
        self._copy = copy_of(sys.stderr)
        self._file = os.fstat(self._copy.fileno())

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        flush_programs_streams()
        with contextlib.redirect_stderr(self._copy if self._is_intact() else sys.stderr):
            yield

    def _is_intact(self) -> bool:
        """A program that closes all descriptors may get our number for a file of its own."""
        try:
            return os.path.samestat(self._file, os.fstat(self._copy.fileno()))
        except OSError:
            return False
