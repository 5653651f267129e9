"""One check, from start to report."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FrameType

from ._diagnose.investigation import Investigation
from ._facts import OVERWRITES, Clues, Diagnosis, Finding, Graph
from ._options import Options
from ._record.disguise import remove_our_frames
from ._record.recorder import Recorder
from ._render.wording import tell


class Run:
    def __init__(self, options: Options, outermost: FrameType | None = None, runner: CodeType | None = None) -> None:
        """Starts recording. Stacks end at the frame `outermost`, or just inside a frame that runs `runner`."""
        self.options = options
        self._recorder = Recorder.shared(outermost, runner)
        self._investigation = Investigation(self._recorder, _strict_error if options.strict else None)
        self._examined = 0
        self._warned = False
        self.faults, self.sources = self._recorder.faults, self._investigation.sources
        self._recording = contextlib.ExitStack()
        with self.faults.contained(), contextlib.ExitStack() as recording:
            recording.enter_context(self._recorder.reporting_to(self._investigation))
            if options.nan:
                recording.enter_context(self._recorder.anomaly.checking_nan())
            if options.keep_going:
                recording.enter_context(self._recorder.save_hooks.keeping_copies())
            self._recording = recording.pop_all()

    def examine(self, error: BaseException | None) -> None:
        """Learn what an error's traceback can tell, then take our frames out of it."""
        if error is not None and id(error) != self._examined:
            self._examined = id(error)
            with self.faults.contained():
                self._investigation.examine(error)
            with self.faults.contained():
                remove_our_frames(error)

    def finish(self, error: BaseException | None) -> Diagnosis:
        self._recording.close()
        return self.diagnose(error)

    def diagnose(self, error: BaseException | None) -> Diagnosis:
        """What has been found so far, given the error that ended the run, if any."""
        self.examine(error)
        diagnosis = Diagnosis("unchecked")
        with self.faults.contained():
            diagnosis = self._investigation.conclude(error)
        kept_going = self.options.keep_going and any(f.kind in OVERWRITES for f in diagnosis.findings)
        return replace(diagnosis, kept_going=kept_going, incomplete=self.faults.first is not None)

    def clean_graphs(self) -> Callable[[], tuple[Graph, ...]]:
        return self._investigation.sketched_graphs()

    def clues(self, graph: Graph | None) -> Clues:
        return self._investigation.clues(graph)

    @property
    def failing_calls(self) -> dict[int, float]:
        """The number of each backward call that had a finding, and how many seconds into the run that was."""
        return self._investigation.failing_calls

    def objection(self, diagnosis: Diagnosis) -> Exception | None:
        """What `strict` raises at the end of a run that got there in spite of a finding."""
        return _strict_error(diagnosis.findings[0]) if self.options.strict and diagnosis.findings else None

    def warn_of_fault(self) -> None:
        if self.faults.first is None or self._warned:
            return
        self._warned = True
        message = (
            f"inplace_magic failed, and its report may be incomplete; your code ran as usual ({self.faults.first})"
        )
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        except RuntimeWarning:  # a filter has made warnings into errors
            print(message, file=sys.stderr)


def _strict_error(finding: Finding) -> Exception:
    return RuntimeError(f"inplace_magic (strict): {tell(finding, Diagnosis('silent')).headline}.")
