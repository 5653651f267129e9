"""What passes between the user's process and a trial, as pickles in the trial's folder."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .._facts import Diagnosis, FixContext, Mutation, Site, Switch
from .copying.settings import Surroundings
from .gradients import TrialGradients
from .guard.hiding import Hiding
from .learning import TrialLearning


@dataclass(frozen=True)
class Source:
    """A cell or a file, as the trial must see it."""

    where: str
    filename: str
    original: str
    edited: str


@dataclass(frozen=True)
class Start:
    """How a trial begins."""

    records_from: int  # the backward calls before this one run unobserved, at full speed
    hiding: Hiding | None


@dataclass(frozen=True)
class TrialRequest:
    surroundings: Surroundings
    sources: tuple[Source, ...]  # the first holds the checked code
    extras: bytes  # a pickle of further variables, for those that the copy lacks
    block_line: int | None
    switches: tuple[Switch, ...]
    is_reference: bool  # then every backward sees the values that its forward saw
    visible_writes: tuple[Site, ...]  # the lines whose hidden writes autograd is to see
    checks_nan: bool
    failing_calls: tuple[int, ...]  # the numbers of the backward calls at which the real run had its findings
    start: Start
    seconds: float


@dataclass(frozen=True)
class Ending:
    """Why a trial stopped, and at which of the user's lines."""

    kind: Literal[
        "finished",
        "enough",  # it had gone far enough past the failure
        "error",  # the code raised
        "blocked",  # it came to something that a trial cannot do
        "timed_out",
        "earlier_graph",  # a backward came to a graph from before the check
    ]
    reason: str = ""  # a clause whose subject is the line: "reads input"
    where: str | None = None
    line: int = 0
    error_type: str | None = None  # the name of the exception's class

    @property
    def is_early(self) -> bool:
        """Whether something stopped the trial before it had seen all that it was meant to."""
        return self.kind not in ("finished", "enough")


@dataclass(frozen=True)
class TrialResult:
    ending: Ending
    diagnosis: Diagnosis = field(default=Diagnosis("unchecked"))
    fix_context: FixContext = field(default_factory=FixContext)  # of its first finding
    gradients: TrialGradients = field(default_factory=TrialGradients)
    filenames: dict[str, str] = field(default_factory=dict)  # by `Site.where`
    learning: TrialLearning = field(default_factory=TrialLearning)
    hidden_writes: tuple[Mutation, ...] = ()  # those of its findings that change a result, unseen by autograd


def send(message: object, path: Path) -> None:
    """The file appears whole, or not at all."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(message))
    os.replace(draft, path)
