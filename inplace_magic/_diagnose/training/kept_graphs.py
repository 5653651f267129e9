"""The note on a list or a total that keeps each step's graph, so that memory grows.

Graphs that are collected for one backward are meant, and so are those within one step, and a buffer of bounded length.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from ..._compat.torch_private import is_in_backward, without_dispatch_modes, without_torch_function
from ..._facts import Growth, Note, Site
from ..._record.reader import CallStack, OptimizerStep, Reader, moment_of, running_frames
from ..._source.collecting import (
    additions_of,
    additions_to,
    container_of,
    has_a_limit,
    is_reset_now_and_then,
    is_trimmed,
)
from ..._source.tree import SyntaxNode, contains, loops_around, scope_of
from ..names.assignments import documents_around
from ..names.names import Names
from ..names.variables_in_use import variables_in_use
from ..sites.sites import Sources
from ..sites.user_lines import Line, lines_of
from .graph_holders import FEWEST_GRAPHS, GraphHolder, graph_holders
from .histories import Loss
from .record import TrainingRecord

_EFFORT = 400
_MOST_SEARCHES = 12
_LONG_RUN = 30  # graphs; a holder that is emptied now and then gets a note only if it grows as far as this


@dataclass
class _Sighting:
    """A holder as one search found it. Whether its graphs are meant is known only at the end of the check."""

    name: str
    paths: list[str]
    place: CallStack  # of the op whose results it holds
    growth: Growth
    places: list[CallStack]  # of the ops in one of its graphs, from the held result backwards
    steps: int  # between how many different optimizer steps they were made
    backwards: dict[CallStack, int]  # the same for the backward calls at each place
    is_in_eval_mode: bool
    has_every_visit: bool
    is_list: bool
    is_used: bool = False  # a later backward has gone through its last graph

    def note_use(self, gradients: object) -> None:
        self.is_used = True


class KeptGraphs:
    """Searches the variables when nodes pile up, and judges at the end what it has found."""

    def __init__(self, record: TrainingRecord, reader: Reader, sources: Sources) -> None:
        self._record = record
        self._reader = reader
        self._sources = sources
        self._searched: set[tuple[int, int]] = set()
        self._sightings: list[_Sighting] = []

    def look_in_loop(self, stack: CallStack) -> None:
        """A function's variables are gone by the end of the check. All the ops of one iteration share a search."""
        iteration = stack.visits, self._reader.step_count
        if iteration not in self._searched and len(self._searched) < _MOST_SEARCHES and not is_in_backward():
            self._searched.add(iteration)
            self._look(Names.in_use(running_frames(), _EFFORT))

    def look_at_end(self, scopes: Iterable[dict[str, object]]) -> None:
        if self._reader.may_keep_graphs():
            with without_torch_function():
                self._look(Names(map(variables_in_use, scopes), _EFFORT))

    def notes(self, error: BaseException | None) -> list[Note]:
        """`error` is what ended the run. Unless memory ran out, it may have come before a backward that was due."""
        is_cut_short = error is not None and not isinstance(error, torch.OutOfMemoryError)
        places_of_losses: defaultdict[CallStack, set[CallStack]] = defaultdict(set)
        for loss in self._record.losses if self._sightings else ():
            places_of_losses[loss.stack].update(_places_in(loss))
        used = {each.place for each in self._sightings if each.is_used}

        notes = []
        for sighting in sorted(self._sightings, key=lambda each: -each.growth.graphs):
            losses = [stack for stack, places in places_of_losses.items() if not places.isdisjoint(sighting.places)]
            if losses:
                is_in_loss = sighting.growth.is_total and any(sighting.place in places_of_losses[s] for s in losses)
                is_needless = self._outlasts_steps(sighting, losses) and not is_in_loss
            else:
                is_evaluation = sighting.is_in_eval_mode or bool(self._record.losses) or error is not None
                is_unused = sighting.place not in used and sighting.growth.saved_bytes > 0
                is_needless = is_evaluation and is_unused and not is_cut_short and not self._is_rollout(sighting)
            if is_needless and (note := self._note(sighting, has_backward=bool(losses))):
                if sighting.growth.is_total and losses:
                    # A loss layer that is made anew in each epoch has new places, with the same calls.
                    in_loss = {place.calls for place in places_of_losses[losses[0]]}
                    term = next(place for place in sighting.places if place.calls in in_loss)
                    note = replace(note, computed=self._sources.of(term))
                notes.append(note)
        return [note for note in notes if note.site] or notes[:1]

    def _outlasts_steps(self, sighting: _Sighting, losses: list[CallStack]) -> bool:
        """Whether the graphs are from many steps, and from many calls of each backward that reaches their lines."""
        counts = [sighting.backwards.get(stack, 1) for stack in losses]
        if self._reader.step_count:
            counts.append(sighting.steps)
        return min(counts) >= FEWEST_GRAPHS

    def _is_rollout(self, sighting: _Sighting) -> bool:
        """Whether the values were gathered for one update, and went into its loss without their graphs."""
        if sighting.steps >= FEWEST_GRAPHS:
            return False
        cuts = [cut for cut in self._reader.cut_places() if cut.entered_graph]
        return any(node.moment and node.moment.stack is sighting.place for cut in cuts for node in cut.behind())

    def _look(self, names: Names) -> None:
        with without_dispatch_modes():
            for holder in graph_holders(names, since=self._reader.started):
                nodes = holder.last_step()
                places = [moment.stack for moment in map(moment_of, nodes) if moment]
                sighting = self._sighting(holder, holder.growth(nodes), places)
                nodes[0].register_prehook(sighting.note_use)
                self._sightings.append(sighting)

    def _sighting(self, holder: GraphHolder, growth: Growth, places: list[CallStack]) -> _Sighting:
        made = [moment.tick for _, moment in holder.results]
        steps: list[int] = []
        backwards: defaultdict[CallStack, list[int]] = defaultdict(list)
        for event in self._reader.activity():
            (steps if isinstance(event, OptimizerStep) else backwards[event.moment.stack]).append(event.moment.tick)
        layers = [layer for place in places if (layer := place.live_module()) is not None]
        return _Sighting(
            name=holder.name,
            paths=holder.paths,
            place=holder.place,
            growth=growth,
            places=places,
            steps=_intervals_with(made, steps),
            backwards={stack: _intervals_with(made, ticks) for stack, ticks in backwards.items()},
            is_in_eval_mode=any(vars(layer).get("training") is False for layer in layers),
            is_list=holder.is_list,
            has_every_visit=len(made) >= holder.place.visits - 1,
        )

    def _note(self, sighting: _Sighting, has_backward: bool) -> Note | None:
        """None where the source shows that the holder cannot grow far, or is there for a backward."""
        computed = self._sources.of(sighting.place)
        lines = lines_of(sighting.place, tick=0)
        site: Site | None = computed
        adding: SyntaxNode | None = next((line.statement for line in lines), None)
        if not sighting.growth.is_total:
            trees = [document.tree for document in documents_around(sighting.place)]
            adding = _adding_line(sighting, trees)
            paths = [*sighting.paths, *container_of(adding)]
            if any(is_trimmed(path, tree) for path in paths for tree in trees):
                return None
            if adding is not None and has_a_limit(adding, sighting.is_list):
                return None
            site = self._sources.of_syntax(adding) if adding else None
        if adding is None and not (has_backward and sighting.has_every_visit):
            return None
        if adding is not None and not has_backward and self._also_trains(lines, scope_of(adding)):
            return None
        is_reset = adding is not None and any(is_reset_now_and_then(path, adding) for path in sighting.paths)
        if is_reset and sighting.growth.graphs < _LONG_RUN:
            return None
        return Note(
            kind="kept_graph",
            site=site,
            cause="after_backward" if has_backward else "no_backward",
            variable=sighting.name,
            computed=None if sighting.growth.is_total else computed,
            growth=sighting.growth,
        )

    def _also_trains(self, lines: list[Line], scope: SyntaxNode) -> bool:
        """Whether the line of this scope that computes the values also computes a loss, for another caller."""
        calls = {line.call for line in lines if line.statement and scope_of(line.statement) is scope}
        places = {place for loss in self._record.losses for place in _places_in(loss)}
        return any(calls.intersection(place.calls) for place in places)


