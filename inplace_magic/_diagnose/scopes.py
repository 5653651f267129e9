"""The variables that some frames can see."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import FrameType


def scopes_of(frames: list[FrameType]) -> Iterator[dict[str, object]]:
    """Copies of the scopes of frames given innermost first: globals before locals, and outer frames before inner."""
    outer_first = frames[::-1]
    distinct_globals = {id(frame.f_globals): dict(frame.f_globals) for frame in outer_first}
    yield from distinct_globals.values()
    for frame in outer_first:
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_function:
            yield _locals_of(frame)
        elif frame.f_locals is not frame.f_globals:
            yield dict(frame.f_locals)


def _locals_of(frame: FrameType) -> dict[str, object]:
    """A copy of a function's variables.

    Before Python 3.13, asking for them leaves a snapshot in the frame, which would keep the user's tensors alive. We
    empty that, unless the program or a debugger is using it too.
    """
    variables = frame.f_locals
    copy = dict(variables)
    is_only_ours = sys.getrefcount(variables) <= 3  # the frame's reference, our variable and the argument
    if type(variables) is dict and is_only_ours and frame.f_trace is None:
        variables.clear()
    return copy
