"""Shows that trial runs are under way, and takes the line away afterwards."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator

from ..._compat.ipython_private import running_shell


@contextlib.contextmanager
def progress() -> Iterator[Callable[[], None]]:
    lines = (f"autograd_check: trying fixes, run {number}..." for number in itertools.count(1))
    if hasattr(running_shell(), "kernel"):
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)
        try:
            yield lambda: handle.update({"text/plain": next(lines)}, raw=True)
        finally:
            handle.update({"text/plain": "", "text/html": ""}, raw=True)
        return
    try:
        yield lambda: print(f"\r{next(lines)}", end="", file=sys.stderr, flush=True)
    finally:
        print("\r\x1b[K" if sys.stderr.isatty() else "\n", end="", file=sys.stderr)
