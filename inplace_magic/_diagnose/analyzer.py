"""Follows one check: examines each backward as it happens, and hands each error to the finder of its kind."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from torch import Tensor

from .._compat.torch_private import RUN_BACKWARD_CODE, backward_arguments, without_torch_function
from .._facts import (
    KINDS,
    Caveat,
    Diagnosis,
    Finding,
    FixContext,
    Graph,
    Tally,
    with_steps_merged,
)
from .._record.reader import BackwardCall, CallStack, Moment, Reader, running_frames
from .._util.modules import modules_in
from .._util.tracebacks import causes_of, entries_of
from . import finders
from .backward.facts_for_fixes import Footprint, gather_fix_context
from .backward.finding_builder import FindingBuilder
from .backward.graph_snapshot import GraphSnapshot, SoundSaves
from .backward.monitor import BackwardMonitor
from .errors.failures import EarlierInfinities, Explanation, FailedBackward, FailedForward
from .errors.nan_origin import refused_nan
from .errors.wrapped_errors import where_raised
from .finders.freed_graph import stamp
from .finding_log import ExplainedError, FindingLog
from .graph.live_graph import LiveGraph
from .graph.torch_messages import (
    KnownError,
    read_backward_error,
    read_forward_error,
    text_of,
)
from .names.left_over import note_failure, note_holders
from .names.names import GLANCE, Names
from .names.variables_in_use import variables_in_use
from .names.write_facts import WriteNotes
from .overwrites.caveats import find_caveats, has_other_parameters
from .sites.catching import reaches_a_test_runner
from .sites.scopes import locals_of
from .sites.sites import Sources
from .training.watch import TrainingWatch

_FINDERS = modules_in(finders)
_MOST_GRAPH_SNAPSHOTS = 4
_MOST_UNSTAMPED = 1_000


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
        self._infinite_gradient: Moment | None = None
        self._log = FindingLog()
        self._caveats: dict[str, Caveat] = {}  # by reason
        self._fix_contexts: dict[int, FixContext] = {}  # by the id of a graph
        self._write_notes = WriteNotes()
        self.training = TrainingWatch(reader, self.sources)
        self._footprints: dict[CallStack, Footprint] = {}

    def note_variables(self, scopes: Iterable[dict[str, object]]) -> None:
        """Note which of the variables that the check starts with hold a graph."""
        with without_torch_function():
            note_holders(Names(map(variables_in_use, scopes), GLANCE), self._reader.started)

    def array_addresses(self) -> list[int]:
        """Where the NumPy arrays in the program's variables start."""
        return [array.ctypes.data for array in Names.in_use(running_frames(), GLANCE).arrays()]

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
            names = Names.in_use(running_frames(), GLANCE)
            snapshot = GraphSnapshot(monitor.graph, names, SoundSaves(monitor.graph, names), call.moment)
            self._first_graphs[call.moment.stack] = snapshot
            monitor.sound_saves = snapshot.saves
        self.training.backward_starts(monitor, names)
        if not call.retains_graph:
            self._note_freeing(monitor, is_first)
        if is_first:
            for caveat in find_caveats(self._reader, monitor.graph, self.sources):
                self._caveats.setdefault(caveat.reason, caveat)
        if call.recomputes and call.recomputes.visit == 1 and has_other_parameters(call.recomputes, monitor.graph):
            self._note_swapped_layer(call.recomputes)
        if is_first or self._reader.may_have_escapes():
            monitor.look_for_silent_writes()
        if self._reader.checks_nan:
            monitor.look_for_infinities()
        return monitor

    def examine(self, error: BaseException) -> None:
        """Look at an error that has left the checked code, while its traceback still holds our frames."""
        if where_raised(error):  # its frames lead to the line that passed it on, which is innocent
            return
        with without_torch_function():
            for link in causes_of(error):
                if any(finding.is_overwrite for finding in self._log.findings_behind(link)):
                    continue  # backward raised it
                self.training.non_leaves.look_at_error(link, self._reader)
                if findings := self._explain_forward_error(link):
                    self._log.last_error = ExplainedError(text_of(link), findings, self._reader.now())
                    self._note_failing_call(self._backwards_started)  # the one that this forward was leading to

    def examine_unchecked(self, error: BaseException) -> None:
        """Look at an error from code that ran unchecked. The frames of its traceback still hold the graph."""
        if where_raised(error):
            return
        with without_torch_function():
            for link in causes_of(error):
                known = read_backward_error(link)
                if known and (builder := self._builder_from_traceback(link)):
                    failure = FailedBackward(link, known, builder, builder.snapshot(), is_watched=False)
                    findings = self._keep(builder, _finder_of(known).find(failure))
                    findings = [replace(finding, unwatched=True) for finding in findings]
                    self._log.last_error = ExplainedError(known.text, findings, self._reader.now())

    def note_uncaught(self, error: BaseException) -> None:
        """Note an error that the host has shown, as `%run` does."""
        self._log.note_uncaught(error)

    def conclude(self, error: BaseException | None) -> Diagnosis:
        """The verdict, given what ended the run. A clean run's graphs come from `clean_graphs`."""
        self.training.close()
        if swapped := self._reader.swapped_layer():
            self._note_swapped_layer(swapped)
        is_complete = not self._reader.internal_errors.first
        diagnosis = self._log.diagnosis(error, has_checked=is_complete and self._backwards_completed > 0)
        if is_complete and not self._log.fatal_findings(error):
            diagnosis = replace(diagnosis, notes=self.training.notes(error))
        tally = Tally(self._backwards_completed, writes=self._reader.write_count, steps=self._reader.step_count)
        return replace(diagnosis, tally=tally, caveats=tuple(self._caveats.values()))

    def clean_graphs(self) -> Callable[[], tuple[Graph, ...]]:
        """A function that builds the first graph at each place. Few clean reports are opened, so that work waits."""
        snapshots = [snapshot for snapshot in self._first_graphs.values() if snapshot.roots]
        sources = self.sources
        return lambda: tuple(snapshot.to_graph(sources) for snapshot in snapshots)

    def fix_context(self, finding: Finding, graph: Graph | None) -> FixContext:
        context = self._fix_contexts.get(id(graph), FixContext())
        writes = self._write_notes.at(finding.mutation.site, self.sources)
        return replace(context, writes=writes, backwards_so_far=self._backwards_completed)

    def _explain_forward_error(self, error: BaseException) -> list[Finding]:
        known = read_forward_error(error)
        if known is None or error.__traceback__ is None:
            refused = refused_nan(error, self._reader, self.sources, self._earlier_infinities())
            return [refused] if refused else []
        found = _finder_of(known).find(FailedForward(error, known, self._reader, self.sources))
        return [found] if isinstance(found, Finding) else self._with_graph(found)

    def _earlier_infinities(self) -> EarlierInfinities:
        return EarlierInfinities(gradient=self._infinite_gradient, loss=self.training.nan_loss.origin)

    def _builder(self, monitor: BackwardMonitor) -> FindingBuilder:
        names = Names.in_frames(running_frames())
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
            if self._reader.checks_nan:
                self.training.nan_loss.look_at(monitor)
            if monitor.infinity_from:
                self._infinite_gradient = monitor.source_of_infinite_gradient()
        findings = self._explain_overwrites(monitor)
        if error is not None:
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
        findings = self._keep(builder, Explanation(findings, graph, [stale for stale, _ in monitor.found]))
        self._log.add_survived(findings)
        return findings

    def _backward_failed(self, monitor: BackwardMonitor, error: BaseException, failed_at: Moment | None) -> None:
        known = read_backward_error(error)
        if known is None:
            return
        text = known.text.partition(" Hint:")[0]
        last = self._log.last_error
        if last and last.text == text and last.tick > monitor.call.moment.tick:
            return  # it comes from a backward within this one, as under reentrant checkpointing
        # A loop that swallows the error meets it again at other versions, and one diagnosis serves for all.
        failed_place = failed_at.stack if failed_at else None
        key = (monitor.call.moment.stack, failed_place, re.sub(r"version \d+", "", text))
        findings = self._log.failures.get(key)
        if not findings:
            builder = self._builder(monitor)
            failure = FailedBackward(
                error=error,
                known=known,
                builder=builder,
                snapshot=builder.snapshot(monitor.sound_saves),
                failed_at=failed_at,
                infinity_from=monitor.infinity_from,
                earlier=self._earlier_infinities(),
                unstamped_calls=list(self._unstamped_calls),
            )
            findings = self._keep(builder, _finder_of(known).find(failure))
            note_failure(monitor.graph)
        self._log.failures[key] = findings
        self._log.last_error = ExplainedError(text, findings, self._reader.now())
        if reaches_a_test_runner(monitor.call.moment.stack):
            self._log.add_uncaught(findings)

    def _keep(self, builder: FindingBuilder, explanation: Explanation) -> list[Finding]:
        """Keep the graph of the latest backward, and return the findings with its number in them."""
        findings, graph = list(explanation.findings), explanation.graph
        if findings:
            self._note_failing_call(self._backwards_started - 1)
        if graph is None:
            return findings
        number = self._log.add_graph(graph)
        self._fix_contexts[id(graph)] = explanation.fix_context or gather_fix_context(
            graph=builder.live,
            call=builder.call,
            activity=self._reader.activity(),
            stale_tensors=list(explanation.stale),
            footprints=self._footprints,
            sources=self.sources,
        )
        return [replace(finding, graph=number) for finding in with_steps_merged(findings, graph)]

    def _with_graph(self, explanation: Explanation) -> list[Finding]:
        """The same for a graph that no running backward has."""
        number = None if explanation.graph is None else self._log.add_graph(explanation.graph)
        return [replace(finding, graph=number) for finding in explanation.findings]

    def _note_swapped_layer(self, moment: Moment) -> None:
        self._caveats.setdefault("swapped_layer", Caveat("swapped_layer", self.sources.of(moment.stack)))

    def _note_failing_call(self, number: int) -> None:
        self.failing_calls[number] = time.monotonic() - self._began


def _finder_of(known: KnownError) -> ModuleType:
    is_overwrite = KINDS[known.kind].family == "overwrite"
    return _FINDERS["overwrite" if is_overwrite else known.kind]
