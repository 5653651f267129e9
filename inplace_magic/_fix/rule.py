"""What a rule is, and what it proposes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from .._facts import Switch
from .analysis.old_graph import Edge
from .editing.splices import Splice
from .request import FixRequest

DETACH = "a `.detach()`"
RETAIN_GRAPH = "`retain_graph=True`"


@dataclass(frozen=True)
class GraphChange:
    """What an edit does to the failing graph, for the judge. The default is for one that only keeps a value intact."""

    means: str = "this edit"  # what a refusal calls it
    cut: Collection[Edge] = ()  # the failing loss no longer crosses these
    is_between_passes: bool = False  # that cut is made anew at the end of each pass of a loop
    spares_other_passes: bool = False  # each pass of the loop makes its own cut, around what it trains
    earlier_stops_at: Collection[int] = ()  # the earlier loss no longer enters these nodes
    is_limited: bool = False  # the failing backward reaches only the parameters of the steps that follow it
    adds_to_earlier: bool = False  # the failing backward's gradients come on top of the earlier one's
    recomputed: Collection[int] = ()  # these nodes are made again, later
    rescheduled: Collection[int] = ()  # the steps of these leaves use the gradients of other passes or losses
    restored: Collection[str] = ()  # the paths of parameters that get a gradient only with the edit


@dataclass(frozen=True)
class Candidate:
    """An edit that has not been tried."""

    summary: str
    splices: Sequence[Splice]
    effect: str | None = None  # how it works; the judge says what it changes
    change: GraphChange = GraphChange()
    tidying: Sequence[Splice] = ()  # welcome, but left out if it fails
    changes_training: bool = False  # in a way that no graph shows, such as an op's values; `effect` says how
    switch: Switch | None = None
    last_resort: bool = False  # offered only where there is nothing else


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
