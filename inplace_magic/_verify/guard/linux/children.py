"""Child processes that run one function."""

from __future__ import annotations

import os
from collections.abc import Callable


def fork_for(action: Callable[[], object]) -> int:
    """The child never returns into its parent's code. Its exit status is 1 if `action` raises."""
    if child := os.fork():
        return child
    try:
        action()
        os._exit(0)
    finally:
        os._exit(1)


def exit_status(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
