"""Follows the result of an op to the variables that receive it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from ..._compat.torch_private import result_dtypes
from ..._source.rebinding import assignments_between, is_in_loop, returns_after
from ..graph.live_graph import LiveGraph
from ..sites.calls import is_in_layer
from ..sites.user_lines import Line, lines_of
from .sightings import Sighting

_Position = tuple[int, ...]  # of the tensor within the nested tuples that a function returns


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

    if not lines or (is_in_layer(moment.stack) and not comes_out_of(lines[0])):
        return []
    return list(receivers(lines[0], comes_out_of))


def receivers(line: Line, comes_out_of: Callable[[Line], bool]) -> Iterator[Sighting]:
    """The variables that receive the value of a line's call, through any number of `return`s.

    `comes_out_of` tells whether the value left a call that may return another, as that of a `Sequential` may.
    """
    position: _Position | None = ()
    while position is not None:
        statement, expression = line.statement, line.expression
        if isinstance(statement, ast.Return):
            within = _position_in(statement.value, lambda part: part is line.expression)  # noqa: B023
            position = None if within is None else within + position
        elif statement and (name := _receiver(statement, expression, position)):
            yield Sighting(name, line, is_assigned=True)
            position = _returned_at(name, statement)
        else:
            return
        is_replaceable = not isinstance(statement, ast.Return) and is_in_loop(statement)  # by the loop's next pass
        is_handed_out = line.is_called_directly and not is_replaceable
        if line.caller is None or not (is_handed_out or comes_out_of(line.caller)):
            return
        line = line.caller


def _receiver(statement: ast.stmt, expression: ast.AST | None, position: _Position) -> str | None:
    """The variable to which a statement assigns one part of the expression's value."""
    if isinstance(statement, ast.AugAssign) and expression is statement:
        target: ast.expr = statement.target
    elif isinstance(statement, ast.Assign) and expression is statement.value:
        target = statement.targets[0]
    else:
        return None
    for index in position:
        parts = target.elts if isinstance(target, ast.Tuple) else []
        if index >= len(parts) or any(isinstance(part, ast.Starred) for part in parts):
            return None
        target = parts[index]
    return ast.unparse(target) if isinstance(target, (ast.Name, ast.Attribute)) else None


def _returned_at(name: str, assignment: ast.stmt) -> _Position | None:
    """Where the function's result has a variable's value, if that is so however it ends."""
    positions = set()
    for end in returns_after(assignment):
        is_kept = assignments_between(assignment, end, name) == []
        positions.add(_position_in(end.value, lambda part: ast.unparse(part) == name) if is_kept else None)
    return positions.pop() if len(positions) == 1 else None


def _position_in(value: ast.expr | None, is_wanted: Callable[[ast.expr], bool]) -> _Position | None:
    if value is not None and is_wanted(value):
        return ()
    for index, part in enumerate(value.elts if isinstance(value, ast.Tuple) else ()):
        if isinstance(part, ast.Starred):
            break
        if (within := _position_in(part, is_wanted)) is not None:
            return (index, *within)
    return None
