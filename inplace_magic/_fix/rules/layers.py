"""Removes `inplace=True` where the writing layer is built, which is found by following its path through the source."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator

from ..code import splices
from ..code.aliasing import is_seen_elsewhere, viewed
from ..code.documents import NoEdit, Workspace
from ..code.syntax import (
    FUNCTIONS,
    called,
    class_of,
    document_of,
    dotted,
    is_true,
    keyword,
    parent,
    scope_of,
    statements_in,
)
from ..code.variables import definition, sets, value_of
from .candidate import Candidate, FixRequest, Switch

_DEEPEST = 4  # helper functions and lists that a layer may come through


def remove_inplace_flag(request: FixRequest) -> Candidate:
    mutation = request.finding.mutation
    if not (mutation.site and mutation.site.in_layer and mutation.module_type) or mutation.site.library:
        raise NoEdit
    chain, path = request.write, (mutation.module or "").split(".")
    call = chain[0]
    if not isinstance(call, ast.Call) or isinstance(parent(call), ast.Expr):
        raise NoEdit
    variable, start = _holder(call, path, request.workspace)
    holder, layer_type = value_of(variable, definition(variable, call, request.workspace)), mutation.module_type

    def flags_at(members: list[str]) -> dict[ast.Call, ast.AST]:
        return dict(
            _inplace_flags(_descend(holder, members, request.workspace), layer_type, request.workspace, _DEEPEST)
        )

    flags = flags_at(path[start:])
    changes = [splices.drop_argument(builder, flag) for builder, flag in flags.items()]
    summary = f"Remove `inplace=True` from the {layer_type}."
    owner = class_of(call) if variable.startswith("self.") else None
    members = tuple(variable.removeprefix("self.").split("."))
    inner_paths = _paths_within(members, request.fix_context.in_place_layers)
    covered = tuple((*members, *inner) for inner in inner_paths if flags_at(list(inner)) == flags)
    switch = Switch(owner.name if owner else None, layer_type, covered)
    name = viewed(call.args[0]) if call.args else None
    is_first_layer = set(path[start:]) <= {"0"}
    if name and is_first_layer and is_seen_elsewhere(name, chain, is_rebound=False):
        effect = f"Later code reads `{name}`, and will then see it without the {mutation.module_type} applied."
        return Candidate(summary, changes, effect, differs=True, switch=switch)
    return Candidate(summary, changes, switch=switch)


def _paths_within(holder: tuple[str, ...], layers: tuple[str, ...]) -> set[tuple[str, ...]]:
    """For each layer whose path leads through the holder, the rest of that path."""
    paths = [tuple(layer.split(".")) for layer in layers]
    return {path[end:] for path in paths for end in range(len(path) + 1) if path[:end][-len(holder) :] == holder}


def _holder(call: ast.Call, path: list[str], workspace: Workspace) -> tuple[str, int]:
    """The variable through which the line reaches the layer, and where in the path its members begin."""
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
    raise NoEdit


def _descend(node: ast.AST, members: list[str], workspace: Workspace) -> ast.AST:
    """The expression that builds as much of the path as can be followed."""
    for member in members:
        returns = [each.value for each in ast.walk(_helper(node, workspace) or node) if isinstance(each, ast.Return)]
        container = returns[0] if len(returns) == 1 and returns[0] else node
        items = container.args if isinstance(container, ast.Call) and called(container) == "Sequential" else []
        if not member.isdigit() or int(member) >= len(items) or any(isinstance(each, ast.Starred) for each in items):
            break
        node = items[int(member)]
    return node


def _helper(node: ast.AST, workspace: Workspace) -> ast.AST | None:
    """The user's function that a call calls."""
    name, owner = dotted(node.func) if isinstance(node, ast.Call) else None, class_of(node)
    if name is None:
        return None
    blocks = [document.tree.body for document in workspace.sharing_globals(document_of(node))]
    if name.startswith("self.") and owner:
        blocks = [owner.body]
    nested = getattr(scope_of(node), "body", [])
    functions = (each for block in (nested, *blocks) for each in reversed(block) if isinstance(each, FUNCTIONS))
    return next((function for function in functions if function.name == name.removeprefix("self.")), None)


def _inplace_flags(
    node: ast.AST, layer_type: str, workspace: Workspace, depth: int
) -> Iterator[tuple[ast.Call, ast.AST]]:
    for each in ast.walk(node):
        if isinstance(each, ast.Call) and called(each) == layer_type:
            flag = keyword(each, "inplace") or (each.args[-1] if each.args else None)
            yield from [(each, flag)] if flag and is_true(flag) else []
        elif depth and (source := _helper(each, workspace) or _list_builder(each)):
            yield from _inplace_flags(source, layer_type, workspace, depth - 1)


def _list_builder(node: ast.AST) -> ast.AST | None:
    """For the `layers` of `Sequential(*layers)` or `ModuleList(layers)`, the values that fill it."""
    is_member = isinstance(parent(node), ast.Starred) or called(parent(node)) in ("Sequential", "ModuleList")
    if not (isinstance(node, ast.Name) and is_member):
        return None
    values = []
    for each in statements_in(scope_of(node)):
        if isinstance(each, (ast.Assign, ast.AugAssign, ast.Expr)) and node.id in sets(each):
            values.append(value_of(node.id, each) if isinstance(each, ast.Assign) else each.value)
    return ast.Tuple(values, ast.Load())
