"""One check's findings: it examines each backward as it happens, and gives the verdict at the end."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from .._compat.torch_private import RUN_BACKWARD_CODE, backward_arguments, without_torch_function
from .._facts import (
    OVERWRITES,
    Consumer,
    Diagnosis,
    Finding,
    FixContext,
    Graph,
    Origin,
    Outcome,
    Status,
    Tally,
    TensorFacts,
    with_steps_merged,
)
from .._record.reader import BackwardCall, CallStack, Moment, Reader, running_frames
from .._util.tracebacks import causes_of, entries_of
from .backward.facts_for_fixes import Footprint, gather_fix_context
from .backward.finding_builder import FindingBuilder
from .backward.graph_snapshot import GraphSnapshot
from .backward.monitor import BackwardMonitor
from .cuts.no_gradient import loss_without_graph, unused_input
from .errors.forward_errors import forward_error
from .errors.freed_graph import freed_graph, stamp
from .errors.nan_backward import nan_backward
from .errors.wrapped_errors import origin_of
from .graph.live_graph import LiveGraph
from .graph.saved_tensors import StaleTensor
from .graph.torch_messages import (
    had_no_graph,
    had_unused_input,
    is_autograd_error,
    is_backward_error,
    met_broken_view,
    node_that_gave_nan,
    read_stale,
    text_of,
)
from .names.inplace_layers import inplace_layers
from .names.left_over import note_failure, note_holders
from .names.names import GLANCE, THOROUGH, Names
from .names.write_facts import WriteNotes
from .overwrites.stale import find_broken, find_stale
from .sites.catching import reaches_a_test_runner
from .sites.scopes import locals_of
from .sites.sites import Sources
from .training.watch import TrainingWatch

_MOST_GRAPH_SNAPSHOTS = 4
_MOST_UNSTAMPED = 1_000


class _Failure(NamedTuple):
    """An error that we explained. It is known by its text, since the exception would keep its frames' tensors."""

    text: str
    findings: list[Finding]
    tick: int


