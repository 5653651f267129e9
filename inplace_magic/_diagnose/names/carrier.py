"""Finds the tensor through which a loss reaches an older graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..._facts import Carrier, Site
from ..._record.reader import Moment
from ..._source.compiled_code import origin_of
from ..._source.dataflow import assigned, reads_path
from ..._source.rebinding import assignments_between, assigns, replaces
from ..._source.tree import is_simple
from ..graph.live_graph import LiveGraph
from ..sites.sites import Sources
from ..sites.user_lines import Line, lines_of
from .names import Names
from .results import receivers_of


class _Handover(NamedTuple):
    """A variable that a statement around the old op assigns, and a statement around the new op reads."""

    variable: str
    writer: Line
    reader: Line


class Carriers:
    """Names the results in one graph, each with the line that gave it that name."""

    def __init__(self, live: LiveGraph, backward: Moment, names: Names, sources: Sources) -> None:
        self._live = live
        self._backward = backward
        self._names = names
        self._sources = sources

    def find(self, path: list[int], is_old: Callable[[int], bool]) -> Carrier | None:
        """The result of the first old node on a path from the loss; None if no node on it is old."""
        crossing = next((position for position, number in enumerate(path) if is_old(number)), None)
        if crossing is None:
            return None
        if crossing == 0:
            return self._named_part_of_loss(path)
        old, new = path[crossing], path[crossing - 1]
        if handover := _find_handover(self._lines(old), self._lines(new)):
            return Carrier(
                name=handover.variable,
                made=self._site_of_target(handover.writer),
                used=self._sources.of_call(handover.reader.call),
                node=old,
            )
        return self.result_of(old, new)

    def nearest_named(self, path: list[int], loss: str | None) -> Carrier | None:
        """The named result that is closest to the end of a path, for when the order of events was not observed."""
        for user, number in reversed(list(itertools.pairwise(path))):
            if (name := self._name(number, user)) not in (None, loss):
                return Carrier(name=name, node=number)
        return None

    def result_of(self, number: int, user: int | None) -> Carrier:
        """The result of a node that another node uses; with no user, the loss."""
        return self.called(self._name(number, user), number, user)

    def called(self, name: str | None, number: int, user: int | None = None) -> Carrier:
        """The result of a node, under a name that is known to hold it."""
        assigning = self._line_assigning(name, number, user) if name else None
        made = self._site_of_target(assigning) if assigning else self._sources.at(self._live.moments[number])
        return Carrier(
            name=name,
            made=made,
            used=None if user is None else self._sources.at(self._live.moments[user]),
            node=number,
            is_named_elsewhere=bool(name and made and not assigning),
        )

    def _named_part_of_loss(self, path: list[int]) -> Carrier:
        """The first result on the path that has another name than the loss; failing that, the loss.

        The name must be one that the loss's own lines can see. A layer's local would not lead the reader to the loss.
        """
        loss = self._name(path[0], None)
        for user, number in itertools.pairwise(path):
            if (name := self._name(number, user, seen_by=path[0])) not in (None, loss):
                return replace(self.called(name, number, path[0]), used=None)
        return self.called(loss, path[0])

    def _name(self, number: int, user: int | None, seen_by: int | None = None) -> str | None:
        """A path that leads to a result now, or a variable that received it and that its user could see.

        With `seen_by`, it is the lines of that node that must see the variable.
        """
        reader = user if seen_by is None else seen_by
        output = self._live.nodes[number], output_used(self._live, number, user)
        held = self._names.best(self._names.by_output.get(output))
        if held and (not held.isidentifier() or self._line_assigning(held, number, reader)):
            return held
        readers = self._readers(reader)
        received = (each.name for each in receivers_of(self._live, number) if _can_pass(each.name, each.line, readers))
        return next(received, held)  # that may be a helper's parameter

    def _line_assigning(self, name: str, number: int, user: int | None) -> Line | None:
        """Among the lines that were running as a node was made, the one that assigns this name."""
        readers = self._readers(user)
        for line in reversed(self._lines(number)):
            stored = _assigned_on(line)
            if "." in name and name.rpartition(".")[2] in {each.rpartition(".")[2] for each in stored if "." in each}:
                return line  # it is `self.state` there, and `model.state` here
            is_stored = name in stored or (line.statement is not None and assigns(line.statement, name))
            if is_stored and any(map(line.in_same_function, readers)):
                return line
        return None

    def _site_of_target(self, line: Line) -> Site:
        """The first line of an assignment, which may go on over several."""
        site, statement = self._sources.of_call(line.call), line.statement
        version = origin_of(line.call).version
        if statement is None or version is None or statement.lineno == site.line:
            return site
        return replace(site, line=statement.lineno, code=version.line(statement.lineno).strip(), underline=None)

    def _readers(self, user: int | None) -> list[Line]:
        """The lines whose variables the report may speak of: those that used a result, and those of the backward."""
        return [*([] if user is None else self._lines(user)), *lines_of(self._backward.stack, self._backward.tick)]

    def _lines(self, number: int) -> list[Line]:
        moment = self._live.moments[number]
        return lines_of(moment.stack, moment.tick) if moment else []


def output_used(live: LiveGraph, number: int, user: int | None) -> int:
    """Which of a node's results another node took."""
    edges = () if user is None else live.nodes[user].next_functions
    return next((output for node, output in edges if node is live.nodes[number]), 0)


def _find_handover(writers: list[Line], readers: list[Line]) -> _Handover | None:
    # The outermost statement is where a loop hands a value from one pass to the next.
    for reader in reversed(readers):
        if reader.statement is None or not is_simple(reader.statement):
            continue
        for writer in writers:
            shared = [variable for variable in _assigned_on(writer) if reads_path(reader.statement, variable)]
            if len(shared) != 1:
                continue
            variable = shared.pop()
            if _can_pass(variable, writer, [reader]):
                return _Handover(variable, writer, reader)
    return None


def _can_pass(variable: str, writer: Line, readers: list[Line]) -> bool:
    """Whether what one line assigns to a variable may still be in it on the first of the readers that can see it."""
    reader = next(filter(writer.in_same_function, readers), None)
    if reader is None:
        return "." in variable
    if writer.statement is None or reader.statement is None:
        return True
    between = assignments_between(writer.statement, reader.statement, variable)
    if between is None:  # the function has been called again, and its locals are new
        return writer.is_top_level or not writer.owns(variable)
    return not any(replaces(each, variable, writer.statement) for each in between)


def _assigned_on(line: Line) -> set[str]:
    """The variables that a line assigns; none for the header of a block."""
    return assigned(line.statement) if line.statement and is_simple(line.statement) else set()
