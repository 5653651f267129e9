"""Fixes, and what was measured of them. As in `findings.py`, field names are the keys of a saved report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# What a fix does to the training as it is written.
Grade = Literal["keeps", "changes"]

# Why a fix that ran with no error is neither verified nor measured to change the training.
Doubt = Literal[
    "unseeded",  # the reference run differs from itself
    "rounding",  # that had grown too large by the failure
    "one_step",  # the trial ended before the failing step came round again
    "may_change",  # the fix makes a change that the trial's steps did not show
    "hidden_write",  # the code hides a write from autograd, and could not run with that write made visible
    "stays_hidden",  # the fix keeps such a write, so its gradients are not the true ones
]


@dataclass(frozen=True)
class Edit:
    where: str
    line: int
    old: str  # whole lines, with their indentation and no final newline
    new: str


@dataclass(frozen=True)
class Trial:
    """What `--verify` measured when it ran a fix."""

    difference: float = 0.0  # the largest relative gradient difference from the reference run
    parameter: str | None = None  # where it is largest
    stopped: tuple[str, ...] = ()  # parameters that learn in the reference run and no longer do
    compared: bool = True  # False where there was no reference run to compare with
    with_later_fixes: int = 0  # fixes for further bugs that had to be applied too
    backwards: int | None = None  # after how many backward calls the run was cut short, if it was
    doubt: Doubt | None = None
    ended_at: str | None = None  # of "one_step": a clause for what ended the trial
    has_true_gradient: bool = False  # the gradients differ only because autograd now sees a write that was hidden
    # Where there was no reference run, the layers as the trial's own record has them. `stopped` is set too.
    learning: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()  # they do not learn, and no loss of the failing code had reached them
    doubled: tuple[str, ...] = ()  # one of their updates has used one loss twice

    @property
    def shows_harm(self) -> bool:
        """Whether a layer has stopped learning, or a loss has counted twice."""
        return bool(self.stopped or self.doubled)


@dataclass(frozen=True)
class Switch:
    """What removing `inplace=True` does to the layers that exist already."""

    owner_type: str | None  # None where the path starts at a variable
    layer_type: str
    paths: tuple[tuple[str, ...], ...]  # from an instance of that class, or from the variable, to each layer


@dataclass(frozen=True)
class Fix:
    summary: str
    gradients: Literal["same", "different"] | None = None  # None: not measured
    edits: tuple[Edit, ...] = ()
    effect: str | None = None  # what it means for the training, in words
    trial: Trial | None = None  # set once it has run clean
    unverified: str | None = None  # why `--verify` could not measure it
    grade: Grade | None = None  # as its rule has it; None in a report that was saved without grades
    # Where live objects cannot take it: the cells to run again, in order, the edited ones and the checked one included.
    run_again: tuple[str, ...] = ()
    restores: bool = False  # all that it changes is that parameters get the gradients which they lacked
    loses: tuple[str, ...] = ()  # the variables with weights that those cells, or else the checked cell, build again
    switches: tuple[Switch, ...] = ()
    left_out: int = 0  # of a joint fix: the findings that have no edit, or one that clashes with the others

    @property
    def is_verified(self) -> bool:
        """Whether a trial has shown that its gradients are correct."""
        return self.gradients == "same" or (self.trial is not None and self.trial.has_true_gradient)
