"""Finds the tensor through which a loss reaches an older graph."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple

from .._facts import Carrier, Graph
from .._record.reader import Call, Moment
from .calls import user_calls
from .expressions import statement_at
from .live_graph import LiveGraph
from .sites import Sources

_SIMPLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)


class _Handover(NamedTuple):
    """A variable that a statement around the old op assigns, and a statement around the new op reads."""

    variable: str
    writer: Call
    reader: Call


def find_carrier(
    live: LiveGraph, graph: Graph, path: list[int], is_old: Callable[[int], bool], sources: Sources
) -> Carrier | None:
    """The result of the first old node on a path from the loss; None if no node on it is old."""
    crossing = next((position for position, number in enumerate(path) if is_old(number)), None)
    if crossing is None:
        return None
    if crossing == 0:
        part = _named_part_of_loss(graph, path)
        return Carrier(name=graph.nodes[part].label, made=sources.at(live.moments[part]), node=part)
    old, new = path[crossing], path[crossing - 1]
    made, used = live.moments[old], live.moments[new]
    if handover := _find_handover(made, used):
        return Carrier(
            name=handover.variable,
            made=sources.of_call(handover.writer),
            used=sources.of_call(handover.reader),
            node=old,
        )
    return Carrier(name=graph.nodes[old].label, made=sources.at(made), used=sources.at(used), node=old)


def _named_part_of_loss(graph: Graph, path: list[int]) -> int:
    """The first node on the path that has another name than the loss; failing that, the loss."""
    loss = graph.nodes[path[0]].label
    for number in path[1:]:
        if graph.nodes[number].label not in (None, loss):
            return number
    return path[0]


def _find_handover(made: Moment | None, used: Moment | None) -> _Handover | None:
    if made is None or used is None:
        return None
    # The outermost statement is where a loop hands a value from one pass to the next.
    for reader in reversed(user_calls(used.stack)):
        read = _variables(statement_at(reader), ast.Load)
        for writer in user_calls(made.stack):
            shared = _variables(statement_at(writer), ast.Store) & read
            if len(shared) != 1:
                continue
            variable = shared.pop()
            is_attribute = "." in variable
            if is_attribute or _in_same_scope(writer, reader):
                return _Handover(variable, writer, reader)
    return None


def _in_same_scope(first: Call, second: Call) -> bool:
    """Whether two calls see the same variables: they are in one function, or both at the top level."""
    if first.code is second.code:
        return True
    return not first.code.co_varnames and not second.code.co_varnames


def _variables(statement: ast.stmt | None, context: type[ast.expr_context]) -> set[str]:
    """The names and attributes that a statement reads (`ast.Load`) or assigns (`ast.Store`)."""
    if not isinstance(statement, _SIMPLE_STATEMENTS):
        return set()
    loop_targets: set[ast.AST] = set()
    for part in ast.walk(statement):
        if isinstance(part, ast.comprehension):
            loop_targets.update(ast.walk(part.target))
    found = set()
    for part in ast.walk(statement):
        if isinstance(part, (ast.Name, ast.Attribute)) and isinstance(part.ctx, context) and part not in loop_targets:
            found.add(ast.unparse(part))
    if isinstance(statement, ast.AugAssign):  # it does both
        found.add(ast.unparse(statement.target))
    return found
