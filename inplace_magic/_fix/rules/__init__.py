"""The kinds of fix. Each rule is a function from a request to a candidate, with its examples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..candidate import Candidate
from ..request import FixRequest


@dataclass(frozen=True)
class Example:
    """A faulty cell, and what a rule makes of it. Each runs as a test, after the setup in tests/fix/test_rules.py."""

    diff: str  # the cell, with `-` before each line that the fix removes, and `+` before each that it adds
    declines: str | None = None  # part of the reason for making no edit
    flags: str = ""


@dataclass(frozen=True)
class Rule:
    """One kind of fix. `propose` raises `NoEdit`, with a reason, where that kind would not be safe."""

    propose: Callable[[FixRequest], Candidate]
    examples: tuple[Example, ...]


def rule(*examples: Example) -> Callable[[Callable[[FixRequest], Candidate]], Rule]:
    return lambda propose: Rule(propose, examples)