def _places_in(loss: Loss) -> set[CallStack]:
    """Those of the ops in a loss's first graph. A leaf's node may be left from any other graph."""
    graph = loss.graph
    return {moment.stack for number, moment in enumerate(graph.moments) if moment and number not in graph.leaves}


def _intervals_with(made: list[int], events: list[int]) -> int:
    """In how many of the intervals between some events something was made."""
    events = sorted(events)
    return len({bisect.bisect(events, tick) for tick in made})


def _adding_line(sighting: _Sighting, trees: Iterable[SyntaxNode]) -> SyntaxNode | None:
    """What adds to a container. Of several candidates, only one in the loop that computes the values will do."""
    by_tree = ([each for path in sighting.paths for each in additions_to(path, tree)] for tree in trees)
    candidates = list(dict.fromkeys(next(filter(None, by_tree), [])))
    running = [line.statement for line in lines_of(sighting.place, tick=0) if line.statement]
    if not candidates:  # a function has returned the container, which has another name there
        results = [line.expression for line in lines_of(sighting.place, tick=0) if line.expression]
        candidates = [each for result in results for each in additions_of(result)]
    loops = [loop for statement in running for loop in loops_around(statement)]
    for around in (*loops, *map(scope_of, running)):
        if near := [each for each in candidates if contains(around, each)]:
            return near[0] if len(near) == 1 else None
    return candidates[0] if len(candidates) == 1 else None
