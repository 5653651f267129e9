"""A recorder with an analyzer: one check, from its start to its diagnosis."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType, FrameType

from ._compat.ipython_private import running_shell
from ._diagnose.analyzer import Analyzer
from ._diagnose.sites.scopes import scopes_of
from ._diagnose.training.record import TrainingRecord
from ._facts import Diagnosis, Finding, FixContext, Graph, TrainingRow
from ._options import Options
from ._record.reader import Reader
from ._record.recorder import Recorder
from ._record.transparency import remove_our_frames
from ._render.messages.wording import message_for
from ._render.terminal import write
from ._util.ownership import is_users

_running: dict[contextlib.ExitStack, int] = {}  # what stops each recording, and the process that started it


class Recording:
    """Records the code that runs from its making until `finish`, and says what went wrong in it."""

    def __init__(self, options: Options, outermost: FrameType | None = None, runner: CodeType | None = None) -> None:
        """Starts recording. Stacks end at the frame `outermost`, or just inside a frame that runs `runner`."""
        _stop_inherited_recordings()
        self.options = options
        self._recorder = Recorder.shared(outermost, runner)
        reader = Reader(self._recorder)
        self.started = reader.started
        self._analyzer = Analyzer(reader, _strict_error if options.strict else None)
        self._examined = 0  # the id of the last error
        self._warned = False
        self._outermost = outermost
        self.internal_errors = self._recorder.internal_errors
        self.sources = self._analyzer.sources
        self._recording = contextlib.ExitStack()
        with self.internal_errors.contained(), contextlib.ExitStack() as recording:
            self._analyzer.note_variables(_scopes_around(outermost))
            recording.enter_context(self._recorder.reporting_to(self._analyzer))
            if options.nan:
                recording.enter_context(self._recorder.anomaly.checking_nan())
                recording.enter_context(self._recorder.non_finite.switched_on())
            if options.keep_going:
                recording.enter_context(self._recorder.save_hooks.keeping_copies())
            self._recording = recording.pop_all()
        _running[self._recording] = os.getpid()

    def examine(self, error: BaseException | None) -> None:
        """Learn what an error's traceback can tell, then take our frames out of it."""
        if error is not None and id(error) != self._examined:
            self._examined = id(error)
            with self.internal_errors.contained():
                self._analyzer.examine(error)
            with self.internal_errors.contained():
                remove_our_frames(error)

    def examine_unchecked(self, error: BaseException) -> None:
        """Learn what the traceback can tell of an error that was raised before the recording."""
        with self.internal_errors.contained():
            self._analyzer.examine_unchecked(error)

    def note_uncaught(self, error: BaseException) -> None:
        """Note an error that the host shows to the user, though the run goes on."""
        with self.internal_errors.contained():
            self._analyzer.note_uncaught(error)

    def note_end_of_thread(self, error: BaseException) -> None:
        """Note an error that has ended a thread, and take our frames out of it."""
        with self.internal_errors.contained():
            self._analyzer.examine(error)
            self._analyzer.note_uncaught(error)
            remove_our_frames(error)

    def finish(self, error: BaseException | None) -> Diagnosis:
        """Stop recording, and diagnose."""
        _running.pop(self._recording, None)
        self._recording.close()
        outermost, self._outermost = self._outermost, None  # the frame would keep its variables alive
        with self.internal_errors.contained():
            self._analyzer.training.look_at_variables(_scopes_around(outermost))
        return self.diagnose(error)

    def diagnose(self, error: BaseException | None) -> Diagnosis:
        """What has been found so far, given the error that ended the run, if any."""
        self.examine(error)
        diagnosis = Diagnosis("unchecked")
        with self.internal_errors.contained():
            diagnosis = self._analyzer.conclude(error)
        kept_going = self.options.keep_going and any(finding.is_overwrite for finding in diagnosis.findings)
        return replace(diagnosis, kept_going=kept_going, incomplete=self.internal_errors.first is not None)

    def clean_graphs(self) -> Callable[[], tuple[Graph, ...]]:
        """A function that builds the graphs for a clean run's report."""
        return self._analyzer.clean_graphs()

    def training_rows(self) -> Callable[[], tuple[TrainingRow, ...]]:
        """A function that builds the rows of what learned from what."""
        return self._analyzer.training.rows()

    @property
    def training_record(self) -> TrainingRecord:
        return self._analyzer.training.record

    def code_run(self) -> dict[str, set[str]]:
        """The user's functions in which the check has seen an op, a backward or a step, by file name."""
        return self._recorder.stacks.code_run()

    def fix_context(self, finding: Finding, graph: Graph | None) -> FixContext:
        return self._analyzer.fix_context(finding, graph)

    @property
    def failing_calls(self) -> dict[int, float]:
        """The number of each backward call that had a finding, and how many seconds into the run that was."""
        return self._analyzer.failing_calls

    def strict_error(self, diagnosis: Diagnosis) -> Exception | None:
        """What `strict` raises at the end of a run that got there in spite of a finding."""
        return _strict_error(diagnosis.findings[0]) if self.options.strict and diagnosis.findings else None

    def warn_of_internal_error(self) -> None:
        """Warn of the first error of our own, if there was one and we have not yet."""
        if self.internal_errors.first is None or self._warned:
            return
        self._warned = True
        cause = self.internal_errors.first
        message = f"inplace_magic failed, and its report may be incomplete; your code ran as usual ({cause})"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        except Exception:  # a filter has made warnings into errors, or stderr is closed
            write(message + "\n", sys.stderr)


def _stop_inherited_recordings() -> None:
    """A forked worker has copies of its parent's, which record nothing, and which a check of its own would share."""
    for recording, process in reversed(list(_running.items())):
        if process != os.getpid():
            del _running[recording]
            recording.close()


def _scopes_around(outermost: FrameType | None) -> Iterator[dict[str, object]]:
    """The variables of the block or the notebook that is checked. A script starts with none."""
    if outermost and is_users(outermost.f_code):
        yield from scopes_of([outermost])
    elif shell := running_shell():
        yield dict(shell.user_ns)


def _strict_error(finding: Finding) -> Exception:
    return RuntimeError(f"inplace_magic (strict): {message_for(finding, Diagnosis('silent')).headline}.")
