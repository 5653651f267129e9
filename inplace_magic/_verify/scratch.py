"""The folder and the processes of one verification. Importing this does not import torch."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

POLLING_SECONDS = 0.005


@dataclass(frozen=True)
class TrialFolder:
    """The files of one trial. Each side waits for the other's to appear, so no pipe can be left hanging."""

    scratch: Path
    number: int

    @property
    def copy(self) -> Path:
        return self.scratch / "copy"

    @property
    def request(self) -> Path:
        return self.scratch / f"{self.number}.request"

    @property
    def hiding(self) -> Path:
        """The part of the request that the seal needs, which can be read without torch."""
        return self.scratch / f"{self.number}.hiding"

    @property
    def writable(self) -> Path:
        """The only place where the trial may write."""
        return self.scratch / str(self.number)

    @property
    def result(self) -> Path:
        return self.writable / "result"

    @property
    def done(self) -> Path:
        """It appears once the trial's processes are gone."""
        return self.scratch / f"{self.number}.done"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_descendants(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        descendants = process.children(recursive=True)
        for descendant in descendants:
            kill_group(descendant.pid)
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                descendant.kill()


def kill_group(leader: int) -> None:
    """A trial leads a group, which still holds its DataLoader workers after it has crashed."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
