"""Finds the line that switches a layer to `inplace` after the layer was built."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from .documents import Workspace
from .imports import imported_object
from .syntax import FUNCTIONS, ancestors, calls_in, class_of, contains, document_of, dotted, is_true, source_of
from .variables import parameters, sets


def late_flag(chain: Sequence[ast.AST], path: str, layer_type: str, workspace: Workspace) -> ast.stmt | None:
    """The one statement such as `layer.inplace = True` that can apply to the layer; None if there is not just one.

    `chain` is what was running when the layer wrote, and `path` is the layer's name.
    """
    documents = {each.where: each for node in chain for each in workspace.sharing_globals(document_of(node))}
    found: dict[str, ast.stmt] = {}  # by the text around it, since a cell that was run twice counts once
    for document in documents.values():
        for node in ast.walk(document.tree):
            layer = _switched_by(node)
            if layer and isinstance(node, ast.stmt) and _may_be(layer, path, layer_type, chain):
                outermost = [node, *ancestors(node)][-2]
                found.setdefault(f"{source_of(node)} in {source_of(outermost)}", node)
    return next(iter(found.values())) if len(found) == 1 else None


def _switched_by(node: ast.AST) -> ast.expr | None:
    """The `layer` of `layer.inplace = True`."""
    if not (isinstance(node, ast.Assign) and is_true(node.value)):
        return None
    target = node.targets[0]
    return target.value if isinstance(target, ast.Attribute) and target.attr == "inplace" else None


def _may_be(layer: ast.expr, path: str, layer_type: str, chain: Sequence[ast.AST]) -> bool:
    """Whether an expression can stand for the layer at this path."""
    owner = class_of(layer)
    if owner and owner.name not in {each.name for node in chain if (each := class_of(node))}:
        return False
    if isinstance(layer, ast.Name) and _takes_any_layer(layer):
        return _passes_type_tests(layer, layer_type)
    spelled = source_of(layer).replace("[", ".").replace("]", "")
    return path.endswith(spelled.removeprefix("self")) if spelled.startswith("self.") else path == spelled


def _takes_any_layer(variable: ast.Name) -> bool:
    """Whether it is a loop's variable, or a parameter, as that of a function for `model.apply` is."""
    for outer in ancestors(variable):
        if isinstance(outer, ast.For) and variable.id in sets(outer.target):
            return True
        if isinstance(outer, FUNCTIONS):
            return variable.id in parameters(outer)
    return False


def _passes_type_tests(variable: ast.Name, layer_type: str) -> bool:
    """Whether a layer of this type gets past the `isinstance` tests around the variable."""
    for outer in ancestors(variable):
        if not (isinstance(outer, ast.If) and any(contains(each, variable) for each in outer.body)):
            continue
        tests = [call for call in calls_in([outer.test], "isinstance") if dotted(call.args[0]) == variable.id]
        classes = [each for call in tests for each in getattr(call.args[1], "elts", [call.args[1]])]
        if classes and layer_type not in map(_class_name, classes):
            return False
    return True


def _class_name(expression: ast.expr) -> str:
    """The name of a class, under whatever name it was imported."""
    return getattr(imported_object(expression), "__name__", source_of(expression))
