"""Runs trials, one at a time, from the user's process."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil
import torch

from ..._compat.torch_private import COMPILER_PACKAGE
from ..._render.messages import unverified
from ..guard.seal import SEALS
from ..obstacles import Obstacle
from ..protocol import TrialRequest, TrialResult, send
from ..scratch import POLLING_SECONDS, TrialFolder, is_alive, kill_descendants

CAN_FORK = sys.platform == "linux"  # on macOS, forking after `import torch` is not safe

# Slow to import, and safe to import outside the seal. The worker imports them once, for all the trials.
_PRELOADED = (
    COMPILER_PACKAGE,
    "numpy",
    "pandas",
    "torchvision",
    "transformers",
    "accelerate",
    "lightning",
    "pytorch_lightning",
)
# The user's folders come last, so that no file of theirs is imported outside the seal.
_START_WORKER = (
    "import json, sys; settings = json.loads(sys.argv[1]); sys.path += settings.pop('import_path');"
    "from inplace_magic._verify.trial.worker import serve; serve(**settings)"
)


class TrialRunner:
    """The user's side of a worker process, which starts each trial and cleans up if the user's process dies."""

    def __init__(self, scratch: Path, worker: subprocess.Popen[bytes]) -> None:
        self._scratch, self._worker = scratch, worker
        self._trials = 0

    @classmethod
    @contextlib.contextmanager
    def started(cls, copy: IO[bytes], allows_unsealed: bool) -> Iterator[TrialRunner]:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # the trials need the memory that this process has finished with
        scratch, worker = Path(tempfile.mkdtemp(prefix="inplace-magic-")), None
        try:
            worker = _start_worker(scratch, allows_unsealed)
            copy.seek(0)
            with TrialFolder(scratch, 0).copy.open("wb") as file:
                shutil.copyfileobj(copy, file)
            yield cls(scratch, worker)
        finally:
            _clean_up(scratch, worker)

    def run(self, request: TrialRequest, deadline: float) -> TrialResult:
        """The trial keeps to `request.seconds` by itself. The `deadline` holds even if it cannot."""
        self._trials += 1
        folder = TrialFolder(self._scratch, self._trials)
        send(request.start.hiding, folder.hiding)
        send(request, folder.request)
        while not folder.done.exists():
            if self._worker.poll() is not None:
                raise Obstacle(unverified.WORKER_CRASHED)
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(POLLING_SECONDS)
        answer = (
            pickle.loads(folder.result.read_bytes()) if folder.result.exists() else Obstacle(unverified.TRIAL_CRASHED)
        )
        shutil.rmtree(folder.writable, ignore_errors=True)
        if not isinstance(answer, TrialResult):
            raise answer
        return answer


def _start_worker(scratch: Path, allows_unsealed: bool) -> subprocess.Popen[bytes]:
    settings = {
        "import_path": [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
        "scratch": str(scratch),
        "parent": os.getpid(),
        "can_fork": CAN_FORK,
        "seals": [*SEALS, "none"] if allows_unsealed else SEALS,
    }
    (scratch / "modules").write_text(json.dumps(_modules_to_preload()))
    environment = {
        **os.environ,
        "TMPDIR": str(scratch),
        "PYTHONHASHSEED": "0",  # every trial then goes through a set in the same order
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asking for a GPU then leaves the process free to fork
    }
    return subprocess.Popen(
        [sys.executable, "-B", "-c", _START_WORKER, json.dumps(settings)],
        cwd=scratch,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # an interrupt is for the user's process, which then ends the trials
    )


def _modules_to_preload() -> list[str]:
    prefixes = tuple(f"{package}." for package in _PRELOADED)
    return [name for name in list(sys.modules) if f"{name}.".startswith(prefixes) and "__main__" not in name]


def _clean_up(scratch: Path, worker: subprocess.Popen[bytes] | None) -> None:
    """A second interrupt must not leave it half done."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            if worker is not None and worker.poll() is None:
                _kill(worker)
            shutil.rmtree(scratch, ignore_errors=True)
            return


def _kill(worker: subprocess.Popen[bytes]) -> None:
    process = psutil.Process(worker.pid)
    process.suspend()  # so that it starts no further trial
    trials = process.children(recursive=True)
    kill_descendants(process)
    worker.kill()
    worker.wait()
    while any(map(is_alive, trials)):
        time.sleep(POLLING_SECONDS)
