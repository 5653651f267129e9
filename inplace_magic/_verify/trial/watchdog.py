"""Ends a trial that hangs, or that is about to take the memory or the disk from the user's own process."""

from __future__ import annotations

import _thread
import os
import shutil
import time
from pathlib import Path

import psutil

from ..._render.messages import unverified
from ..guard.patches import trust
from ..protocol import Ending
from ..scratch import is_alive
from .ending import end_trial
from .waiting import is_stuck

_INTERVAL = 0.1  # seconds
_SHARE_LEFT_FREE = 0.1  # of the memory and the disk that were free when the trial began
_STUCK_LOOKS = 3  # in a row, since a thread can be seen at the instant at which it wakes


def start_watchdog(seconds: float, folder: Path) -> None:
    """Its thread is not one of `threading`'s, which the user's code might list and wait for."""
    _thread.start_new_thread(_watch, (seconds, folder))


def _watch(seconds: float, folder: Path) -> None:
    trust.is_on = True
    deadline, worker = time.monotonic() + seconds, psutil.Process(os.getppid())
    least_memory = _SHARE_LEFT_FREE * psutil.virtual_memory().available
    least_disk = _SHARE_LEFT_FREE * shutil.disk_usage(folder).free
    stuck_looks = 0
    while time.monotonic() < deadline and is_alive(worker):
        time.sleep(_INTERVAL)
        stuck_looks = stuck_looks + 1 if is_stuck(seconds) else 0
        if stuck_looks == _STUCK_LOOKS:
            end_trial(Ending("blocked", unverified.NO_THREAD))
        if psutil.virtual_memory().available < least_memory:
            end_trial(Ending("blocked", unverified.OUT_OF_MEMORY))
        if shutil.disk_usage(folder).free < least_disk:
            end_trial(Ending("blocked", unverified.OUT_OF_DISK))
    end_trial(Ending("timed_out", unverified.still_running(seconds)))
