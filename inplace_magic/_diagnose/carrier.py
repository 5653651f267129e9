"""Finds the tensor through which a loss reaches an older graph."""

from __future__ import annotations

import ast
from collections.abc import Callable

from .._facts import Carrier, Graph
from .._record.reader import (
    Call,
    Moment,
)
from .live_graph import LiveGraph
from .sites import Sources, statement_at, user_calls


def find_carrier(
    live: LiveGraph, graph: Graph, path: list[int], is_old: Callable[[int], bool], sources: Sources
) -> Carrier | None:
    crossing = next((position for position, number in enumerate(path) if is_old(number)), None)
    if crossing is None:
        return None
    if crossing == 0:  # the loss is itself that old: name the part of it that leads to the save
        loss = graph.nodes[path[0]].label
        named = (number for number in path[1:] if graph.nodes[number].label not in (None, loss))
        number = next(named, path[0])
        return Carrier(graph.nodes[number].label, sources.at(live.moments[number]), None, number)
    old, new = path[crossing], path[crossing - 1]
    made, used = live.moments[old], live.moments[new]
    if handover := _handover(made, used):
        name, made_on, used_on = handover
        return Carrier(name, sources.of_call(made_on), sources.of_call(used_on), old)
    return Carrier(graph.nodes[old].label, sources.at(made), sources.at(used), old)


def _handover(made: Moment | None, used: Moment | None) -> tuple[str, Call, Call] | None:
    """A variable that a statement around the old op assigns, and a statement around the new op reads."""
    if made is None or used is None:
        return None
    # The outermost statement is where a loop hands a value from one pass to the next.
    for reader in reversed(user_calls(used.stack)):
        read = _variables(statement_at(reader), ast.Load)
        for writer in user_calls(made.stack):
            same_scope = writer.code is reader.code or not (writer.code.co_varnames or reader.code.co_varnames)
            shared = _variables(statement_at(writer), ast.Store) & read
            if len(shared) == 1 and (same_scope or "." in next(iter(shared))):
                return shared.pop(), writer, reader
    return None


def _variables(statement: ast.stmt | None, context: type[ast.expr_context]) -> set[str]:
    if not isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)):
        return set()
    scoped = {id(n) for c in ast.walk(statement) if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    parts = [
        part for part in ast.walk(statement) if isinstance(part, (ast.Name, ast.Attribute)) and id(part) not in scoped
    ]
    found = {ast.unparse(part) for part in parts if isinstance(part.ctx, context)}
    return found | {ast.unparse(statement.target)} if isinstance(statement, ast.AugAssign) else found
