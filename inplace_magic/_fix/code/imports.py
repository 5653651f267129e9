"""Which names are modules, going by the imports of a file or of a notebook's cells."""

from __future__ import annotations

import ast
import sys
from types import ModuleType

from .syntax import document_of, dotted, scope_of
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


def receiver(node: ast.AST | None) -> ast.expr | None:
    """The `x` of `x.method(...)`, unless that is a module."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return None
    return None if isinstance(imported_object(node.func.value), ModuleType) else node.func.value


def name_of_torch(node: ast.AST) -> str | None:
    """What the user calls `torch` here; None if they have not imported it by itself."""
    names = [name for name, target in document_of(node).imports.items() if target == "torch"]
    return min(names, key=lambda name: name != "torch", default=None)
