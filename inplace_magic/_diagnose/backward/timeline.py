"""The order of the forwards, writes, backwards and steps around a finding."""

from __future__ import annotations

import itertools
from dataclasses import replace

from ..._facts import Event, Finding, Graph
from ..._record.reader import BackwardCall, OptimizerStep, Write
from ..names.names import Names
from ..sites.sites import Sources
from .forward_runs import ForwardRuns, Run

_MOST_EVENTS = 12


class TimelineBuilder:
    """Builds the timelines that end in one backward call."""

    def __init__(
        self, call: BackwardCall, activity: list[OptimizerStep | BackwardCall], names: Names, sources: Sources
    ) -> None:
        self._call = call
        self._activity = activity
        self._names = names
        self._sources = sources
        self._runs: ForwardRuns | None = None  # of the latest graph, which its findings share

    def around(self, finding: Finding, graph: Graph, culprit: int | None, writes: list[Write]) -> tuple[Event, ...]:
        """A finding's timeline. `culprit` is the tick of the blamed event; `writes` are those to its tensor."""
        end = self._call.moment.tick
        if self._runs is None or self._runs.graph is not graph:
            self._runs = ForwardRuns(graph)
        start = min([*self._runs.ticks[:1], culprit or end])
        saved_at = graph.nodes[finding.path[-1]].tick if finding.path else None

        events = [self._action(entry) for entry in self._activity if start <= entry.moment.tick < end]
        action_ticks = {event.ticks[0] for event in events}
        for write in writes:
            matters = write.tick >= (saved_at or start) or write.moment.tick == culprit
            if matters and write.tick not in action_ticks:
                events.append(self._write(write))
        events = [replace(event, role="overwritten") if culprit in event.ticks else event for event in events]
        events += _forwards(self._runs, events, saved_at)

        events.sort(key=lambda event: (event.ticks[1], event.kind != "forward"))
        events.append(replace(self._action(self._call), role="needed"))
        return _shortened(_with_versions(events, writes, finding))

    def _action(self, entry: OptimizerStep | BackwardCall) -> Event:
        site = self._sources.at(entry.moment)
        ticks = (entry.moment.tick, entry.moment.tick)
        if isinstance(entry, OptimizerStep):
            return Event("step", label=f"{self._names.of_optimizer(entry)}.step()", ticks=ticks, site=site)
        return Event("backward", label=site.expression if site else "backward", ticks=ticks, site=site)

    def _write(self, write: Write) -> Event:
        ticks = (min(write.tick, write.moment.tick), write.moment.tick)
        if write.route == "numpy":
            return Event("write", label="NumPy write", ticks=ticks)
        if write.step and write.step.moment is write.moment:
            return self._action(write.step)
        site = self._sources.at(write.moment)
        return Event("write", label=site.expression if site else write.op, ticks=ticks, site=site)


def _forwards(runs: ForwardRuns, others: list[Event], saved_at: int | None) -> list[Event]:
    """One event for each run of nodes between two other events; the saving op is a run of its own."""
    shown_as_writes = {event.ticks[1] for event in others if event.kind == "write" and event.site} - {saved_at}
    cuts: list[float] = [event.ticks[1] for event in others]
    if saved_at:
        cuts += [saved_at - 0.5, saved_at + 0.5]
    return [_forward(runs.graph, run, saved_at) for run in runs.between(cuts, left_out=shown_as_writes)]


def _forward(graph: Graph, run: Run, saved_at: int | None) -> Event:
    """The event for a run of nodes, which goes by the last one that has a name."""
    ticks, last = run
    site = None if last.site is None else graph.sites[last.site]
    if ticks[0] == saved_at:
        op = site.expression if site else last.name
        return Event("forward", label=last.module or op, ticks=ticks, site=site, role="saved")
    return Event("forward", label=f"forward to {last.label}" if last.label else "forward", ticks=ticks, site=site)


def _with_versions(events: list[Event], writes: list[Write], finding: Finding) -> list[Event]:
    """The events with the tensor's version, from the save on. A write that torch did not count leaves it as it was."""
    saved, current = finding.tensor.saved_version, finding.tensor.current_version
    if saved is None or current is None:
        return events
    version_after = {}  # by tick
    for write in writes:
        if write.route is None and saved < write.after <= current:
            version_after[write.moment.tick] = write.after

    shows_save = any(event.role == "saved" for event in events)
    version = None if shows_save else saved
    result = []
    for event in events:
        if event.role == "saved":
            version = saved
        elif event.role == "needed":
            version = current
        elif event.kind != "forward":
            version = version_after.get(event.ticks[1], version)
        result.append(replace(event, version=version))
    return result


def _shortened(events: list[Event]) -> tuple[Event, ...]:
    """A long timeline with only the events that have a role and their neighbours; one event counts each other run."""
    if len(events) <= _MOST_EVENTS:
        return tuple(events)
    kept: set[int] = set()
    for position, event in enumerate(events):
        if event.role:
            kept.update((position - 1, position, position + 1))

    result = []
    for is_kept, positions in itertools.groupby(range(len(events)), key=lambda position: position in kept):
        run = [events[position] for position in positions]
        if is_kept or len(run) == 1:
            result += run
            continue
        summary = Event(
            "forward",
            label=f"{len(run):,} more events",
            ticks=(run[0].ticks[0], run[-1].ticks[1]),
            version=run[-1].version,
            count=len(run),
        )
        result.append(summary)
    return tuple(result)
