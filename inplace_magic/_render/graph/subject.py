"""What a picture is about: a graph, and the parts that its ops play in a finding."""

from __future__ import annotations

from dataclasses import dataclass

from ..._facts import OVERWRITES, Diagnosis, Event, Finding
from ..messages.message import Excerpt, Message, Role
from ..messages.wording import message_for
from .flow import Flow


@dataclass(frozen=True)
class Cause:
    finding: Finding
    message: Message
    path: list[int]  # from the loss to the consumer
    consumer: int | None
    maker: int | None  # the op whose result was overwritten
    write: int | None  # set where autograd tracked the write, so that it is an op itself
    carrier: int | None

    @classmethod
    def of(cls, finding: Finding, message: Message, flow: Flow) -> Cause:
        path = flow.ops(finding.path)
        consumer = path[-1] if path else None
        maker = flow.op(finding.tensor.maker) if finding.kind in OVERWRITES else None
        carrier = flow.op(finding.carrier.node) if finding.carrier else None
        ticks = {event.ticks[1] for event in finding.timeline if event.role == "overwritten" and event.kind == "write"}
        writes = (op for op in reversed(flow.order) if flow.nodes[op].tick in ticks and op not in (consumer, maker))
        write = next((op for op in writes if (site := flow.site(op)) and site.same_line(finding.mutation.site)), None)
        return cls(finding, message, path, consumer, maker, write, carrier)

    @property
    def is_overwrite(self) -> bool:
        return self.finding.kind in OVERWRITES

    def step(self, role: Role) -> tuple[int, Excerpt] | None:
        """The story's step in that role, with its number."""
        return next(((number, step) for number, step in enumerate(self.message.steps, 1) if step.role == role), None)

    def event(self, role: Role) -> Event | None:
        return next((event for event in self.finding.timeline if event.role == role), None)


@dataclass(frozen=True)
class Subject:
    flow: Flow
    cause: Cause | None = None  # None for the graph of a clean step

    @property
    def loss(self) -> list[int]:
        """The op that backward started from, in a list that is empty if there is none."""
        return self.cause.path[:1] if self.cause and self.cause.path else self.flow.ops(self.flow.graph.roots)[:1]

    @property
    def actors(self) -> list[int]:
        """The ops that the story is about."""
        cause = self.cause
        return self.flow.ops([cause.consumer, cause.maker, cause.write, cause.carrier] if cause else [])


class Subjects:
    """One for each finding, or for each graph of a clean run. They are made on demand, since graphs can be huge."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis
        self._flows: dict[int, Flow] = {}

    def __len__(self) -> int:
        return len(self._diagnosis.findings or self._diagnosis.graphs)

    def get(self, number: int) -> Subject | None:
        """None where there is no graph."""
        if not self._diagnosis.findings:
            return Subject(self._flow(number)) if self._diagnosis.graphs else None
        finding = self._diagnosis.findings[number]
        if finding.graph is None:
            return None
        flow = self._flow(finding.graph)
        return Subject(flow, Cause.of(finding, message_for(finding, self._diagnosis), flow))

    def _flow(self, graph: int) -> Flow:
        if graph not in self._flows:
            self._flows[graph] = Flow(self._diagnosis.graphs[graph])
        return self._flows[graph]
