"""Finds the line that switches a layer to `inplace` after the layer was built."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._source.calls import imported_object, is_true
from ..._source.dataflow import parameters, reads, sets
from ..._source.tree import ancestors, class_of, contains, document_of, loops_around, scope_of, source_of
from ..._util.paths import root_name
from ..workspace import Workspace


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
    if isinstance(layer, ast.Name) and _takes_each_layer(layer, model=root_name(path)):
        return _passes_conditions(layer, layer_type)
    spelled = source_of(layer).replace("[", ".").replace("]", "")
    return path.endswith(spelled.removeprefix("self")) if spelled.startswith("self.") else path == spelled


def _takes_each_layer(variable: ast.Name, model: str) -> bool:
    """Whether it is the variable of a loop over the model, or a parameter, as in a function for `model.apply`."""
    scope = scope_of(variable)
    for loop in loops_around(variable):
        if isinstance(loop, ast.For) and variable.id in sets(loop.target):
            skips_some = any(isinstance(each, ast.Continue) for each in ast.walk(loop))
            return not skips_some and bool(reads(loop.iter) & {model, "self", *parameters(scope)})
    return variable.id in parameters(scope)


def _passes_conditions(variable: ast.Name, layer_type: str) -> bool:
    """Whether a layer of this type is certain to get past the conditions on the variable that are around it."""
    for outer in ancestors(variable):
        if isinstance(outer, ast.If) and variable.id in reads(outer.test):
            is_in_body = any(contains(each, variable) for each in outer.body)
            if _accepts(outer.test, layer_type) is not is_in_body:
                return False
    return True


def _accepts(test: ast.expr, layer_type: str) -> bool | None:
    """What a test of a layer's type comes to; None for any other test."""
    match test:
        case ast.BoolOp(ast.Or(), values):
            answers = [_accepts(each, layer_type) for each in values]
            return True if any(answers) else (None if None in answers else False)
        case ast.Call(ast.Name("isinstance"), [_, classes]):
            return layer_type in map(_class_name, getattr(classes, "elts", [classes]))
        case ast.Compare(ast.Call(ast.Name("type")), [ast.Eq() | ast.Is()], [wanted]):
            return layer_type == _class_name(wanted)
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant("inplace")]):
            return True
    return None


def _class_name(expression: ast.expr) -> str:
    """The name of a class, under whatever name it was imported."""
    return getattr(imported_object(expression), "__name__", source_of(expression))
