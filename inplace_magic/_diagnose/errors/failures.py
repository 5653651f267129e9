"""What a finder is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._facts import Finding, FixContext, Graph
from ..._record.reader import BackwardCall, Moment, NonFiniteOrigin, Reader
from ..backward.finding_builder import FindingBuilder
from ..backward.graph_snapshot import GraphSnapshot
from ..graph.saved_tensors import StaleTensor
from ..graph.torch_messages import KnownError
from ..sites.sites import Sources


@dataclass(frozen=True)
class FailedForward:
    """An error from outside backward, while its traceback still holds our frames."""

    error: BaseException
    known: KnownError
    reader: Reader
    sources: Sources


@dataclass(frozen=True)
class EarlierInfinities:
    """What earlier backward calls have let pass. It may have spoiled the parameters."""

    gradient: Moment | None = None  # the op that last gave a parameter an infinite one
    loss: NonFiniteOrigin | None = None  # of the first loss that was not finite

    def behind(self, origin: NonFiniteOrigin) -> NonFiniteOrigin:
        """The origin to blame. Where training has diverged, the loss overflows before the parameters do."""
        return self.loss if self.loss and self.loss.values.is_huge else origin


@dataclass(frozen=True)
class FailedBackward:
    """A backward call that has just raised."""

    error: BaseException
    known: KnownError
    builder: FindingBuilder
    snapshot: GraphSnapshot
    is_watched: bool = True  # False where the code ran unchecked, and only its traceback is left
    failed_at: Moment | None = None  # when the node that raised was made
    infinity_from: Mapping[int, int] = field(default_factory=dict)  # for a node that was handed one, its maker
    earlier: EarlierInfinities = EarlierInfinities()
    unstamped_calls: Sequence[BackwardCall] = ()  # the recent ones that freed nodes without stamping them

    def graph(self) -> Graph:
        """The graph as a report holds it."""
        return self.snapshot.to_graph(self.builder.sources)


@dataclass(frozen=True)
class Explanation:
    """The findings of one backward call."""

    findings: Sequence[Finding]
    graph: Graph | None = None  # None where there is nothing to draw
    stale: Sequence[StaleTensor] = ()
    fix_context: FixContext | None = None  # None: gather the usual facts from the graph