class Analyzer:
    """Gathers the findings of all the backward calls and errors in one check."""

    def __init__(self, reader: Reader, on_silent: Callable[[Finding], Exception] | None = None) -> None:
        """`on_silent` makes the error that a backward raises if it has met overwritten values."""
        self.sources = Sources(reader)
        self.failing_calls: dict[int, float] = {}  # the number of each call that had a finding, and when, in seconds
        self._reader = reader
        self._on_silent = on_silent
        self._began = time.monotonic()
        self._backwards_started = 0
        self._backwards_completed = 0

        self._first_graphs: dict[CallStack, GraphSnapshot] = {}  # at each place, for a clean run's report
        self._unstamped_place: CallStack | None = None
        self._unstamped_calls: deque[BackwardCall] = deque(maxlen=_MOST_UNSTAMPED)

        self._reported: set[object] = set()  # the mistakes that monitors need not report again
        self._overwrites: dict[object, Finding] = {}  # by cause; those that did not stop their backward
        self._failures: dict[object, list[Finding]] = {}  # by where it happened
        self._last_failure: _Failure | None = None
        self._uncaught: list[list[Finding]] = []  # of errors that ended a script or a test, though not the check
        self._uncaught_origin: Origin | None = None  # of such an error that only wraps one of autograd's
        self._kept_going = False
        self._graphs: list[Graph] = []  # of the findings
        self._fix_contexts: dict[int, FixContext] = {}  # by the id of a graph
        self._write_notes = WriteNotes()
        self.training = TrainingWatch(reader, self.sources)
        self._footprints: dict[CallStack, Footprint] = {}

    def note_variables(self, scopes: Iterable[dict[str, object]]) -> None:
        """Note which of the variables that the check starts with hold a graph."""
        with without_torch_function():
            note_holders(Names(scopes, GLANCE), self._reader.started)

    def write_starts(self, stack: CallStack, op: str, tensor: Tensor, operands: Sequence[object]) -> None:
        if self._write_notes.wants(stack):
            self._write_notes.take(stack, op, tensor, operands)

    def backward_starts(self, call: BackwardCall, outputs: Sequence[Any], inputs: Sequence[Any]) -> BackwardMonitor:
        """The monitor for a backward that is about to run. Walking a graph costs time, so most repeats go without."""
        monitor = BackwardMonitor(self._reader, call, outputs, inputs, self._reported, on_end=self._backward_ended)
        self._backwards_started += 1
        is_first = call.moment.visit == 1 or self._backwards_completed == 0
        footprint = self._footprints.setdefault(call.moment.stack, Footprint())
        footprint.note(monitor.graph if is_first else None, inputs)
        names = None
        if is_first and len(self._first_graphs) < _MOST_GRAPH_SNAPSHOTS:
            builder = self._builder(monitor, effort=GLANCE)
            snapshot, names = builder.snapshot(), builder.names
            self._first_graphs[call.moment.stack] = snapshot
            monitor.sound_saves = snapshot.saves
        self.training.backward_starts(monitor, names)
        if not call.retains_graph:
            self._note_freeing(monitor, is_first)
        if is_first or self._reader.may_have_escapes():
            monitor.look_for_silent_writes()
        if self._reader.checks_nan:
            monitor.look_for_infinities()
        return monitor

    def examine(self, error: BaseException) -> None:
        """Look at an error that has left the checked code, while its traceback still holds our frames."""
        if origin_of(error):  # its frames lead to the line that passed it on, which is innocent
            return
        with without_torch_function():
            for link in causes_of(error):
                if any(finding.kind in OVERWRITES for finding in self._findings_behind(link)):
                    continue  # backward raised it
                if finding := forward_error(link, self._reader, self.sources):
                    self._last_failure = _Failure(text_of(link), [finding], self._reader.now())
                    self._note_failing_call(self._backwards_started)  # the one that this forward was leading to

    def examine_unchecked(self, error: BaseException) -> None:
        """Look at an error from code that ran unchecked. The frames of its traceback still hold the graph."""
        if origin_of(error):
            return
        with without_torch_function():
            for link in causes_of(error):
                if is_backward_error(link) and (builder := self._builder_from_traceback(link)):
                    findings = self._explain_failure(builder, builder.snapshot(), link, None, infinity_from={})
                    layers = inplace_layers(builder.live, builder.names)
                    findings = [_unwatched(finding, layers) for finding in findings]
                    self._last_failure = _Failure(text_of(link), findings, self._reader.now())

    def note_uncaught(self, error: BaseException) -> None:
        """Note an error that the host has shown, as `%run` does. It is not the program that caught it."""
        findings = self._findings_behind(error)
        self._keep_uncaught(findings)
        if not findings:
            self._uncaught_origin = origin_of(error) or self._uncaught_origin

    def conclude(self, error: BaseException | None) -> Diagnosis:
        """The verdict, given what ended the run. A clean run's graphs come from `clean_graphs`."""
        self.training.close()
        last = self._findings_behind(error)
        fatal = [*last, *(finding for findings in self._uncaught for finding in findings)]
        survived = sorted(self._overwrites.values(), key=lambda finding: finding.status == "silent")
        findings = _first_of_each_cause([*fatal, *survived, *self._caught_findings([last, *self._uncaught])])
        findings, graphs = _with_their_graphs(findings, self._graphs)
        is_unexplained = error is not None and not fatal
        raised_in = _origin_of_unexplained(error) if is_unexplained else None
        return Diagnosis(
            outcome=self._outcome(findings, fatal, error),
            findings=tuple(findings),
            graphs=tuple(graphs),
            tally=Tally(
                backwards=self._backwards_completed,
                writes=self._reader.write_count,
                steps=self._reader.step_count,
            ),
            ended_by=type(error).__name__ if is_unexplained else None,
            notes=() if fatal or self._reader.internal_errors.first else self.training.notes(),
            raised_in=raised_in or self._uncaught_origin,
        )

    def clean_graphs(self) -> Callable[[], tuple[Graph, ...]]:
        """A function that builds the first graph at each place. Few clean reports are opened, so that work waits."""
        snapshots = [snapshot for snapshot in self._first_graphs.values() if snapshot.roots]
        sources = self.sources
        return lambda: tuple(snapshot.to_graph(sources) for snapshot in snapshots)

    def fix_context(self, finding: Finding, graph: Graph | None) -> FixContext:
        context = self._fix_contexts.get(id(graph), FixContext())
        writes = self._write_notes.at(finding.mutation.site, self.sources)
        return replace(context, writes=writes, backwards_so_far=self._backwards_completed)

    def _builder(self, monitor: BackwardMonitor, effort: int = THOROUGH) -> FindingBuilder:
        names = Names.in_frames(running_frames(), effort)
        return FindingBuilder(self._reader, monitor.graph, monitor.call, self.sources, names, self._write_notes)

    def _builder_from_traceback(self, error: BaseException) -> FindingBuilder | None:
        """The builder for the innermost backward in an error's traceback, if its frame is still whole."""
        frames = [entry.tb_frame for entry in reversed(entries_of(error))]
        engine = next((frame for frame in frames if frame.f_code is RUN_BACKWARD_CODE), None)
        variables = locals_of(engine) if engine else None
        if not variables:
            return None
        outputs, retains_graph, inputs = backward_arguments(variables)
        call = BackwardCall(
            moment=Moment(self._reader.stack_of(error), self._reader.now()), retains_graph=retains_graph
        )
        live, names = LiveGraph(outputs, inputs), Names.in_frames(frames)
        return FindingBuilder(self._reader, live, call, self.sources, names, self._write_notes)

    def _keep_uncaught(self, findings: list[Finding]) -> None:
        if findings and not any(findings is each for each in self._uncaught):
            self._uncaught.append(findings)

    def _note_freeing(self, monitor: BackwardMonitor, is_first: bool) -> None:
        """Remember which backward frees this graph.

        The repeats at one place can go without stamps: they freed whatever bears no other's.
        """
        place = monitor.call.moment.stack
        if self._unstamped_place is None:
            self._unstamped_place = place
        if place is self._unstamped_place and not is_first:
            self._unstamped_calls.append(monitor.call)
        else:
            stamp(monitor.graph, monitor.call)

    def _backward_ended(
        self, monitor: BackwardMonitor, error: BaseException | None, failed_at: Moment | None
    ) -> Exception | None:
        """Explain what a backward met. Returns the error that it should raise under `strict`."""
        self.training.backward_ended(monitor.call, has_failed=error is not None)
        if error is None:
            self._backwards_completed += 1
        findings = self._explain_overwrites(monitor)
        if error is not None:
            if is_backward_error(error):
                self._backward_failed(monitor, error, failed_at)
            return None
        silent = [finding for finding in findings if finding.status == "silent"]
        if silent and self._on_silent:
            return self._on_silent(silent[0])
        return None

    def _explain_overwrites(self, monitor: BackwardMonitor) -> list[Finding]:
        """The findings for stale saves that did not stop their backward."""
        if not monitor.found:
            return []
        builder = self._builder(monitor)
        findings, graph = builder.explain(monitor.found, builder.snapshot(monitor.sound_saves))
        findings = self._keep_graph(builder, findings, graph, monitor.found)
        for finding in findings:
            self._overwrites.setdefault(finding.cause, finding)
            if finding.status == "raised":
                self._kept_going = True
        return findings

    def _backward_failed(self, monitor: BackwardMonitor, error: BaseException, failed_at: Moment | None) -> None:
        text = text_of(error).partition(" Hint:")[0]
        last = self._last_failure
        if last and last.text == text and last.tick > monitor.call.moment.tick:
            return  # it comes from a backward within this one, as under reentrant checkpointing
        # A loop that swallows the error meets it again at other versions, and one diagnosis serves for all.
        failed_place = failed_at.stack if failed_at else None
        key = (monitor.call.moment.stack, failed_place, re.sub(r"version \d+", "", text))
        findings = self._failures.get(key)
        if not findings:
            builder = self._builder(monitor)
            snapshot = builder.snapshot(monitor.sound_saves)
            findings = self._explain_failure(builder, snapshot, error, failed_at, monitor.infinity_from)
            note_failure(monitor.graph)
        self._failures[key] = findings
        self._last_failure = _Failure(text, findings, self._reader.now())
        if reaches_a_test_runner(monitor.call.moment.stack):
            self._keep_uncaught(findings)

    def _explain_failure(
        self,
        builder: FindingBuilder,
        snapshot: GraphSnapshot,
        error: BaseException,
        failed_at: Moment | None,
        infinity_from: dict[int, int],
    ) -> list[Finding]:
        """The findings for one of backward's errors."""
        if stale_message := read_stale(error):
            stale = find_stale(self._reader, builder.live, stale_message, failed_at, builder.names)
            return self._explain_stale(builder, snapshot, stale)
        if met_broken_view(error):
            stale = find_broken(self._reader, builder.live, builder.names)
            return self._explain_stale(builder, snapshot, stale) if stale else []
        graph = snapshot.to_graph(self.sources)
        if had_no_graph(error) or had_unused_input(error):
            return self._explain_cut(builder, graph, error)
        if nan_node := node_that_gave_nan(error):
            finding = nan_backward(builder, graph, failed_at, nan_node, infinity_from)
        else:
            finding = freed_graph(builder, graph, failed_at, list(self._unstamped_calls))
            if overwrites := self._explain_repeat(builder, snapshot, finding):
                return overwrites
        return self._keep_graph(builder, [replace(finding, message=text_of(error))], graph, found=[])

    def _explain_cut(self, builder: FindingBuilder, graph: Graph, error: BaseException) -> list[Finding]:
        finding, graph, cut = loss_without_graph(builder) if had_no_graph(error) else unused_input(builder, graph)
        self._graphs.append(graph)
        self._fix_contexts[id(graph)] = FixContext(cut=cut)
        self._note_failing_call(self._backwards_started - 1)
        number = len(self._graphs) - 1 if finding.cuts else None  # with no cut, there is nothing to draw
        return [replace(finding, message=text_of(error), graph=number)]

    def _explain_repeat(self, builder: FindingBuilder, snapshot: GraphSnapshot, freed: Finding) -> list[Finding]:
        """The overwrites at which an earlier backward of the same loss has stopped, having freed the way to them."""
        carrier = freed.carrier
        if carrier is None or not carrier.left_over or carrier.node not in builder.live.roots:
            return []
        stale = find_stale(self._reader, builder.live, None, None, builder.names)
        if not stale:
            return []
        first, *rest = self._explain_stale(builder, snapshot, stale)
        return [replace(first, message=None, partly_freed=True), *rest]

    def _explain_stale(
        self, builder: FindingBuilder, snapshot: GraphSnapshot, stale: list[StaleTensor]
    ) -> list[Finding]:
        """The findings for stale saves, the first of which stops backward."""
        first, *rest = stale
        found: list[tuple[StaleTensor, Status]] = [(first, "raised")]
        found += [(each, "waiting") for each in rest]
        findings, graph = builder.explain(found, snapshot)
        return self._keep_graph(builder, findings, graph, found)

    def _keep_graph(
        self,
        builder: FindingBuilder,
        findings: list[Finding],
        graph: Graph,
        found: Sequence[tuple[StaleTensor, Status]],
    ) -> list[Finding]:
        """Keep the graph of the latest backward, and return the findings with its number in them."""
        number = len(self._graphs)
        self._graphs.append(graph)
        self._fix_contexts[id(graph)] = gather_fix_context(
            graph=builder.live,
            call=builder.call,
            activity=self._reader.activity(),
            stale_tensors=[stale for stale, _ in found],
            footprints=self._footprints,
            sources=self.sources,
        )
        self._note_failing_call(self._backwards_started - 1)
        return [replace(finding, graph=number) for finding in with_steps_merged(findings, graph)]

    def _note_failing_call(self, number: int) -> None:
        self.failing_calls[number] = time.monotonic() - self._began

    def _findings_behind(self, error: BaseException | None) -> list[Finding]:
        """The findings that explain the error that ended the run."""
        last = self._last_failure
        if last and any(last.text in text_of(link) for link in causes_of(error)):
            return last.findings
        return []

    def _caught_findings(self, uncaught: list[list[Finding]]) -> Iterator[Finding]:
        """The overwrites behind errors that the program swallowed."""
        for findings in self._failures.values():
            if any(findings is each for each in uncaught):
                continue
            for finding in findings:
                if finding.kind in OVERWRITES:
                    yield replace(finding, status="caught") if finding.status == "raised" else finding

    def _outcome(self, findings: list[Finding], fatal: list[Finding], error: BaseException | None) -> Outcome:
        if fatal:
            return "error" if fatal[0].kind in OVERWRITES else "related"
        if findings:
            return "error" if self._kept_going else "silent"
        has_failed = error is not None or self._uncaught_origin is not None
        if has_failed or self._backwards_completed == 0 or self._reader.internal_errors.first:
            return "unchecked"
        return "clean"


