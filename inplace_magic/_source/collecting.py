"""Finds the statements that add to a list or a dict, and those that keep it short."""

from __future__ import annotations

import ast
import re

from .calls import called, calls_in, receiver
from .dataflow import targets_of
from .tree import LOOPS, dotted, enclosing, scope_of, statement_of

_PATH_END = re.compile(r"(\.?\w+)((?:\[[^\]]*\])*)$")
_WITHOUT_GRAPH = ("item", "detach", "float", "tolist", "numpy")


def additions_to(path: str, tree: ast.AST) -> list[ast.AST]:
    """What adds to the container at a path."""
    return [node for node in ast.walk(tree) if (parts := _parts_of(node)) and _may_spell(path, parts[0])]


def additions_of(result: ast.AST) -> list[ast.AST]:
    """What adds an expression, or the variable that it is assigned to, to any container in its scope."""
    statement = statement_of(result)
    variables = set(filter(None, map(dotted, targets_of(statement))))
    found: list[ast.AST] = []
    for node in ast.walk(scope_of(result)):
        parts = _parts_of(node)
        if parts and (parts[1] is result or dotted(parts[1]) in variables):
            found.append(node)
    return found


def container_of(addition: ast.AST | None) -> list[str]:
    """The path of the container as an addition spells it, in a list that is empty if there is none."""
    parts = _parts_of(addition)
    return [ast.unparse(parts[0])] if parts else []


def has_a_limit(addition: ast.AST, is_list: bool) -> bool:
    """Whether an addition only replaces an item of a list, or is under an `if` that tests the container's length."""
    if is_list and isinstance(addition, ast.Assign):
        return True
    tests = [each.test for each in enclosing(addition) if isinstance(each, (ast.If, ast.While))]
    lengths = [ast.unparse(call.args[0]) for call in calls_in(tests, "len") if call.args]
    return not set(lengths).isdisjoint(container_of(addition))


def is_trimmed(path: str, tree: ast.AST) -> bool:
    """Whether some code drops the oldest items of the container at a path, or writes over them in a ring."""
    appends = any(isinstance(each, ast.Call) for each in additions_to(path, tree))
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(owner, "pop" | "popleft" | "popitem")) | ast.Subscript(owner, _, ast.Del()):
                pass
            case ast.Assign([target], value) if _may_spell(path, target) and _holds(value, ast.Slice):
                owner = target
            case ast.Subscript(owner, index, ast.Store()) if appends or _holds(index, ast.Mod, ast.Slice):
                pass
            case _:
                continue
        if _may_spell(path, owner):
            return True
    return False


def is_reset_now_and_then(path: str, addition: ast.AST) -> bool:
    """Whether the loop that adds to a container or a total also starts it afresh, under an `if`."""
    loop = next((each for each in enclosing(addition) if isinstance(each, LOOPS)), None)
    branches = [node for node in ast.walk(loop) if isinstance(node, ast.If)] if loop else []
    for node in (node for branch in branches for node in ast.walk(branch)):
        targets = [receiver(node)] if called(node) == "clear" else targets_of(node)
        if node not in enclosing(addition) and any(_may_spell(path, target) for target in targets):
            return True
    return False


def _parts_of(node: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """The container and the value of an addition. None for any other node, and where the value plainly has no graph."""
    match node:
        case ast.Call(ast.Attribute(owner, "append" | "extend" | "appendleft" | "add" | "insert"), [*_, value]):
            pass
        case ast.AugAssign(owner, ast.Add(), value) | ast.Assign([ast.Subscript(owner)], value):
            pass
        case _:
            return None
    is_empty_list = isinstance(value, ast.List) and not value.elts
    return None if is_empty_list or called(value) in _WITHOUT_GRAPH else (owner, value)


def _may_spell(path: str, expression: ast.AST | None) -> bool:
    """Whether an expression ends as a path does: `self.log[name]` may be `trainer.log['loss']`."""
    end = _PATH_END.search(path)
    if end is None:
        return False
    for key in reversed(re.findall(r"\[([^\]]*)\]", end[2])):
        match expression:
            case ast.Subscript(outer, index) | ast.Call(ast.Attribute(outer, "setdefault"), [index, *_]):
                if isinstance(index, ast.Constant) and repr(index.value) != key:
                    return False
                expression = outer
            case _:
                return False
    if isinstance(expression, ast.Attribute):
        return end[1] == f".{expression.attr}"
    return isinstance(expression, ast.Name) and end[1] == expression.id


def _holds(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))
