"""Follows the result of an op to the variables that receive it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..._compat.torch_private import result_dtypes
from ..._source.returns import Position, position_of_variable, position_returned, variable_receiving
from ..._source.tree import loops_around
from ..graph.live_graph import LiveGraph
from ..sites.calls import compiled_call, is_in_layer
from ..sites.user_lines import Line, lines_of
from .sightings import Sighting


def receivers_of(live: LiveGraph, number: int) -> list[Sighting]:
    """The variables that were assigned a node's result, from the line that made it outwards."""
    moment = live.moments[number]
    if moment is None or len(result_dtypes(live.nodes[number])) > 1:  # a variable would get all the results
        return []
    lines = lines_of(moment.stack, moment.tick)

    def comes_out_of(line: Line) -> bool:
        """Whether the result was used outside the line's call, or in its next pass."""
        users = [live.moments[user] for user in live.users[number]]
        stacks = [user.stack for user in users if user and user is not moment]
        return number in live.roots or any(each is moment.stack or not line.is_running_in(each) for each in stacks)

    if not lines:
        return []
    is_one_of_many = is_in_layer(moment.stack) or compiled_call(moment.stack, within=lines[0].call)
    if is_one_of_many and not comes_out_of(lines[0]):
        return []
    return list(receivers(lines[0], comes_out_of))


def receivers(line: Line, comes_out_of: Callable[[Line], bool]) -> Iterator[Sighting]:
    """The variables that receive the value of a line's call, through any number of `return`s.

    `comes_out_of` tells whether the value left a call that may return another, as that of a `Sequential` may.
    """
    position: Position = ()
    while line.statement is not None:
        statement = line.statement
        is_handed_out = line.is_called_directly
        if (within := position_returned(statement, line.expression)) is not None:
            position = within + position
        elif name := variable_receiving(statement, line.expression, position):
            yield Sighting(name, line, is_assigned=True)
            returned = position_of_variable(name, statement)
            if returned is None:
                return
            position = returned
            if loops_around(statement):  # the next pass may replace the value
                is_handed_out = False
        else:
            return
        if line.caller is None or not (is_handed_out or comes_out_of(line.caller)):
            return
        line = line.caller