def _origin_of_unexplained(error: BaseException | None) -> Origin | None:
    return origin_of(error) or ("unknown" if any(map(is_autograd_error, causes_of(error))) else None)


def _unwatched(finding: Finding, layers: tuple[str, ...]) -> Finding:
    """A finding as far as a traceback can vouch for it."""
    if finding.kind == "freed_graph":  # the failing backward has freed nodes too, which look no different
        finding = replace(finding, tensor=TensorFacts(), consumer=Consumer(), carrier=None, path=(), timeline=())
    if finding.kind in ("activation", "input"):
        finding = replace(finding, mutation=replace(finding.mutation, suspects=layers))
    return replace(finding, unwatched=True)


def _first_of_each_cause(findings: list[Finding]) -> list[Finding]:
    by_cause: dict[object, Finding] = {}
    for finding in findings:
        by_cause.setdefault(finding.cause, finding)
    return list(by_cause.values())


def _with_their_graphs(findings: list[Finding], graphs: list[Graph]) -> tuple[list[Finding], list[Graph]]:
    """The findings, renumbered to point into a list of only the graphs that they use; and that list."""
    new_numbers: dict[int, int] = {}
    renumbered = []
    for finding in findings:
        if finding.graph is not None:
            finding = replace(finding, graph=new_numbers.setdefault(finding.graph, len(new_numbers)))
        renumbered.append(finding)
    return renumbered, [graphs[number] for number in new_numbers]
