"""What a rule proposes: an edit, and what that edit does to the graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._facts import Switch
from .analysis.old_graph import Edge
from .editing.splices import Splice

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
    tidying: Sequence[Splice] = ()  # welcome, but left out if it fails; that of a cut is added for it
    changes_training: bool = False  # in a way that no graph shows, such as an op's values; `effect` says how
    switch: Switch | None = None
    last_resort: bool = False  # offered only where there is nothing else


def listed(names: Sequence[str]) -> str:
    """As in "`h` and `c`"."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) > 3:
        return f"{', '.join(quoted[:2])} and {len(quoted) - 2} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))
