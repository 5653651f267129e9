"""Follows one value within the tuples that a function returns and its caller unpacks."""

from __future__ import annotations

import ast
from collections.abc import Callable

from .rebinding import assignments_between, returns_after
from .spelling import spelled, variable_name

Position = tuple[int, ...]  # of a value within nested tuples; empty for the whole


def position_returned(statement: ast.stmt | None, expression: ast.AST | None) -> Position | None:
    """Where the result of a `return` has an expression's value; None if it does not have that value as it is."""
    if not isinstance(statement, ast.Return):
        return None
    return _position_in(statement.value, lambda part: part is expression)


def variable_receiving(statement: ast.stmt, expression: ast.AST | None, position: Position) -> str | None:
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
    return variable_name(target)


def position_of_variable(name: str, assignment: ast.stmt) -> Position | None:
    """Where the function's result has the value that a statement assigns, if that is so however the function ends."""
    positions = set()
    for end in returns_after(assignment):
        is_kept = assignments_between(assignment, end, name) == []
        positions.add(_position_in(end.value, lambda part: spelled(part) == name) if is_kept else None)
    return positions.pop() if len(positions) == 1 else None


def _position_in(value: ast.expr | None, is_wanted: Callable[[ast.expr], bool]) -> Position | None:
    if value is not None and is_wanted(value):
        return ()
    for index, part in enumerate(value.elts if isinstance(value, ast.Tuple) else ()):
        if isinstance(part, ast.Starred):
            break
        if (within := _position_in(part, is_wanted)) is not None:
            return (index, *within)
    return None
