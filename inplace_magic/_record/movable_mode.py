"""Moves a torch function mode on and off a thread's stack, around the modes of the program's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch.overrides import TorchFunctionMode

from .._compat.torch_private import (
    active_modes,
    default_device_mode,
    pop_mode,
    push_mode,
)


class MovableMode(TorchFunctionMode):
    """A mode that can leave the stack from any position. Torch's own can leave only from the top."""

    def remove(self) -> list[object] | None:
        """Take the mode off this thread's stack. Returns the modes that were below it; None if it was not there."""
        modes = active_modes()
        if self not in modes:
            return None
        position = modes.index(self)
        _replace_top(len(modes) - position, modes[position + 1 :])
        return modes[:position]

    def put_back(self, below: list[object]) -> None:
        """Undo `remove`. The program's own modes go on top again, since each pops the top one when it ends."""
        modes = active_modes()
        if modes == below:
            push_mode(self)
            return
        above = [mode for mode in modes if mode not in below and mode is not default_device_mode()]
        kept = modes.index(above[0]) if above else len(modes)
        _replace_top(len(modes) - kept, [self, *modes[kept:]])

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Have the mode on this thread's stack, if it is not there already."""
        if self in active_modes():
            yield
            return
        push_mode(self)
        try:
            yield
        finally:
            self.remove()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the mode off this thread's stack."""
        below = self.remove()
        try:
            yield
        finally:
            if below is not None:
                self.put_back(below)


def _replace_top(count: int, modes: list[object]) -> None:
    """Put these modes in place of the top `count` on this thread's stack."""
    for _ in range(count):
        pop_mode()
    for mode in modes:
        push_mode(mode)
