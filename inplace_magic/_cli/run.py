"""One run of a program under a check, from its first line to the exit status."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from .._compat.python_private import wait_for_threads
from .._facts import Diagnosis, merged
from .._report import Report
from .._session.session import Audience, Session
from .._verify.program import Program
from .endings import announce, failure_in, noting_failed_threads, outlast
from .faults import INTERRUPTED, USAGE_FAULT
from .outputs import Outputs
from .request import Request
from .steps import StepLimit, end_process
from .streams import OwnStderr, say_stopped
from .termination import Termination
from .workers import Workers


def check_program(load: Callable[[], CodeType], namespace: dict[str, Any], request: Request, outputs: Outputs) -> int:
    """Run the code in the namespace, hand out the reports, and return the exit status."""
    process, steps = os.getpid(), request.steps
    workers = Workers(request.options, steps)
    run = _Run(namespace, request, outputs, workers, outermost=sys._getframe())
    termination = Termination(run.finish) if outputs.label else None
    error: BaseException | None = None

    def report_early() -> int:
        with termination.held_off() if termination else contextlib.nullcontext():
            return run.finish(None, stopped_after=steps)

    if steps:
        StepLimit(steps, report_early)
    with workers.checked(on_stop=lambda: end_process(report_early)), noting_failed_threads(run.recording):
        try:
            exec(load(), namespace)
        except BaseException as raised:
            error = failure_in(raised)
        run.recording.examine(error)
        status = announce(error) if error else 0
        if os.getpid() != process:  # a child of `os.fork()`, whose parent reports
            return status
        if interruption := outlast(wait_for_threads, workers.wait):
            run.recording.examine(interruption)
            status = status or announce(interruption)
    with termination.held_off() if termination else contextlib.nullcontext():
        return run.finish(error or interruption, status)


class _Run:
    def __init__(
        self, namespace: dict[str, Any], request: Request, outputs: Outputs, workers: Workers, outermost: FrameType
    ) -> None:
        self._outputs, self._workers = outputs, workers
        self._stderr = OwnStderr()
        self._written: list[Diagnosis] = []
        self._has_lost_a_file = False
        filename = namespace["__file__"]
        program = Program(namespace, source="", find_file=lambda: filename)  # it starts with no variables
        audience = Audience(label=outputs.label, deliver=self._deliver, on_preview=outputs.preview)
        self._session = Session(request.options, audience, lambda: program, outermost, own_patch=request.own_patch)
        self.recording = self._session.recording

    def finish(self, error: BaseException | None, status: int = 0, stopped_after: int | None = None) -> int:
        """Report, and return the exit status. `status` is the program's own."""
        with self._stderr.restored():
            if stopped_after:
                say_stopped(stopped_after)
            to_raise = self._session.finish(error)
            whole = merged(self._written)
            if not any(isinstance(each, KeyboardInterrupt) for each in (error, to_raise)):
                self._has_lost_a_file |= not self._outputs.editor.apply(whole)
        if self._has_lost_a_file:
            return USAGE_FAULT
        if isinstance(to_raise, KeyboardInterrupt):
            return INTERRUPTED
        return status or int(bool(whole.findings or whole.raised_in))

    def _deliver(self, own: Diagnosis, report: Report) -> None:
        ranks = self._workers.take_diagnoses()
        if not ranks:
            self._write(self._outputs, own, report)
            return
        for rank, diagnosis in ranks.items():
            outputs = self._outputs.of_rank(rank)
            labelled = replace(diagnosis, label=outputs.label)
            self._write(outputs, labelled, Report(labelled))
        if own.raised_in == "worker" and any(rank.findings or rank.raised_in for rank in ranks.values()):
            own = replace(own, raised_in=None, ended_by=None)  # that error is the worker's, and has its report
        if own.findings or own.outcome == "clean" or own.raised_in or own.incomplete or own.own_patch:
            self._write(self._outputs, replace(own, label=own.label or "main process"), report)

    def _write(self, outputs: Outputs, diagnosis: Diagnosis, report: Report) -> None:
        self._written.append(diagnosis)
        self._has_lost_a_file |= not outputs.write(diagnosis, report)
