"""Child processes that run one function."""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable

from .system_calls import system_call

_SIGNAL_AT_PARENTS_END = 1


def fork_for(action: Callable[[], object]) -> int:
    """The child never returns into its parent's code. Its exit status is 1 if `action` raises."""
    if child := os.fork():
        return child
    try:
        gc.freeze()  # the parent's garbage, such as a process group, may wait for threads that the child lacks
        action()
        os._exit(0)
    finally:
        os._exit(1)


def end_with_parent() -> None:
    system_call("prctl", _SIGNAL_AT_PARENTS_END, signal.SIGKILL, 0, 0, 0)


def exit_status(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
