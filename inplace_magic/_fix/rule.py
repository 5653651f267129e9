"""What a rule is, and what it proposes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._facts import Grade
from .code.splices import Splice
from .request import FixRequest


@dataclass(frozen=True)
class Switch:
    """What removing `inplace=True` does to layers that exist already, since a trial does not build them again."""

    owner_type: str | None  # None where the path starts at a variable
    layer_type: str
    paths: tuple[tuple[str, ...], ...]  # from an instance of that class, or from the variable, to each layer


@dataclass(frozen=True)
class Candidate:
    """An edit that has not been tried."""

    summary: str
    splices: Sequence[Splice]
    effect: str | None = None  # what it means for the training; a candidate that changes that must say how
    changes_training: bool = False
    tidying: Sequence[Splice] = ()  # welcome, but left out if it fails
    switch: Switch | None = None
    last_resort: bool = False  # offered only where there is nothing else

    @property
    def grade(self) -> Grade:
        return "changes" if self.changes_training else "keeps"


@dataclass(frozen=True)
class Example:
    """A faulty cell, and what a rule makes of it. Each runs as a test, after the setup in tests/fix/test_rules.py."""

    code: str
    adds: str | None = None  # a line of the fixed cell
    declines: str | None = None  # part of the reason
    flags: str = ""

    @property
    def cell(self) -> str:
        return textwrap.dedent(self.code).strip("\n")


@dataclass(frozen=True)
class Rule:
    """One kind of fix. `propose` raises `NoEdit`, with a reason, where that kind would not be safe."""

    propose: Callable[[FixRequest], Candidate]
    examples: tuple[Example, ...]


def rule(*examples: Example) -> Callable[[Callable[[FixRequest], Candidate]], Rule]:
    return lambda propose: Rule(propose, examples)


def listed(names: Sequence[str]) -> str:
    """As in "`h` and `c`"."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) > 3:
        return f"{', '.join(quoted[:2])} and {len(quoted) - 2} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))
