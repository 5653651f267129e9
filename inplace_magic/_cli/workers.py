"""Checks the workers of `torch.multiprocessing.spawn`. Each leaves its diagnosis in a folder, for the command."""

from __future__ import annotations

import contextlib
import functools
import json
import multiprocessing
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from torch.multiprocessing.spawn import ProcessContext

from .._compat.python_private import wait_for_threads
from .._compat.torch_private import WORKER_ENTRY, run_worker
from .._facts import Diagnosis, merged, serial, unverified_because
from .._options import Options
from .._render.messages import unverified
from .._report import Report
from .._session.session import Audience, Session
from .._util.patching import replaced
from .._verify.program import Program
from .endings import failure_in, noting_failed_threads, outlast
from .steps import StepLimit
from .termination import Termination

_SECONDS_TO_CATCH_UP = 10.0


class Workers:
    """The workers of one run, as the main process sees them."""

    def __init__(self, options: Options, steps: int | None) -> None:
        # The first worker makes the folder, since most programs have none.
        folder = Path(tempfile.gettempdir(), f"inplace-magic-{secrets.token_hex(16)}")
        self._check = _WorkerCheck(replace(options, verify=False), steps, folder)
        self._started: list[tuple[int, int]] = []  # the rank and the process id of each

    @contextlib.contextmanager
    def checked(self, on_stop: Callable[[], None]) -> Iterator[None]:
        """Check the workers that are started within the block. `on_stop` is called once `--steps` has ended them."""
        join: Callable[..., bool] = ProcessContext.join
        initialise: Callable[..., None] = ProcessContext.__init__

        def note_workers(context: Any, *args: Any, **kwargs: Any) -> None:
            initialise(context, *args, **kwargs)
            self._started += enumerate(context.pids())

        def join_or_stop(context: Any, *args: Any, **kwargs: Any) -> bool:
            try:
                return join(context, *args, **kwargs)
            finally:
                if self._check.stop_mark.exists():  # the program would go on as if the training were complete
                    _end_all(context.processes)
                    on_stop()

        with (
            replaced(WORKER_ENTRY, self._check.enter),
            replaced((ProcessContext, "__init__"), note_workers),
            replaced((ProcessContext, "join"), join_or_stop) if self._check.steps else contextlib.nullcontext(),
        ):
            yield

    def wait(self) -> None:
        """For those that the program has not joined, as Python does."""
        ours = {pid for _, pid in self._started}
        for process in multiprocessing.active_children():
            if process.pid in ours and not process.daemon:
                process.join()

    def take_diagnoses(self) -> dict[int, Diagnosis]:
        """By rank. Workers that had the same rank, as with one `spawn` for each fold, share one."""
        by_rank: dict[int, list[Diagnosis]] = {}
        for rank, pid in self._started:
            by_rank.setdefault(rank, []).append(_read(self._check.file_of(pid)))
        shutil.rmtree(self._check.folder, ignore_errors=True)
        return {rank: merged(diagnoses) for rank, diagnoses in by_rank.items()}


@dataclass(frozen=True)
class _WorkerCheck:
    """The part that is pickled, and runs in each worker."""

    options: Options
    steps: int | None
    folder: Path

    @property
    def stop_mark(self) -> Path:
        """A file that exists once a worker has made all its steps."""
        return self.folder / "stopped"

    def file_of(self, pid: int) -> Path:
        return self.folder / f"{pid}.json"

    def enter(self, work: Callable[..., object], *rest: Any) -> None:
        run_worker(functools.partial(self._run, work), *rest)

    def _run(self, work: Callable[..., object], *arguments: Any) -> None:
        program = Program({}, source="", find_file=lambda: None)
        session = Session(self.options, Audience(deliver=self._hand_in), lambda: program, sys._getframe())
        termination = Termination(session.finish)
        error: BaseException | None = None

        def report_early() -> int:
            with termination.held_off():
                session.finish(None)
            self.stop_mark.touch()
            return 0

        if self.steps:
            StepLimit(self.steps, report_early)
        with noting_failed_threads(session.recording):
            try:
                work(*arguments)
            except BaseException as raised:
                error = failure_in(raised)
                session.recording.examine(error)
                raise
            finally:
                interruption = outlast(wait_for_threads)
                with termination.held_off():
                    session.finish(error or interruption)

    def _hand_in(self, _: Diagnosis, report: Report) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail the worker, and the command tells of the loss
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self.file_of(os.getpid()).write_text(json.dumps(report.to_dict()))


def _end_all(processes: list[BaseProcess]) -> None:
    """Let the other workers make their steps too. One that does not is terminated, and then reports."""
    deadline = time.monotonic() + _SECONDS_TO_CATCH_UP
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.terminate()
        process.join(_SECONDS_TO_CATCH_UP)


def _read(path: Path) -> Diagnosis:
    try:
        diagnosis = serial.from_data(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return Diagnosis("unchecked", is_lost=True)
    return unverified_because(unverified.IN_WORKER, diagnosis)
