"""The process that starts each trial. It runs none of the user's code, and cleans up if the user's process dies."""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from ..._render.messages import unverified
from ..guard.seal import Seal, first_that_works, run_sealed
from ..obstacles import Obstacle
from ..scratch import POLLING_SECONDS, TrialFolder, is_alive, kill_descendants, kill_group

_NO_SEAL = Obstacle(unverified.NO_SEAL)


def serve(scratch: str, parent: int, can_fork: bool, seals: list[Seal]) -> None:
    try:
        worker = _Worker(Path(scratch), psutil.Process(parent), seals)
        can_fork = can_fork and worker.seal is not None
        if can_fork:
            worker.preload()
        worker.run_trials(can_fork)
    finally:
        kill_descendants(psutil.Process())
        os.chdir(Path(scratch).parent)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


class _Worker:
    def __init__(self, scratch: Path, parent: psutil.Process, seals: list[Seal]) -> None:
        self._scratch, self._parent = scratch, parent
        unused = TrialFolder(scratch, 0).writable
        unused.mkdir()
        self.seal = first_that_works(seals, unused)

    def preload(self) -> None:
        """Import once what every trial would import. A forked trial then starts at once."""
        gc.disable()  # collecting takes a third of the time of importing torch
        importlib.import_module(".run", __package__)
        for name in json.loads((self._scratch / "modules").read_text()):
            if name not in sys.modules:
                self._exit_if_orphaned()
                with contextlib.suppress(Exception):  # some names in `sys.modules` are only aliases
                    importlib.import_module(name)
        gc.freeze()
        gc.enable()

    def run_trials(self, can_fork: bool) -> None:
        can_fork = can_fork and not sys.modules["torch"].cuda.is_initialized()
        context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
        for number in itertools.count(1):
            folder = TrialFolder(self._scratch, number)
            self._wait_until(folder.request.exists)
            folder.writable.mkdir()
            if self.seal:
                self._wait_for(context.Process(target=_run_sealed_trial, args=(folder, self.seal)))
            else:
                folder.result.write_bytes(pickle.dumps(_NO_SEAL))
            folder.done.touch()

    def _wait_for(self, trial: Any) -> None:
        trial.start()
        try:
            self._wait_until(lambda: not trial.is_alive())
        finally:
            kill_group(trial.pid)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._exit_if_orphaned()
            time.sleep(POLLING_SECONDS)

    def _exit_if_orphaned(self) -> None:
        if not is_alive(self._parent):
            raise SystemExit


def _run_sealed_trial(folder: TrialFolder, seal: Seal) -> None:
    if sys.platform != "win32":
        os.setpgid(0, 0)
    with contextlib.suppress(OSError):  # if Linux runs out of memory, let it take the trial and not the user's kernel
        Path("/proc/self/oom_score_adj").write_text("1000")
    run_sealed(seal, folder.writable, pickle.loads(folder.hiding.read_bytes()), lambda: _run_trial(folder, seal))


def _run_trial(folder: TrialFolder, seal: Seal) -> None:
    from .run import run_trial  # where there is no fork, the worker itself has no need of torch

    run_trial(folder, seal)
