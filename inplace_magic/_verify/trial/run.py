"""One trial, from the guard to the result."""

from __future__ import annotations

import inspect
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn

import psutil
import torch

from ..._compat.python_private import frames_by_thread
from ..._compat.torch_private import RUN_BACKWARD, push_mode
from ..._facts import FixContext
from ..._observer import Recording
from ..._options import Options
from ..._render.messages import unverified
from ..._source.documents import where_is
from ..._util.ownership import is_users
from ..copying.loading import LoadedCopy, load_copy
from ..guard.install import install_guard
from ..guard.patches import trusted
from ..guard.seal import Seal
from ..guard.skipped import skipped
from ..learning import TrialLearning
from ..obstacles import Obstacle
from ..program import values_in
from ..protocol import Ending, TrialRequest, TrialResult, send
from ..scratch import TrialFolder, kill_descendants
from .checked_code import runnable
from .edits import Edits
from .ending import end_trials_with
from .errors import refusal_behind
from .hidden_writes import hidden_writes
from .measuring import GradientMeter
from .notebook import add_notebook_names
from .repeatability import make_repeatable
from .visible_writes import VisibleWrites
from .watchdog import start_watchdog

_FURTHER_CALLS = 24  # backward calls after the last one that went wrong
_FEWEST_FURTHER_CALLS = 2
_FURTHER_SECONDS = 3.0  # after which those few will do


def run_trial(folder: TrialFolder, seal: Seal) -> NoReturn:
    try:
        _Trial(folder, pickle.loads(folder.request.read_bytes()), seal).run()
    except Obstacle as obstacle:
        _exit_with(obstacle, folder)
    except Exception as error:
        _exit_with(_our_fault(error), folder)


def _our_fault(error: Exception) -> Obstacle:
    return Obstacle(unverified.failed_in_trial(f"{type(error).__name__}: {error}"))


def _exit_with(answer: TrialResult | Obstacle, folder: TrialFolder) -> NoReturn:
    """It skips the `atexit` functions and the threads of the user's code."""
    with trusted():
        try:
            send(answer, folder.result)
            kill_descendants(psutil.Process())
        finally:
            os._exit(0)


