"""Finds the call that built a layer, by following the layer's path through the source."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence

from ..._source.calls import called, imported_object, is_true, keyword
from ..._source.dataflow import sets
from ..._source.tree import FUNCTIONS, class_of, document_of, dotted, parent, scope_of, statements_in
from ..workspace import NoEdit, Workspace
from .definitions import definition, value_of

_DEEPEST = 4  # helper functions and lists that a layer may come through

Flags = dict[ast.Call, ast.AST]  # each call that builds a layer, with its `inplace` argument


def variable_holding(call: ast.Call, path: Sequence[str], workspace: Workspace) -> tuple[str, int]:
    """The variable through which the call reaches the layer, and where in the path its members begin."""
    own = dotted(call.func) or ""
    attributes = [(f"self.{part}", position + 1) for position, part in enumerate(path) if position]
    named = [(variable, start) for variable, start in attributes if variable == own]
    guesses = named[::-1] or [*attributes[::-1], (path[0], 1)]
    if own and not named and (own.startswith("self.") or own == path[0]):
        guesses.insert(0, (own, 1 if own == path[0] else len(path)))
    for variable, start in guesses:
        with contextlib.suppress(NoEdit):
            definition(variable, call, workspace)
            return variable, start
    raise NoEdit("the line that builds the layer was not found")


def inplace_flags(holder: ast.AST, members: Sequence[str], layer_type: str, workspace: Workspace) -> Flags:
    """The flags that may belong to the layer at this path within the value of `holder`."""
    return dict(_flags_in(_descend(holder, members, workspace), layer_type, workspace, _DEEPEST))


def _builds(node: ast.AST | None, class_name: str) -> bool:
    """Whether it calls that class, under whatever name it was imported."""
    if not isinstance(node, ast.Call):
        return False
    return getattr(imported_object(node.func), "__name__", called(node)) == class_name


def _descend(node: ast.AST, members: Sequence[str], workspace: Workspace) -> ast.AST:
    """The expression that builds as much of the path as can be followed."""
    for member in members:
        returns = [each.value for each in ast.walk(_helper(node, workspace) or node) if isinstance(each, ast.Return)]
        container = returns[0] if len(returns) == 1 and returns[0] else node
        items = container.args if isinstance(container, ast.Call) and _builds(container, "Sequential") else []
        if not member.isdigit() or int(member) >= len(items) or any(isinstance(each, ast.Starred) for each in items):
            break
        node = items[int(member)]
    return node


def _helper(node: ast.AST, workspace: Workspace) -> ast.AST | None:
    """The user's function that a call calls."""
    name = dotted(node.func) if isinstance(node, ast.Call) else None
    if name is None:
        return None
    blocks = [document.tree.body for document in workspace.sharing_globals(document_of(node))]
    if name.startswith("self.") and (owner := class_of(node)):
        blocks = [owner.body]
    nested = getattr(scope_of(node), "body", [])
    functions = (each for block in (nested, *blocks) for each in reversed(block) if isinstance(each, FUNCTIONS))
    return next((function for function in functions if function.name == name.removeprefix("self.")), None)


def _flags_in(node: ast.AST, layer_type: str, workspace: Workspace, depth: int) -> Iterator[tuple[ast.Call, ast.AST]]:
    for each in ast.walk(node):
        if isinstance(each, ast.Call) and _builds(each, layer_type):
            if flag := _flag_of(each):
                yield each, flag
        elif depth and (source := _helper(each, workspace) or _list_builder(each)):
            yield from _flags_in(source, layer_type, workspace, depth - 1)


def _flag_of(builder: ast.Call) -> ast.AST | None:
    if flag := keyword(builder, "inplace"):
        is_off = isinstance(flag.value, ast.Constant) and not flag.value.value
        return None if is_off else flag
    return builder.args[-1] if builder.args and is_true(builder.args[-1]) else None


def _list_builder(node: ast.AST) -> ast.AST | None:
    """For the `layers` of `Sequential(*layers)` or `ModuleList(layers)`, the values that fill it."""
    outer = parent(node)
    is_member = isinstance(outer, ast.Starred) or _builds(outer, "Sequential") or _builds(outer, "ModuleList")
    if not (isinstance(node, ast.Name) and is_member):
        return None
    values = []
    for each in statements_in(scope_of(node)):
        if isinstance(each, (ast.Assign, ast.AugAssign, ast.Expr)) and node.id in sets(each):
            values.append(value_of(node.id, each) if isinstance(each, ast.Assign) else each.value)
    return ast.Tuple(values, ast.Load())
