"""Which statements set and read which variables. A variable is a name or a chain of attributes."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from .calls import calls_in
from .tree import (
    DEFINITIONS,
    FUNCTIONS,
    LOOPS,
    Function,
    after,
    before,
    block_of,
    dotted,
    enclosing,
    is_simple,
    kept_on_node,
    parent,
    scope_of,
    statements_in,
    stores_in,
)


def uses(name: str, node: ast.AST) -> list[ast.expr]:
    """The places within the node that read the variable."""
    return [each for each in ast.walk(node) if isinstance(each, ast.expr) and dotted(each) == name and _is_read(each)]


def reads(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes read. `self.state` gives both `self` and `self.state`, and `x += 1` reads `x`."""
    return set[str]().union(*map(read_in, nodes))


@kept_on_node
def read_in(node: ast.AST) -> frozenset[str]:
    return frozenset(name for each in ast.walk(node) if (name := dotted(each)) and _is_read(each))


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load) or isinstance(parent(node), ast.AugAssign)


def names_read(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes read, without attributes."""
    return set(filter(str.isidentifier, reads(*nodes)))


def reads_path(node: ast.AST, path: str) -> bool:
    """Whether a node reads a variable that may also be an attribute of an item, such as `cells[0].state`."""
    if "[" not in path:
        return path in read_in(node)
    attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute) and _is_read(each))
    return path in map(ast.unparse, attributes)


def assigned(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes assign, also by `+=`, and attributes of items such as `cells[0].state`."""
    stores = (each for node in nodes for each in stores_in(node))
    return {ast.unparse(each) for each in stores if isinstance(each, (ast.Name, ast.Attribute))}


def names_assigned(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes assign, without attributes."""
    return {each.id for node in nodes for each in stores_in(node) if isinstance(each, ast.Name)}


def sets(*nodes: ast.AST) -> set[str]:
    """The variables that the nodes assign, and the containers that they add to."""
    return set[str]().union(*map(_set_in, nodes))


@kept_on_node
def _set_in(node: ast.AST) -> frozenset[str]:
    variables = [each.value if isinstance(each, ast.Subscript) else each for each in stores_in(node)]
    lists = [getattr(call.func, "value", None) for call in calls_in([node], "append", "extend")]
    return frozenset(filter(None, map(dotted, [*variables, *lists])))


def targets_of(statement: ast.AST) -> list[ast.expr]:
    """What a statement itself gives a new object, in order, with tuples taken apart. `x += 1` may keep the object."""
    match statement:
        case ast.Assign(targets=targets):
            return list(_unpacked(targets))
        case ast.AnnAssign(target=target, value=ast.expr()) | ast.For(target=target) | ast.AsyncFor(target=target):
            return list(_unpacked([target]))
        case ast.With(items=items) | ast.AsyncWith(items=items):
            return list(_unpacked(item.optional_vars for item in items if item.optional_vars))
    return []


def _unpacked(targets: Iterable[ast.expr]) -> Iterator[ast.expr]:
    for target in targets:
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                yield from _unpacked(parts)
            case ast.Starred(rest):
                yield rest
            case _:
                yield target


def run_at_once(statements: Iterable[ast.stmt]) -> list[ast.AST]:
    """What running some statements evaluates: not the bodies of their functions and classes."""
    found: list[ast.AST] = []
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            found += statement.bases
        elif not isinstance(statement, FUNCTIONS):
            found.append(statement)
    return found


def bound_by(statements: list[ast.stmt]) -> set[str]:
    """The names that top-level statements define or assign, apart from imports, which stay what they were."""
    defined = {statement.name for statement in statements if isinstance(statement, DEFINITIONS)}
    return defined | names_assigned(*run_at_once(statements))


def read_before_assigned(statements: list[ast.stmt]) -> set[str]:
    """The names whose present values the statements may use, if each of their lines runs."""
    used: set[str] = set()
    renewed: set[str] = set()
    for part in _simple_parts(statements):
        used |= names_read(part) - renewed
        if not isinstance(part, DEFINITIONS):
            renewed |= names_assigned(part)
    return used


def _simple_parts(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Statements in the order of their lines, with those that hold blocks taken apart."""
    for node in nodes:
        if is_simple(node) or isinstance(node, (*DEFINITIONS, ast.expr)):
            yield node
        else:
            yield from _simple_parts(ast.iter_child_nodes(node))


def is_read_after(name: str, statement: ast.stmt) -> bool:
    """Whether its function may read the variable's present value later, if only in the next pass of a loop."""
    for current in enclosing(statement):
        if (verdict := _first_use(name, after(current))) is not None:
            return verdict
        loop = parent(current)
        if isinstance(loop, LOOPS) and block_of(current) is loop.body:
            head = loop.test if isinstance(loop, ast.While) else loop.target
            if _first_use(name, [head, *before(current), current]):
                return True
    return False


def _first_use(name: str, nodes: Iterable[ast.AST]) -> bool | None:
    """True if the nodes first read the variable, False if they first assign it, and None if they do neither."""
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
        if earlier.lineno < statement.lineno and is_simple(earlier) and sets(earlier) & needed:
            found.append(earlier)
            needed |= reads(earlier)
    return found


def parameters(scope: ast.AST) -> list[str]:
    """The names of a function's parameters, without `self`; none for another scope."""
    if not isinstance(scope, FUNCTIONS):
        return []
    names = positional_parameters(scope) + [parameter.arg for parameter in scope.args.kwonlyargs]
    return names[1:] if names[:1] == ["self"] else names


def positional_parameters(function: Function) -> list[str]:
    """The names of the parameters that a call can give by position, `self` included."""
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
