"""One check's findings: it examines each backward as it happens, and gives the verdict at the end."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._compat.torch_private import without_torch_function
from .._facts import OVERWRITES, Diagnosis, Finding, FixContext, Graph, Outcome, Status, Tally
from .._record.reader import (
    BackwardCall,
    CallStack,
    Moment,
    Reader,
)
from . import backward_errors
from .backward_monitor import BackwardMonitor
from .finding_builder import FindingBuilder
from .forward_errors import forward_error
from .graph_snapshot import GraphSnapshot
from .names import GLANCE, THOROUGH
from .saved_tensors import StaleTensor
from .sites import Sources
from .stale import find_stale
from .torch_messages import FREED, node_that_gave_nan, read_stale, text_of

_MOST_GRAPH_SNAPSHOTS = 4


class _Failure(NamedTuple):
    """Known by its text, since keeping the exception would keep every tensor in its frames."""

    text: str
    findings: list[Finding]
    tick: int


class Analyzer:
    def __init__(self, reader: Reader, on_silent: Callable[[Finding], Exception] | None = None) -> None:
        """`on_silent` makes the error that a backward raises if it has met overwritten values."""
        self.sources = Sources()
        self._reader, self._on_silent = reader, on_silent
        self._backwards = 0
        self._graph_snapshots: dict[CallStack, GraphSnapshot] = {}
        self._usual_backward: CallStack | None = None
        self._unstamped: deque[BackwardCall] = deque(maxlen=1_000)
        self._repeats: set[object] = set()
        self._graphs: list[Graph] = []
        self._fix_contexts: dict[int, FixContext] = {}  # by the id of a graph
        self._calls = 0  # of backward, counted as they start
        self._began = time.monotonic()
        self.failing_calls: dict[int, float] = {}  # the number of each call that had a finding, and when, in seconds
        self._overwrites: dict[object, Finding] = {}  # by cause; those that did not stop their backward
        self._failures: dict[object, list[Finding]] = {}  # by where it happened
        self._last_failure: _Failure | None = None
        self._kept_going = False

    def backward_starts(self, call: BackwardCall, outputs: Sequence[Any], inputs: Sequence[Any]) -> BackwardMonitor:
        monitor = BackwardMonitor(call, outputs, inputs, self._repeats, self._reader, self._backward_ended)
        self._calls += 1
        stack = call.moment.stack
        is_first = call.moment.visit == 1 or not self._backwards
        if is_first and len(self._graph_snapshots) < _MOST_GRAPH_SNAPSHOTS:
            snapshot = self._graph_snapshots[stack] = self._builder(monitor, GLANCE).snapshot()
            monitor.sound_saves = snapshot.saves
        if not call.retains_graph:
            # Walking every graph costs time. One place can go without: it freed whatever bears no other's stamp.
            self._usual_backward = self._usual_backward or stack
            if is_first or stack is not self._usual_backward:
                backward_errors.stamp(monitor.graph, call)
            else:
                self._unstamped.append(call)
        if is_first or self._reader.may_have_escapes():
            monitor.look_for_silent_writes()
        if self._reader.checks_nan:
            monitor.look_for_infinities()
        return monitor

    def _builder(self, monitor: BackwardMonitor, effort: int = THOROUGH) -> FindingBuilder:
        return FindingBuilder(monitor.graph, monitor.call, self._reader, self.sources, effort)

    def _backward_ended(
        self, monitor: BackwardMonitor, error: BaseException | None, failed_at: Moment | None
    ) -> Exception | None:
        self._backwards += error is None
        if monitor.found:
            builder = self._builder(monitor)
            findings = self._with_graph(builder, *builder.explain(monitor.found, builder.snapshot(monitor.sound_saves)))
            self._kept_going |= any(finding.status == "raised" for finding in findings)
            for finding in findings:
                self._overwrites.setdefault(finding.cause, finding)
            silent = [finding for finding in findings if finding.status == "silent"]
            if silent and self._on_silent and error is None:
                return self._on_silent(silent[0])
        if error is not None:
            self._backward_failed(monitor, error, failed_at)
        return None

    def _backward_failed(self, monitor: BackwardMonitor, error: BaseException, failed_at: Moment | None) -> None:
        text, last = text_of(error).partition(" Hint:")[0], self._last_failure
        if last and last.text == text and last.tick > monitor.call.moment.tick:
            return  # it comes from a backward within this one, as under reentrant checkpointing
        place = (monitor.call.moment.stack, failed_at and failed_at.stack, re.sub(r"version \d+", "", text))
        if findings := self._failures.get(place) or self._explain_failure(monitor, error, failed_at):
            self._failures[place] = findings
            self._last_failure = _Failure(text, findings, self._reader.now())

    def examine(self, error: BaseException) -> None:
        """Look at an error that has left the checked code, while its traceback still holds our frames."""
        with without_torch_function():
            for link in _chain(error):
                if finding := forward_error(link, self._reader, self.sources):
                    self._last_failure = _Failure(text_of(link), [finding], self._reader.now())
                    self._note_failing_call(self._calls)  # the one that this forward was leading to

    def _explain_failure(
        self, monitor: BackwardMonitor, error: BaseException, failed_at: Moment | None
    ) -> list[Finding]:
        raised, nan_node, text = read_stale(error), node_that_gave_nan(error), text_of(error)
        if not (raised or nan_node or FREED in text):
            return []
        builder = self._builder(monitor)
        snapshot = builder.snapshot(monitor.sound_saves)
        if raised:
            stale = find_stale(self._reader, builder.live, raised, failed_at, builder.names)
            found: list[tuple[StaleTensor, Status]] = [(s, "raised" if s is stale[0] else "waiting") for s in stale]
            return self._with_graph(builder, *builder.explain(found, snapshot))
        graph = snapshot.to_graph(self.sources)
        if nan_node:
            finding = backward_errors.nan_backward(builder, graph, failed_at, nan_node, monitor.infinity_from)
        else:
            finding = backward_errors.freed_graph(builder, graph, failed_at, list(self._unstamped))
        return self._with_graph(builder, [replace(finding, message=text)], graph)

    def _note_failing_call(self, number: int) -> None:
        self.failing_calls[number] = time.monotonic() - self._began

    def fix_context(self, graph: Graph | None) -> FixContext:
        return self._fix_contexts.get(id(graph), FixContext())

    def _with_graph(self, builder: FindingBuilder, findings: list[Finding], graph: Graph) -> list[Finding]:
        self._graphs.append(graph)
        self._fix_contexts[id(graph)] = builder.fix_context()
        self._note_failing_call(self._calls - 1)
        return [replace(finding, graph=len(self._graphs) - 1) for finding in findings]

    def conclude(self, error: BaseException | None) -> Diagnosis:
        """The verdict, given what ended the run. A clean run's graphs come from `sketched_graphs`."""
        last = self._last_failure
        fatal = last.findings if last and any(last.text in text_of(link) for link in _chain(error)) else []
        caught = [
            replace(finding, status="caught" if finding.status == "raised" else finding.status)
            for findings in self._failures.values()
            if findings is not fatal
            for finding in findings
            if finding.kind in OVERWRITES
        ]
        by_cause: dict[object, Finding] = {}
        earlier = sorted(self._overwrites.values(), key=lambda finding: finding.status == "silent")
        for finding in [*fatal, *earlier, *caught]:
            by_cause.setdefault(finding.cause, finding)
        findings = list(by_cause.values())
        used = list(dict.fromkeys(finding.graph for finding in findings if finding.graph is not None))
        return Diagnosis(
            self._outcome(findings, fatal, error),
            tuple(f if f.graph is None else replace(f, graph=used.index(f.graph)) for f in findings),
            tuple(self._graphs[number] for number in used),
            tally=Tally(self._backwards, self._reader.write_count, self._reader.step_count),
            ended_by=type(error).__name__ if error and not fatal else None,
        )

    def clean_graphs(self) -> Callable[[], tuple[Graph, ...]]:
        snapshots, sources = list(self._graph_snapshots.values()), self.sources
        return lambda: tuple(snapshot.to_graph(sources) for snapshot in snapshots if snapshot.roots)

    def _outcome(self, findings: list[Finding], fatal: list[Finding], error: BaseException | None) -> Outcome:
        if fatal:
            return "error" if fatal[0].kind in OVERWRITES else "related"
        if findings:
            return "error" if self._kept_going else "silent"
        return "clean" if self._backwards and error is None and not self._reader.internal_errors.first else "unchecked"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised `from`."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
