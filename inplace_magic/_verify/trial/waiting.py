"""Tells when a trial waits for a thread that it does not have, such as one from an earlier cell that fills a queue."""

from __future__ import annotations

import threading
import traceback
from types import FrameType

from ..._compat.python_private import frames_by_thread, is_idle_pool_thread, is_joining, unanswered_wait


def is_stuck(time_limit: float) -> bool:
    """Whether no thread but the caller's can go on within the trial's time limit, so that none can wake another."""
    frames = frames_by_thread()
    del frames[threading.get_ident()]
    return all(_wakes_nobody(frame, time_limit) for frame in frames.values())


def _wakes_nobody(frame: FrameType, time_limit: float) -> bool:
    timeout = unanswered_wait(frame)
    if timeout is None:
        return is_idle_pool_thread(frame) or is_joining(frame)
    return timeout > time_limit or _is_of_progress_bar(frame)


def _is_of_progress_bar(frame: FrameType) -> bool:
    """Tqdm keeps a thread that wakes now and then, only to redraw its bars."""
    modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
    waiter: str = next((name for name in modules if name != threading.__name__), "")
    return waiter.startswith("tqdm.")
