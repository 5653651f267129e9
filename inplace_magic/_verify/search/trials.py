"""Turns a version of the program into a trial, within the limits of time."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ..._facts import Site
from ..._fix.workspace import Workspace
from ..._render.messages import unverified
from ..copying.extras import Extras
from ..copying.settings import Surroundings
from ..obstacles import Obstacle
from ..protocol import Source, Start, TrialRequest, TrialResult
from .edited_program import EditedProgram
from .runner import TrialRunner

# Each limit is so many seconds, plus so many times what the real run took to get to its last finding.
TRIAL_LIMIT = (20.0, 4)
SEARCH_LIMIT = (120.0, 20)
_STARTING_SECONDS = 60.0  # for a trial's imports, and for loading the copy
_MOST_TRIALS = 48


class LimitReached(Obstacle):
    """No further trial can run."""


@dataclass(frozen=True)
class RealRun:
    """What the trials need to know of the run that they repeat."""

    surroundings: Surroundings
    extras: Extras
    began_at: int  # on the clock of files, in nanoseconds
    where: str  # the document that holds the checked code
    block_line: int | None
    checks_nan: bool
    failing_calls: tuple[int, ...]
    seconds: float  # until its last finding


class Trials:
    def __init__(self, runner: TrialRunner, real: RealRun, original: Workspace) -> None:
        self._runner, self._real, self._original = runner, real, original
        self._count = 0
        self._search_seconds = _seconds(SEARCH_LIMIT, real)
        self._deadline = time.monotonic() + self._search_seconds

    def run(
        self, program: EditedProgram, start: Start, is_reference: bool, visible_writes: tuple[Site, ...] = ()
    ) -> TrialResult:
        self._count += 1
        if self._count > _MOST_TRIALS:
            raise LimitReached(unverified.too_many_trials(_MOST_TRIALS))
        real = self._real
        request = TrialRequest(
            surroundings=real.surroundings,
            sources=self._sources(program),
            extras=real.extras.pickled(program.words_of_new_lines()),
            block_line=real.block_line and program.edited_line(real.where, real.block_line),
            switches=program.switches,
            is_reference=is_reference,
            visible_writes=visible_writes,
            checks_nan=real.checks_nan,
            failing_calls=real.failing_calls,
            start=start,
            seconds=_seconds(TRIAL_LIMIT, real),
        )
        hangs_at = time.monotonic() + _STARTING_SECONDS + request.seconds
        try:
            result = self._runner.run(request, min(hangs_at, self._deadline))
        except TimeoutError:
            if hangs_at < self._deadline:
                raise LimitReached(unverified.TRIAL_HUNG) from None
            raise LimitReached(unverified.out_of_time(self._search_seconds)) from None
        self._original.filenames.update(result.filenames)
        return result

    def _sources(self, program: EditedProgram) -> tuple[Source, ...]:
        """The checked code, what the fixes edit, and the cells, whose text only this process has."""
        original, sources = self._original, []
        for where in dict.fromkeys([self._real.where, *program.workspace.edited, *original.cells]):
            if document := original.load(where):
                sources.append(Source(where, document.filename, document.text, program.workspace[where].text))
        return tuple(sources)


def _seconds(limit: tuple[float, int], real: RealRun) -> float:
    base, factor = limit
    return base + factor * real.seconds
