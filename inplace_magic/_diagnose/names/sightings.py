"""Judges whether a name means one tensor on the lines that a report quotes.

The run shows the tensor under a name at a few lines only. The source tells how far from there the name keeps it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._facts import Reference
from ..._source.rebinding import assignments_before, assignments_between, assigns
from ..._source.spelling import argument_spelled
from ..._util.paths import root_name
from ..sites.calls import MOST_CALLERS
from ..sites.user_lines import Line


class Sighting(NamedTuple):
    """A name that had the tensor as a line began."""

    name: str
    line: Line
    is_assigned: bool = False  # it is that line which gave it the tensor

    def reaches(self, line: Line) -> bool:
        """Whether the name also has the tensor on another line of its scope, as that begins or once it has run."""
        seen_at, statement = self.line.statement, line.statement
        if seen_at is None or statement is None or seen_at is statement:
            return True
        if line.tick < self.line.tick:
            return not self.is_assigned and assignments_between(statement, seen_at, self.name) == []
        is_kept = self.is_assigned or not assigns(seen_at, self.name)
        return is_kept and assignments_between(seen_at, statement, self.name) == []


def sightings_of(references: Iterable[Reference], lines: list[Line]) -> Iterator[Sighting]:
    """Places each path that was found in the running frames on its frame's line."""
    for reference in references:
        frame = reference.frame
        for line in lines:
            is_its_frame = (line.call.code.co_filename, line.call.line) == (frame.filename, frame.line)
            if is_its_frame or (frame.line is None and line.is_top_level):
                yield Sighting(reference.path, line)
                break


class Meanings:
    """What is known of one tensor's names on the lines that saved, overwrote and needed it."""

    def __init__(
        self,
        sightings: Iterable[Sighting],
        saving: list[Line],
        writing: list[Line],
        needing: list[Line],
        is_write_seen: bool,
    ) -> None:
        """`is_write_seen` says that the sightings have every variable that held the tensor at the write."""
        self._sightings = list(sightings)
        self._saving = saving
        self._writing = writing
        self._needing = needing
        self._is_write_seen = is_write_seen

    def misleads(self, name: str) -> bool:
        """Whether a reader who looks for the name on those lines would find another tensor."""
        quoted = [line for lines in (self._saving, self._writing, self._needing) for line in lines[: 1 + MOST_CALLERS]]
        if any(line.mentions(name) and not self._holds(name, line) for line in quoted):
            return True
        if any(_has_value(root_name(name), line) and not self._holds(name, line) for line in self._saving[:1]):
            return True
        # The reader takes it for the writing function's variable, if that has one of this name.
        return any(line.owns(name) and not self._holds(name, line) for line in self._writing[:1])

    def is_known_at_write(self, name: str) -> bool:
        """False for a variable of some other function than those that led to the write."""
        return not name.isidentifier() or any(self._seen_near(name, line) for line in self._writing)

    def _seen_near(self, name: str, line: Line) -> list[Sighting]:
        seen = [each for each in self._sightings if each.name == name and each.line.shares_variables(line)]
        is_assigned = line.statement is not None and assigns(line.statement, name)
        if self._is_write_seen and line in self._writing and name.isidentifier() and not is_assigned:
            return [each for each in seen if each.line is line]  # what the run showed beats what the source suggests
        return seen

    def _holds(self, name: str, line: Line) -> bool:
        """Whether a name that is known to have had the tensor somewhere has it on this line."""
        if seen := self._seen_near(name, line):
            return any(each.reaches(line) for each in seen) or self._is_passed(name, line)
        if not name.isidentifier():
            return self._leads_there(name, line)
        owner = next((each for each in line.outwards() if each.owns(name)), None)
        if owner is None:  # a global, under a check that began within a function
            return True
        return self._is_passed(name, line) if owner is line else self._holds(name, owner)

    def _leads_there(self, path: str, line: Line) -> bool:
        """Like `_holds`, for a path. An attribute outlives the call that sets it, but each call has its own `self`."""
        variable = root_name(path)
        if line.is_top_level or not line.owns(variable):
            return True
        rest = path.removeprefix(variable)
        caller, argument = line.caller, _argument_for(variable, line)
        if caller and argument:
            in_caller = {each.name for each in self._sightings if each.line.shares_variables(caller)}
            if any(name.endswith(rest) for name in in_caller):
                return argument + rest in in_caller
        return line.mentions(path)

    def _is_passed(self, name: str, line: Line) -> bool:
        """Whether it is a parameter, for which the caller gave the tensor."""
        argument = _argument_for(name, line)
        if argument is None or line.caller is None or line.statement is None:
            return False
        if assignments_before(line.statement, name):
            return False
        is_known = argument.isidentifier() or any(each.name == argument for each in self._sightings)
        return is_known and self._is_argument(argument, line.caller)

    def _is_argument(self, name: str, line: Line) -> bool:
        """Like `_holds`, but in `x = f(x)` only the old `x` counts."""
        seen = self._seen_near(name, line)
        if seen and line.statement and assigns(line.statement, name):
            earlier = [each for each in seen if each.line.tick < line.tick or each.line.statement is line.statement]
            return any(each.reaches(line) for each in earlier if each.line.tick < line.tick or not each.is_assigned)
        return self._holds(name, line)


def _has_value(variable: str, line: Line) -> bool:
    """Whether a line's own scope has given a variable a value by then."""
    code = line.call.code
    is_parameter = variable in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return is_parameter or bool(line.statement and assignments_before(line.statement, variable))


def _argument_for(parameter: str, line: Line) -> str | None:
    """What the caller of a line's function wrote for one of its parameters."""
    if line.caller is None or not line.is_called_directly:
        return None
    return argument_spelled(line.caller.expression, line.call.code, parameter)
