"""Shows which fix is being tried, and takes the line away afterwards."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator

from .._compat.ipython_private import running_shell
from .._render.terminal import is_terminal, write
from .._render.text import printable

ShowProgress = Callable[[str], None]

_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress() -> Iterator[ShowProgress]:
    with _in_notebook() if hasattr(running_shell(), "kernel") else _on_stderr() as show:
        yield lambda text: show(printable(f"autograd_check: {text}"))


@contextlib.contextmanager
def _in_notebook() -> Iterator[ShowProgress]:
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda text: handle.update({"text/plain": text}, raw=True)
    finally:
        handle.update({"text/plain": "", "text/html": ""}, raw=True)


@contextlib.contextmanager
def _on_stderr() -> Iterator[ShowProgress]:
    if not is_terminal(sys.stderr):
        yield lambda text: write(text + "\n", sys.stderr)
        return
    width = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be erased
    try:
        yield lambda text: write(_ERASE_LINE + text[:width], sys.stderr)
    finally:
        write(_ERASE_LINE, sys.stderr)
