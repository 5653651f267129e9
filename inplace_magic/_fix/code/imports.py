"""What names stand for, going by the imports of a file or of a notebook's cells."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from types import ModuleType

from ..editing import splices
from ..editing.splices import Splice
from .syntax import document_of, dotted, scope_of, statement_of
from .variables import local_names


def imported_object(expression: ast.AST | None) -> object | None:
    """What an imported name, or an attribute of one, is in this process; None for any other expression."""
    path = dotted(expression)
    if expression is None or path is None:
        return None
    name, *attributes = path.split(".")
    target = document_of(expression).imports.get(name)
    if target is None or name in local_names(scope_of(expression)):
        return None
    package, *members = target.split(".")
    found: object = sys.modules.get(package)
    for member in (*members, *attributes):
        found = vars(found).get(member) if isinstance(found, ModuleType) else None
    return found


def calls_to(nodes: Iterable[ast.AST], *functions: object) -> list[ast.Call]:
    """The calls of these functions within the nodes, under whatever name each was imported."""
    calls = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)]
    return [call for call in calls if any(imported_object(call.func) is function for function in functions)]


def call_instead(call: ast.Call, module: ModuleType, name: str) -> list[Splice]:
    """Make a call of an imported function call this function of one of torch's modules."""
    if isinstance(call.func, ast.Attribute) and hasattr(imported_object(call.func.value), name):
        return [splices.rename_call(call, name)]
    torch_name = name_of_torch(call)
    path = f"{torch_name or 'torch'}{module.__name__.removeprefix('torch')}.{name}"
    importing = [] if torch_name else [splices.insert_before(statement_of(call), ["import torch"])]
    return [*importing, splices.replace(call.func, path)]


def receiver(node: ast.AST | None) -> ast.expr | None:
    """The `x` of `x.method(...)`, unless that is a module."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return None
    return None if isinstance(imported_object(node.func.value), ModuleType) else node.func.value


def name_of_torch(node: ast.AST) -> str | None:
    """What the user calls `torch` here; None if they have not imported it by itself."""
    names = [name for name, target in document_of(node).imports.items() if target == "torch"]
    return min(names, key=lambda name: name != "torch", default=None)
