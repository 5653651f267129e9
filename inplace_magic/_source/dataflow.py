"""Which statements set and read which variables. A variable is a name or a chain of attributes."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from .calls import calls_in
from .tree import (
    FUNCTIONS,
    LOOPS,
    after,
    before,
    block_of,
    dotted,
    enclosing,
    is_local_to_comprehension,
    kept_on_node,
    parent,
    scope_of,
    statements_in,
)


def uses(name: str, node: ast.AST) -> list[ast.expr]:
    """The places within the node that read the variable."""
    return [each for each in ast.walk(node) if isinstance(each, ast.expr) and dotted(each) == name and _is_read(each)]


def reads(*nodes: ast.AST) -> set[str]:
    return set[str]().union(*map(read_in, nodes))


@kept_on_node
def read_in(node: ast.AST) -> frozenset[str]:
    return frozenset(name for each in ast.walk(node) if (name := dotted(each)) and _is_read(each))


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load) or isinstance(parent(node), ast.AugAssign)


def sets(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes assign, and the containers that they add to."""
    return set[str]().union(*map(_set_in, nodes))


@kept_on_node
def _set_in(node: ast.AST) -> frozenset[str]:
    found = [dotted(getattr(call.func, "value", None)) for call in calls_in([node], "append", "extend")]
    for each in ast.walk(node):
        if isinstance(getattr(each, "ctx", None), ast.Store) and not is_local_to_comprehension(each):
            found.append(dotted(each.value if isinstance(each, ast.Subscript) else each))
    return frozenset(filter(None, found))


def is_read_after(name: str, statement: ast.stmt) -> bool:
    """Whether its function may read the variable's present value later, if only in the next pass of a loop."""
    for current in enclosing(statement):
        if (verdict := _first_use(name, after(current))) is not None:
            return verdict
        loop = parent(current)
        if isinstance(loop, LOOPS) and block_of(current) is loop.body:
            head = loop.target if isinstance(loop, ast.For) else loop.test
            if _first_use(name, [head, *before(current), current]):
                return True
    return False


def _first_use(name: str, nodes: Iterable[ast.AST]) -> bool | None:
    """True if it is read first, False if it is assigned first."""
    for node in nodes:
        if name in read_in(node):
            return True
        if isinstance(node, (ast.Assign, ast.expr)) and name in sets(node):
            return False
    return None


def feeding(statement: ast.stmt) -> list[ast.stmt]:
    """The statement, and the earlier ones of its function that its values may come from."""
    found, needed = [statement], reads(statement)
    for earlier in reversed(statements_in(scope_of(statement))):
        if earlier.lineno < statement.lineno and not hasattr(earlier, "body") and sets(earlier) & needed:
            found.append(earlier)
            needed |= reads(earlier)
    return found


def parameters(scope: ast.AST) -> list[str]:
    """Without `self`."""
    if not isinstance(scope, FUNCTIONS):
        return []
    names = [argument.arg for argument in (*scope.args.posonlyargs, *scope.args.args, *scope.args.kwonlyargs)]
    return names[1:] if names[:1] == ["self"] else names
