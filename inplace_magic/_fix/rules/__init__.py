"""The kinds of fix. Each rule is a function from a request to a candidate, with its examples."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from ..candidate import Candidate
from ..request import FixRequest

_LOOP = """
        for _ in range(3):
            {}
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()
"""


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


def loop_example(setup: str, *body: str, adds: str | None = None, declines: str | None = None) -> Example:
    lines = [f"        {line}" for line in setup.split("\n")]
    return Example("\n".join(lines) + _LOOP.format("\n            ".join(body)), adds, declines)
