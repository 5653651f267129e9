"""Reads from the source where a name is given another value."""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def assigns(statement: ast.stmt, name: str) -> bool:
    """Whether a statement gives a new value to a name, or to the start of its path. `x += 1` keeps the tensor."""
    return statement in _assignments_around(statement, name)


def assignments_before(statement: ast.stmt, name: str) -> list[ast.stmt]:
    """Those that may run between the start of a statement's function and its first run."""
    earlier = [each for each in _assignments_around(statement, name) if _start(each) < _start(statement)]
    return [each for each in earlier if not _exclude_each_other(each, statement)]


def assignments_between(first: ast.stmt, second: ast.stmt, name: str) -> list[ast.stmt] | None:
    """Those that may run on the way from one statement to another; None where there is no way within their scope."""
    if _scope_of(first) is not _scope_of(second):  # two cells, with any others between them
        return []
    start, end = _start(first), _start(second)
    found = _assignments_around(first, name)
    if start < end:
        between = [each for each in found if start < _start(each) < end]
        return [each for each in between if not (_exclude_each_other(each, first) or _exclude_each_other(each, second))]
    around_second = _ancestors(second)
    loop = next((each for each in _ancestors(first) if isinstance(each, _LOOPS) and each in around_second), None)
    if loop is None:
        return None
    return [each for each in found if loop in _ancestors(each) and not end <= _start(each) <= start]


def returns_after(statement: ast.stmt) -> list[ast.Return]:
    """The `return`s that may end its function once a statement has run."""
    later = [each for each in _statements_in(_scope_of(statement)) if _start(each) > _start(statement)]
    return [each for each in later if isinstance(each, ast.Return) and not _exclude_each_other(each, statement)]


def is_in_loop(statement: ast.stmt) -> bool:
    """Whether it may run several times in one call of its function."""
    return any(isinstance(each, _LOOPS) for each in _ancestors(statement))


def _assignments_around(statement: ast.stmt, name: str) -> list[ast.stmt]:
    by_target = _assignments_in(_scope_of(statement))
    starts = [name[: found.start()] for found in re.finditer(r"[.\[]|$", name)]
    return [each for start in starts for each in by_target.get(start, ())]


@functools.lru_cache(maxsize=64)  # a long script may have hundreds of findings
def _assignments_in(scope: ast.AST) -> dict[str, list[ast.stmt]]:
    by_target = defaultdict(list)
    for statement in _statements_in(scope):
        for target in _targets(statement):
            for part in ast.walk(target):
                if isinstance(part, (ast.Name, ast.Attribute)) and isinstance(part.ctx, ast.Store):
                    by_target[ast.unparse(part)].append(statement)
    return by_target


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, (ast.AnnAssign, ast.For, ast.AsyncFor)):
        return [statement.target]
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return [item.optional_vars for item in statement.items if item.optional_vars]
    return []


def _statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Those of one scope, without the bodies of the functions that it defines."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (ast.expr, *SCOPES)):
            yield from _statements_in(child)


def _exclude_each_other(first: ast.stmt, second: ast.stmt) -> bool:
    """Whether they are in the two branches of one `if`."""
    ours, theirs = _ancestors(first), _ancestors(second)
    fork = next((each for each in ours if each in theirs), None)
    if not isinstance(fork, ast.If) or fork in (first, second):
        return False
    return any(each in fork.body for each in ours) != any(each in fork.body for each in theirs)


def _ancestors(node: Any) -> list[ast.AST]:
    """A node and those around it, as far out as its scope."""
    found = [node]
    while outer := getattr(found[-1], "parent", None):
        found.append(outer)
        if isinstance(outer, SCOPES):
            break
    return found


def _scope_of(statement: ast.stmt) -> ast.AST:
    return _ancestors(statement)[-1]


def _start(statement: ast.stmt) -> tuple[int, int]:
    return statement.lineno, statement.col_offset
