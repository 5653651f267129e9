"""Finds in the source the statement that gave a variable or an attribute its value, where no check saw it run."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

from .dataflow import parameters, targets_of
from .documents import Document
from .tree import class_of, dotted, enclosing, parent, scope_of, statement_of, statements_in, stores_in


def assignment_reaching(name: str, use: ast.AST, earlier_cells: Iterable[Document]) -> ast.stmt | None:
    """The statement that certainly was the last to assign a variable before a use. Give the latest cell first."""
    statement, scope = statement_of(use), scope_of(use)
    found = _assignments(name, scope)
    if earlier := [each for each in found if each.lineno < statement.lineno]:
        last = earlier[-1]
        around = [scope, *enclosing(statement)]
        loops = [each for each in enclosing(statement) if last not in statements_in(each)]
        is_replaced_in_loop = any(each in statements_in(loop) for loop in loops for each in found)
        is_on_the_way = any(each in around for each in (last, _outside_with(last)))
        return last if is_on_the_way and not is_replaced_in_loop else None
    if found or name in parameters(scope) or not isinstance(scope, ast.Module):
        return None
    for cell in earlier_cells:
        if found := _assignments(name, cell.tree):
            return found[-1] if _outside_with(found[-1]) is cell.tree else None
    return None


def assignment_in_class(attribute: str, class_names: Collection[str], documents: Iterable[Document]) -> ast.stmt | None:
    """The only statement that assigns `self.attribute`, in the first document that has such a class."""
    for document in documents:
        targets = [each for each in stores_in(document.tree) if dotted(each) == f"self.{attribute}"]
        found = [each for each in targets if getattr(class_of(each), "name", None) in class_names]
        if found:
            return statement_of(found[0]) if len(found) == 1 else None
    return None


def value_given(name: str, statement: ast.AST) -> ast.expr | None:
    """The expression that an assignment gives to one variable; None where it is only a part of one."""
    if not isinstance(statement, ast.Assign):
        return None
    target, value = statement.targets[0], statement.value
    pairs = [(target, value)]
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        pairs = list(zip(target.elts, value.elts, strict=False))
    return next((right for left, right in pairs if dotted(left) == name), None)


def type_written_out(node: ast.AST) -> type | None:
    """`list` or `dict`, for an expression that writes one out in brackets."""
    if isinstance(node, (ast.List, ast.ListComp)):
        return list
    return dict if isinstance(node, (ast.Dict, ast.DictComp)) else None


def _assignments(name: str, scope: ast.AST) -> list[ast.stmt]:
    return [each for each in statements_in(scope) if name in map(dotted, targets_of(each))]


def _outside_with(statement: ast.stmt) -> ast.AST | None:
    """What holds a statement, looking past `with` blocks, whose statements always run."""
    outer = parent(statement)
    while isinstance(outer, ast.With):
        outer = parent(outer)
    return outer
