"""What a picture is about: a graph, and the parts that its ops play in a finding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._facts import Diagnosis, Event, Finding, Note, Site
from ..messages import captions
from ..messages.message import Message, Role
from ..messages.wording import message_for
from .flow import Flow
from .learning import Learning


@dataclass(frozen=True)
class Cause:
    """A finding, and the ops of its graph that play a part in it."""

    finding: Finding
    message: Message
    path: list[int]  # from the loss to the consumer
    consumer: int | None  # the op that saved the tensor
    maker: int | None  # the op whose result was overwritten
    write: int | None  # set where autograd tracked the write, so that it is an op itself
    carrier: int | None  # the op whose result keeps an older graph in use
    cuts: list[int]  # where values left the graph
    arrivals: list[int]  # through which DistributedDataParallel heard of one gradient

    @classmethod
    def of(cls, finding: Finding, message: Message, flow: Flow) -> Cause:
        path = flow.ops(finding.path)
        cuts = flow.ops(cut.node for cut in finding.cuts)
        arrivals = flow.ops(arrival.node for arrival in finding.arrivals)
        consumer = path[-1] if path and not (cuts or arrivals) else None
        maker = flow.op(finding.tensor.maker) if finding.is_overwrite else None
        return cls(
            finding=finding,
            message=message,
            path=path,
            consumer=consumer,
            maker=maker,
            write=_tracked_write(finding, flow, other_than=(consumer, maker)),
            carrier=flow.op(finding.carrier.node) if finding.carrier else None,
            cuts=cuts,
            arrivals=arrivals,
        )

    @property
    def backward_badge(self) -> int | None:
        """The number of the excerpt that shows the backward call."""
        for number, excerpt in enumerate(self.message.excerpts, 1):
            if excerpt.role == "needed" and excerpt.site == self.finding.backward.site:
                return number
        return self.badge("needed")

    def badge(self, role: Role) -> int | None:
        """The number of the message's first excerpt in that role."""
        for number, excerpt in enumerate(self.message.excerpts, 1):
            if excerpt.role == role:
                return number
        return None

    def event(self, role: Role) -> Event | None:
        """The timeline's first event in that role."""
        return next((event for event in self.finding.timeline if event.role == role), None)


def _tracked_write(finding: Finding, flow: Flow, other_than: tuple[int | None, ...]) -> int | None:
    """The op that autograd made of the write: the last one from the write's moment and line."""
    ticks = {event.ticks[1] for event in finding.timeline if event.role == "overwritten" and event.kind == "write"}
    for op in reversed(flow.order):
        if flow.nodes[op].tick not in ticks or op in other_than:
            continue
        site = flow.site(op)
        if site and site.same_line(finding.mutation.site):
            return op
    return None


@dataclass(frozen=True)
class Subject:
    """A graph to draw, and the finding to show in it."""

    flow: Flow
    cause: Cause | None = None  # None for the graph of a clean step
    learning: Learning | None = None
    noted: dict[int, str] = field(default_factory=dict)  # the ops that notes are about, each with its caption

    @property
    def loss(self) -> list[int]:
        """The op that backward started from, in a list that is empty if there is none."""
        if self.cause and self.cause.path:
            return self.cause.path[:1]
        return self.flow.ops(self.flow.graph.roots)[:1]

    @property
    def actors(self) -> list[int]:
        """The ops that play a part in the finding, or in a note."""
        cause = self.cause
        if cause is None:
            return list(self.noted)
        single = [cause.consumer, cause.maker, cause.write, cause.carrier]
        return self.flow.ops([*single, *cause.cuts, *cause.arrivals, *cause.path[-1:]])


def _noted_ops(notes: Iterable[Note], flow: Flow) -> dict[int, str]:
    """The ops whose results the notes are about, each with its caption."""
    noted = {}
    for note in notes:
        caption, site = captions.noted(note), note.computed or note.site
        if caption is None or site is None or site.library:
            continue
        ops = [op for op in flow.order if (other := flow.site(op)) and _route_to(other) == _route_to(site)]
        if len({flow.nodes[op].module for op in ops}) == 1:  # the layers of a `Sequential` share one site
            noted[ops[-1]] = caption
    return noted


def _route_to(site: Site) -> list[object]:
    return [(each.where, each.line, each.extent) for each in (site, *site.callers)]


class Subjects:
    """A subject for each finding, or for each graph of a clean run. Each is made on demand: graphs can be huge."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis
        self.learning = Learning(diagnosis)
        self._flows: dict[int, Flow] = {}

    def __len__(self) -> int:
        return len(self._diagnosis.findings or self._diagnosis.graphs)

    def has_graph(self, number: int) -> bool:
        findings = self._diagnosis.findings
        return not findings or findings[number].graph is not None

    def get(self, number: int) -> Subject | None:
        """The subject with that number; None where it has no graph."""
        if not self._diagnosis.findings:
            if not self._diagnosis.graphs:
                return None
            flow = self._flow(number)
            return Subject(flow, learning=self.learning, noted=_noted_ops(self._diagnosis.notes, flow))
        finding = self._diagnosis.findings[number]
        if finding.graph is None:
            return None
        flow = self._flow(finding.graph)
        message = message_for(finding, self._diagnosis)
        return Subject(flow, Cause.of(finding, message, flow), self.learning)

    def _flow(self, graph: int) -> Flow:
        if graph not in self._flows:
            self._flows[graph] = Flow(self._diagnosis.graphs[graph])
        return self._flows[graph]
