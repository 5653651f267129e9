"""Python's own private names."""

from __future__ import annotations

import threading
from typing import Any, cast


def wait_for_threads() -> None:
    """What Python does once the main thread is through. Joining each thread would wait for ever on an idle pool."""
    cast(Any, threading)._shutdown()
