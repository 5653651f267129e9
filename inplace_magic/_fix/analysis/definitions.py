"""Finds the one line that gives a variable its value."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..._source.assignments import value_given
from ..._source.dataflow import parameters, sets, targets_of
from ..._source.tree import class_of, document_of, scope_of, statements_in
from ..workspace import NoEdit, Workspace


def definition(name: str, used_at: ast.AST, workspace: Workspace) -> ast.Assign:
    """The one assignment that gives a variable or an attribute of `self` its value."""
    scope, owner = scope_of(used_at), class_of(used_at)
    if name.split(".")[0] in parameters(scope):
        raise NoEdit(f"`{name}` comes from a caller")
    places: Iterable[Iterable[ast.AST]]
    if name.startswith("self.") and owner:
        places = [ast.walk(owner)]
    else:
        trees = (document.tree for document in workspace.sharing_globals(document_of(used_at)))
        places = map(statements_in, (scope, *trees))
    for nodes in places:
        assignments = (node for node in nodes if isinstance(node, (ast.Assign, ast.For)))
        found = [node for node in assignments if name in sets(*targets_of(node))]
        if len(found) == 1 and isinstance(found[0], ast.Assign):
            return found[0]
        if found:
            break
    raise NoEdit(f"no single line sets `{name}`")


def value_of(name: str, assignment: ast.Assign) -> ast.expr:
    """The expression that an assignment gives to one variable."""
    value = value_given(name, assignment)
    if value is None:
        raise NoEdit(f"the line that sets `{name}` sets other variables too")
    return value
