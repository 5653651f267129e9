"""Python's own private names."""

from __future__ import annotations

import glob
import pathlib
import threading
from typing import Any, cast

# The classes through which `Path` reaches files, in 3.10 and in 3.13. They keep their own references into `os`.
PATH_HELPERS: list[type] = [
    helper for helper in (vars(pathlib).get("_NormalAccessor"), vars(glob).get("_StringGlobber")) if helper
]


def wait_for_threads() -> None:
    """What Python does once the main thread is through. Joining each thread would wait for ever on an idle pool."""
    cast(Any, threading)._shutdown()
