"""The traceback of a checked cell. Only its text changes, so `%debug` and `%tb` still have every frame."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from .._compat.ipython_private import Shell
from .._diagnose.graph.torch_messages import is_autograd_error
from .._util.patching import replaced
from .._util.tracebacks import without_machinery
from .rewrite import first_line_as_typed

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_NO_COLOUR = "\x1b[0m"


@contextlib.contextmanager
def tidied(shell: Shell, typed: str) -> Iterator[None]:
    """Within the block, tracebacks show the magic as it is in `typed`, and autograd's errors lose torch's frames."""
    formatter = shell.InteractiveTB
    stock = formatter.structured_traceback

    def structured_traceback(kind: Any, error: Any, trace: Any = None, *args: Any, **kwargs: Any) -> list[str]:
        if isinstance(trace, TracebackType) and is_autograd_error(error):
            parts = stock(kind, error, without_machinery(trace), *args, **kwargs)
            formatter.tb = trace  # where the debugger starts
        else:
            parts = stock(kind, error, trace, *args, **kwargs)
        return ["\n".join(_as_typed(line, typed) for line in part.split("\n")) for part in parts]

    with replaced((formatter, "structured_traceback"), structured_traceback):
        yield


def _as_typed(line: str, cell: str) -> str:
    """A line of a traceback, with the magic in place of the call that it became."""
    if "autograd_check" not in line:
        return line
    _, start, rest = _COLOURS.sub("", line).partition("get_ipython")
    magic = first_line_as_typed(cell, start + rest)
    if magic is None:
        return line
    margin = line.partition("get_ipython")[0]
    return margin + (_NO_COLOUR if _COLOURS.search(margin) else "") + magic