class _Trial:
    def __init__(self, folder: TrialFolder, request: TrialRequest, seal: Seal) -> None:
        self._folder, self._request, self._seal = folder, request, seal
        self._wheres = {source.filename: source.where for source in request.sources}
        self._meter = GradientMeter(request.failing_calls)
        self._recording: Recording | None = None
        self._outermost: FrameType | None = None
        self._copy: LoadedCopy
        self._calls = 0  # of backward, counted as they start
        self._running_calls = 0
        self._passed_failure_at = 0.0
        self._thread = threading.get_ident()
        self._ending_lock = threading.Lock()

    def run(self) -> NoReturn:
        self._prepare()
        request, copy = self._request, self._copy
        run_checked = runnable(request.sources[0], request.block_line, copy.namespace, copy.local_cells)
        self._outermost = sys._getframe()
        if request.visible_writes:
            push_mode(VisibleWrites(self._is_on_blamed_line))
        self._start_recording_if_due()
        try:
            result = run_checked()
            if inspect.iscoroutine(result):  # the code may `await`
                import asyncio

                asyncio.run(result)
        except BaseException as error:
            self._end_in(error)
        self.end(Ending("finished"))

    def _prepare(self) -> None:
        request = self._request
        request.surroundings.restore()
        install_guard(self._folder.writable, request.start.hiding, self._seal)
        end_trials_with(self.end)
        make_repeatable()
        edits = Edits(request.sources)
        edits.apply_to_sources()
        with trusted():
            file = self._folder.copy.open("rb")
        copy = self._copy = load_copy(file)
        for name, value in pickle.loads(request.extras).items():
            copy.namespace.setdefault(name, value)
        edits.apply_to_functions()
        edits.apply_to_layers(request.switches, self._scope())
        add_notebook_names(copy.namespace)
        copy.switches.restore()
        copy.random_state.restore()
        self._meter.watch_steps()
        self._watch_backward_calls()
        start_watchdog(request.seconds, self._folder.writable)

    def _scope(self) -> dict[str, Any]:
        """The variables that the checked code sees now."""
        return {**self._copy.namespace, **values_in(self._copy.local_cells)}

    def _is_on_blamed_line(self) -> bool:
        place = self._users_line(traceback.walk_stack(sys._getframe()))
        return any(place == (site.where, site.line) for site in self._request.visible_writes)

    def _start_recording_if_due(self) -> None:
        request = self._request
        if self._recording is None and self._calls >= request.start.records_from:
            options = Options(nan=request.checks_nan, keep_going=request.is_reference)
            self._recording = Recording(options, outermost=self._outermost)
            self._recording.sources.labels.update(self._wheres)

    def _watch_backward_calls(self) -> None:
        run_backward = getattr(*RUN_BACKWARD)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._has_seen_enough():
                self.end(Ending("enough"))
            self._calls += 1
            self._running_calls += 1
            try:
                return self._meter.run_backward(run_backward, *args, **kwargs)
            finally:
                self._running_calls -= 1
                if not self._running_calls:  # the engine would undo what is set up within it
                    self._start_recording_if_due()

        setattr(*RUN_BACKWARD, watched)

    def _has_seen_enough(self) -> bool:
        further_calls = self._calls - 1 - max(self._request.failing_calls)
        if further_calls <= 0 or self._running_calls:
            self._passed_failure_at = self._passed_failure_at if further_calls > 0 else time.monotonic()
            return False
        is_slow = time.monotonic() - self._passed_failure_at > _FURTHER_SECONDS
        return further_calls >= (_FEWEST_FURTHER_CALLS if is_slow else _FURTHER_CALLS)

    def _end_in(self, error: BaseException) -> NoReturn:
        if isinstance(error, SystemExit) and not error.code:
            self.end(Ending("finished"))
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        if refusal := refusal_behind(error):
            self.end(self._located(Ending("blocked", refusal), frames))
        if isinstance(error, (MemoryError, torch.OutOfMemoryError)):
            self.end(self._located(Ending("blocked", unverified.OUT_OF_MEMORY), frames))
        ending = Ending("error", unverified.raises(error, skipped), error_type=type(error).__name__)
        self.end(self._located(ending, frames), error)

    def end(self, ending: Ending, error: BaseException | None = None) -> NoReturn:
        """Send what has been seen so far. Any thread may call it, at any point of the user's code."""
        self._ending_lock.acquire()
        if ending.where is None:
            ending = self._located(ending, traceback.walk_stack(frames_by_thread()[self._thread]))
        try:
            answer: TrialResult | Obstacle = self._result(ending, error)
        except Exception as fault:
            answer = _our_fault(fault)
        _exit_with(answer, self._folder)

    def _result(self, ending: Ending, error: BaseException | None) -> TrialResult | Obstacle:
        gradients = self._meter.finish(self._scope() if ending.kind == "finished" else None)
        recording = self._recording
        if recording is None:
            return TrialResult(ending, gradients=gradients)
        diagnosis = recording.diagnose(error)
        if recording.internal_errors.first:
            return Obstacle(unverified.failed_in_trial(recording.internal_errors.first))
        fix_context = FixContext()
        for finding in diagnosis.findings[:1]:
            graph = None if finding.graph is None else diagnosis.graphs[finding.graph]
            fix_context = recording.fix_context(finding, graph)
        return TrialResult(
            ending=ending,
            diagnosis=diagnosis,
            fix_context=fix_context,
            gradients=gradients,
            filenames=recording.sources.filenames,
            learning=TrialLearning.of(recording.training_record, recording.training_rows()()),
            hidden_writes=hidden_writes(diagnosis, recording),
        )

    def _located(self, ending: Ending, frames: Iterable[tuple[FrameType, int]]) -> Ending:
        where, line = self._users_line(frames)
        return replace(ending, where=where, line=line)

    def _users_line(self, frames: Iterable[tuple[FrameType, int]]) -> tuple[str | None, int]:
        """The document and the line of the innermost of these frames that is the user's."""
        for frame, line in frames:
            if is_users(frame.f_code):
                filename = frame.f_code.co_filename
                return self._wheres.get(filename) or where_is(filename), line
        return None, 0
