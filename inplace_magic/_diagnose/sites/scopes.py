"""The variables that some frames can see."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from types import FrameType

_HIDDEN_NAMES = re.compile(r"_+|_i+|_i?\d+|_[diko]h|In|Out|exit|quit|get_ipython|__\w+__|\.\d+|@.*")


def scopes_of(frames: list[FrameType]) -> Iterator[dict[str, object]]:
    """Copies of the scopes of frames given innermost first: globals before locals, and outer frames before inner."""
    outer_first = frames[::-1]
    distinct_globals = {id(frame.f_globals): dict(frame.f_globals) for frame in outer_first}
    yield from distinct_globals.values()
    yield from map(locals_of, outer_first)


def is_hidden_name(name: str) -> bool:
    """Whether it is a variable of IPython's or of Python's own, and not the user's."""
    return _HIDDEN_NAMES.fullmatch(name) is not None


def locals_of(frame: FrameType) -> dict[str, object]:
    """A copy of a frame's own variables; none at the top level of a module or a cell.

    Before Python 3.13, asking for them leaves a snapshot in the frame, which would keep the user's tensors alive. We
    take them out of it, unless the program or a debugger is using it too. What `exec` has put there has no other home.
    """
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    variables = frame.f_locals
    copy = dict(variables)
    is_only_ours = sys.getrefcount(variables) <= 3  # the frame's reference, our variable and the argument
    if type(variables) is dict and is_only_ours and frame.f_trace is None:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return copy
