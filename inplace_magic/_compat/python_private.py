"""Python's own private names."""

from __future__ import annotations

import glob
import math
import pathlib
import sys
import threading
import warnings
from concurrent.futures import thread as thread_pool
from types import FrameType
from typing import Any, cast

# The classes through which `Path` reaches files, in 3.10 and in 3.13. They keep their own references into `os`.
PATH_HELPERS: list[type] = [
    helper for helper in (vars(pathlib).get("_NormalAccessor"), vars(glob).get("_StringGlobber")) if helper
]
# The function through which every warning is shown.
SHOW_WARNING = (warnings, "_showwarnmsg")
# The attribute in which an abstract class caches which classes derive from it.
ABC_CACHE = "_abc_impl"
# The modules that implement others, each with the name that programs know.
PUBLIC_MODULES = {"posix": "os", "nt": "os", "_sqlite3": "sqlite3"}
# Those through which importing reads files.
IMPORT_MODULES = ("posix", "nt", "_io", "_frozen_importlib", "_frozen_importlib_external")
CSV_MODULE = "_csv"
SHARED_MEMORY_MODULE = "_posixshmem"
WINDOWS_MODULE = "_winapi"


def wait_for_threads() -> None:
    """What Python does once the main thread is through. Joining each thread would wait for ever on an idle pool."""
    cast(Any, threading)._shutdown()


def frames_by_thread() -> dict[int, FrameType]:
    return sys._current_frames()


def unanswered_wait(frame: FrameType) -> float | None:
    """The timeout of a thread that waits to be notified, as for a queue, an event or a future. None for any other."""
    if frame.f_code is not threading.Condition.wait.__code__:
        return None
    variables = frame.f_locals
    if variables.get("waiter") not in list(variables["self"]._waiters):
        return None
    return math.inf if variables["timeout"] is None else float(variables["timeout"])


def is_joining(frame: FrameType) -> bool:
    """Whether a thread waits for another to end, with no timeout."""
    if frame.f_code.co_name == "_wait_for_tstate_lock" and frame.f_back:  # before 3.13
        frame = frame.f_back
    if frame.f_code is not threading.Thread.join.__code__:
        return False
    return frame.f_locals["timeout"] is None and frame.f_locals["self"].ident in frames_by_thread()


def is_idle_pool_thread(frame: FrameType) -> bool:
    if frame.f_code is not thread_pool._worker.__code__:
        return False
    variables = frame.f_locals
    return variables.get("work_item") is None and bool(variables["work_queue"].empty())
