"""What a call calls, what it is given, and what it writes to. Names resolve by the imports of their document."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from .tree import document_of, dotted, local_names, scope_of, source_of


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


def receiver(node: ast.AST | None) -> ast.expr | None:
    """The `x` of `x.method(...)`, unless that is a module."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return None
    return None if isinstance(imported_object(node.func.value), ModuleType) else node.func.value


def name_of_torch(node: ast.AST) -> str | None:
    """What the user calls `torch` here; None if they have not imported it by itself."""
    names = [name for name, target in document_of(node).imports.items() if target == "torch"]
    return min(names, key=lambda name: name != "torch", default=None)


def called(node: ast.AST | None) -> str:
    """The own name of what a call calls, also where it was imported under another; empty for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    if not isinstance(function, ast.Name):
        return function.attr if isinstance(function, ast.Attribute) else ""
    return document_of(function).imports.get(function.id, function.id).rpartition(".")[2]


def has_call(node: ast.AST) -> bool:
    """Whether the node contains a call, so that it is not safe to evaluate twice."""
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def repeatable_input(call: ast.AST | None, op: str) -> str | None:
    """The `x` of a one-line `torch.op(x)` or `x.op()`, as an operand for a sum, if it is safe to evaluate twice."""
    if not isinstance(call, ast.Call) or called(call) != op or call.lineno != call.end_lineno:
        return None
    operand = arguments_by_name(call, ["input"]).get("input") or receiver(call)
    if operand is None or has_starred_argument(call) or has_call(operand):
        return None
    return dotted(operand) or f"({source_of(operand)})"


def calls_in(nodes: Iterable[ast.AST], *names: str) -> list[ast.Call]:
    """The calls within the nodes of a function or a method that has one of these names."""
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call) and called(each) in names]


def keyword(call: ast.AST, name: str) -> ast.keyword | None:
    return next((each for each in getattr(call, "keywords", ()) if each.arg == name), None)


def is_true(node: ast.AST | None) -> bool:
    """Whether it is the literal `True`, or a keyword argument with that value."""
    value = node.value if isinstance(node, ast.keyword) else node
    return isinstance(value, ast.Constant) and value.value is True


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """The positional arguments of a call, and then the values of its keywords."""
    return [*call.args, *(each.value for each in call.keywords)]


def has_starred_argument(node: ast.AST | None) -> bool:
    """Whether it is a call such as `f(*args)`."""
    return isinstance(node, ast.Call) and any(isinstance(argument, ast.Starred) for argument in node.args)


def arguments_by_name(call: ast.Call, positional: Sequence[str]) -> dict[str, ast.expr]:
    """What a call with no starred argument gives for each parameter. `positional` has their names, without `self`."""
    by_position = dict(zip(positional, call.args, strict=False))
    return by_position | {each.arg: each.value for each in call.keywords if each.arg}


def write_target(
    node: ast.AST | None, receiver_of: Callable[[ast.Call], ast.expr | None] = receiver
) -> ast.expr | None:
    """What a node that writes in place writes to: `y[0]` in `y[0] = x`, and `y` in `y.relu_()` or `f(x, out=y)`."""
    match node:
        case ast.Assign(targets=[ast.Subscript() as target, *_]):
            return target
        case ast.AugAssign():
            return node.target
        case ast.Call():
            if out := keyword(node, "out"):
                return out.value
            first_argument = next(iter(node.args), None)
            if keyword(node, "inplace"):
                return first_argument
            return receiver_of(node) or first_argument
    return None
