"""The order of the forwards, writes, backwards and steps around a finding."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import replace

from .._facts import Event, Finding, Graph
from .._record.reader import (
    BackwardCall,
    OptimizerStep,
    Write,
)
from .names import Names
from .sites import Sources

_MOST_EVENTS = 12


def optimizer_name(step: OptimizerStep, names: Names) -> str:
    return names.best(step.optimizer()) or step.optimizer_type


def build_timeline(
    finding: Finding,
    graph: Graph,
    culprit: int | None,
    writes: list[Write],
    activity: Iterable[OptimizerStep | BackwardCall],
    call: BackwardCall,
    names: Names,
    sources: Sources,
) -> tuple[Event, ...]:
    """`culprit` is the tick of the blamed event, and `writes` are the known writes to the finding's tensor."""
    ticks = [node.tick for node in graph.nodes if node.tick]
    start = min([*ticks, culprit or call.moment.tick])
    saved_at = graph.nodes[finding.path[-1]].tick if finding.path else None
    events = [_action(entry, names, sources) for entry in activity if start <= entry.moment.tick < call.moment.tick]
    steps = {event.ticks[0] for event in events}
    for write in writes:
        if (write.tick >= (saved_at or start) or write.moment.tick == culprit) and write.tick not in steps:
            events.append(_write(write, names, sources))
    events += _forwards(graph, events, saved_at)
    events = [replace(e, role="overwritten") if culprit in e.ticks and e.kind != "forward" else e for e in events]
    events.sort(key=lambda event: (event.ticks[1], event.kind != "forward"))
    events.append(replace(_action(call, names, sources), role="needed"))
    return _shortened(_with_versions(events, writes, finding))


def _action(entry: OptimizerStep | BackwardCall, names: Names, sources: Sources) -> Event:
    site, tick = sources.at(entry.moment), entry.moment.tick
    if isinstance(entry, OptimizerStep):
        return Event("step", f"{optimizer_name(entry, names)}.step()", (tick, tick), site)
    return Event("backward", site.expression if site else "backward", (tick, tick), site)


def _write(write: Write, names: Names, sources: Sources) -> Event:
    ticks = (min(write.tick, write.moment.tick), write.moment.tick)
    if write.route == "numpy":
        return Event("write", "NumPy write", ticks)
    if write.step and write.step.moment is write.moment:
        return _action(write.step, names, sources)
    site = sources.at(write.moment)
    return Event("write", site.expression if site else write.op, ticks, site)


def _forwards(graph: Graph, others: list[Event], saved_at: int | None) -> list[Event]:
    """One event for each run of nodes between two other events; the saving op is a run of its own."""
    taken = {event.ticks[1] for event in others if event.kind == "write" and event.site} - {saved_at}
    cuts = sorted([*(event.ticks[1] for event in others), *([saved_at - 0.5, saved_at + 0.5] if saved_at else [])])
    nodes = [node for node in reversed(graph.nodes) if node.tick and node.tick not in taken]
    nodes.sort(key=lambda node: node.tick or 0)
    events = []
    for _, members in itertools.groupby(nodes, lambda node: bisect.bisect_left(cuts, node.tick or 0)):
        run = list(members)
        last = next((node for node in reversed(run) if node.label), run[-1])
        site = None if last.site is None else graph.sites[last.site]
        ticks = (run[0].tick or 0, run[-1].tick or 0)
        if ticks[0] == saved_at:
            events.append(
                Event("forward", last.module or (site.expression if site else last.name), ticks, site, role="saved")
            )
        else:
            events.append(Event("forward", f"forward to {last.label}" if last.label else "forward", ticks, site))
    return events


def _with_versions(events: list[Event], writes: list[Write], finding: Finding) -> list[Event]:
    """From the save on. A write that torch did not count leaves the version as it was."""
    saved, current = finding.tensor.saved_version, finding.tensor.current_version
    if saved is None or current is None:
        return events
    after = {
        write.moment.tick: write.after for write in writes if write.route is None and saved < write.after <= current
    }
    version = None if any(event.role == "saved" for event in events) else saved
    result = []
    for event in events:
        if event.role == "saved":
            version = saved
        elif event.role == "needed":
            version = current
        elif event.kind != "forward":
            version = after.get(event.ticks[1], version)
        result.append(replace(event, version=version))
    return result


def _shortened(events: list[Event]) -> tuple[Event, ...]:
    if len(events) <= _MOST_EVENTS:
        return tuple(events)
    near = {position + offset for position, event in enumerate(events) if event.role for offset in (-1, 0, 1)}
    result = []
    for is_near, members in itertools.groupby(enumerate(events), lambda entry: entry[0] in near):
        run = [event for _, event in members]
        if is_near or len(run) == 1:
            result += run
        else:
            ticks = (run[0].ticks[0], run[-1].ticks[1])
            result.append(Event("forward", f"{len(run):,} more events", ticks, None, run[-1].version, count=len(run)))
    return tuple(result)
