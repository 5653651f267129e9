"""Finds the expressions in the source through which one node's result reaches another."""

from __future__ import annotations

import ast
from collections.abc import Collection

from ..._facts import Holder
from ..._source.dataflow import sets, uses
from ..._source.tree import contains, dotted, parent, scope_of, source_of, statement_of, statements_in
from ..request import FixRequest
from ..workspace import NoEdit
from .old_graph import Edge

_NOT_VALUES = ("detach", "shape", "size", "dim", "item", "device", "dtype")


def _is_one_tensor(expression: ast.expr) -> bool:
    """False where the code unpacks or indexes it, as it would several results."""
    outer = parent(expression)
    if isinstance(outer, ast.Assign):
        return not isinstance(outer.targets[0], (ast.Tuple, ast.List))
    return not isinstance(outer, (ast.Subscript, ast.Starred, ast.For, ast.Expr, ast.comprehension))


def values_crossing(cut: Collection[Edge], request: FixRequest) -> list[ast.expr]:
    """The expressions through which results cross these edges, and no other edge that a learner needs."""
    old = request.old_graph
    if _has_needed_twin(cut, request):
        raise NoEdit("the same line also passes on values that must not be detached")
    one_for_each_place = {
        (old.place(user), old.place(source), old.nodes[source].label): (user, source) for user, source in cut
    }
    values = [value for user, source in one_for_each_place.values() for value in operands_from(source, user, request)]
    behind_cut = old.behind(source for _, source in cut)
    for value in values:
        holder = holder_named(value, request)
        if holder and holder.nesting and not holder.nodes <= behind_cut:
            raise NoEdit(f"`{source_of(value)}` also holds results that must not be detached")
    return list(dict.fromkeys(values))


def _has_needed_twin(cut: Collection[Edge], request: FixRequest) -> bool:
    """Whether the same two lines also make an edge that a learner needs, as for each model of a comprehension."""
    old = request.old_graph

    def lines_of(user: int, source: int) -> tuple[int | None, int | None]:
        return old.nodes[user].site, old.nodes[source].site

    cut_lines = {lines_of(user, source) for user, source in cut if old.nodes[source].site is not None}
    newer = {(user, source) for user in old.ops if user not in old.tainted for source in old.nodes[user].inputs}
    twins = [(user, source) for user, source in newer.difference(cut) if lines_of(user, source) in cut_lines]
    return any(source in request.training.learning for _, source in twins)


def holder_named(expression: ast.AST, request: FixRequest) -> Holder | None:
    """What the run saw under the expression's name."""
    return next((each for each in request.context.holders if each.reference.path == source_of(expression)), None)


def operands_from(source: int, user: int, request: FixRequest) -> list[ast.expr]:
    """The expressions through which one node's result gets to another, as far out as they can be found."""
    old = request.old_graph
    makers = old.chain(source)
    for node in reversed(old.chain(user)):
        statement = statement_of(node)
        inline = [each for each in makers if each is not node and contains(node, each) and isinstance(each, ast.expr)]
        if inline and _is_one_tensor(inline[0]):
            return inline[:1]
        if node in makers:  # both come from within this call
            continue
        for within in (node, statement):
            names = variables_holding(source, statement, request)
            if found := [use for name in sorted(names) for use in reads_of_value(name, within)]:
                return found
    raise NoEdit("no variable was found that passes the old value to the loss")


def variables_holding(number: int, reader: ast.stmt, request: FixRequest) -> set[str]:
    """The variables that have the node's result when the statement runs."""
    holders = [holder for holder in request.context.holders if number in holder.nodes]
    visible = request.resolver.visible([holder.reference for holder in holders], reader)
    if names := {each.path for each in visible if uses(each.path, reader)}:
        return names
    # The statement's frame is gone, or the variable has been given another value since.
    for maker in request.old_graph.chain(number):
        writer = statement_of(maker)
        if isinstance(writer, (ast.Assign, ast.AugAssign)) and len(sets(writer)) == 1:
            is_same_scope = scope_of(writer) is scope_of(reader)
            names |= {name for name in _with_copies(writer) if is_same_scope or "." in name}
        if getattr(scope_of(maker), "name", None) == "__init__":  # its caller gets the object, and not the result
            break
    return names


def _with_copies(writer: ast.stmt) -> set[str]:
    """What the statement sets, and the variables that are then simply given the same value."""
    names = sets(writer)
    for later in statements_in(scope_of(writer)):
        if isinstance(later, ast.Assign) and dotted(later.value) in names:
            names |= sets(later)
    return names


def reads_of_value(name: str, node: ast.AST) -> list[ast.expr]:
    """Within a compound statement, only its head counts."""
    parts = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]
    found = [use for part in parts for use in uses(name, part) if isinstance(getattr(use, "ctx", None), ast.Load)]
    return [use for use in found if getattr(parent(use), "attr", None) not in _NOT_VALUES]
