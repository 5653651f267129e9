"""Where a variable is given another object, and whether that can happen on the way from one statement to another."""

from __future__ import annotations

import ast
import re
from collections import defaultdict

from .dataflow import reads_path, targets_of
from .tree import LOOPS, contains, enclosing, is_simple, kept_on_node, parent, scope_of, statements_in


def assigns(statement: ast.stmt, name: str) -> bool:
    """Whether a statement gives a new value to a name, or to the start of its path. `x += 1` keeps the tensor."""
    return statement in _assignments_around(statement, name)


def assignments_before(statement: ast.stmt, name: str) -> list[ast.stmt]:
    """The assignments to a name that may run between the start of a statement's function and its first run."""
    earlier = [each for each in _assignments_around(statement, name) if _start(each) < _start(statement)]
    return [each for each in earlier if not _exclude_each_other(each, statement)]


def assignments_between(first: ast.stmt, second: ast.stmt, name: str) -> list[ast.stmt] | None:
    """The assignments to a name that may run on the way from one statement to another.

    None where their scope has no way from the first to the second.
    """
    if scope_of(first) is not scope_of(second):  # two cells, with any others between them
        return []
    start, end = _start(first), _start(second)
    found = _assignments_around(first, name)
    if start < end:
        between = [each for each in found if start < _start(each) < end]
        return [each for each in between if not (_exclude_each_other(each, first) or _exclude_each_other(each, second))]
    loop = next((each for each in _around_both(first, second) if isinstance(each, LOOPS)), None)
    if loop is None:
        return None
    return [each for each in found if contains(loop, each) and not end <= _start(each) <= start]


def replaces(assignment: ast.stmt, name: str, first: ast.stmt) -> bool:
    """Whether a later assignment certainly ran, being in the block of the first, and took nothing of the old value."""
    takes_old_value = is_simple(assignment) and reads_path(assignment, name)
    return parent(assignment) is parent(first) and not takes_old_value


def returns_after(statement: ast.stmt) -> list[ast.Return]:
    """The `return`s that may end its function once a statement has run."""
    later = [each for each in statements_in(scope_of(statement)) if _start(each) > _start(statement)]
    return [each for each in later if isinstance(each, ast.Return) and not _exclude_each_other(each, statement)]


def _assignments_around(statement: ast.stmt, name: str) -> list[ast.stmt]:
    """The assignments in a statement's scope to a name, or to the start of its path."""
    by_target = _assignments_in(scope_of(statement))
    starts = [name[: found.start()] for found in re.finditer(r"[.\[]|$", name)]
    return [each for start in starts for each in by_target.get(start, ())]


@kept_on_node  # a long script may have hundreds of findings
def _assignments_in(scope: ast.AST) -> dict[str, list[ast.stmt]]:
    by_target = defaultdict(list)
    for statement in statements_in(scope):
        for target in targets_of(statement):
            if isinstance(target, (ast.Name, ast.Attribute)):
                by_target[ast.unparse(target)].append(statement)
    return by_target


def _exclude_each_other(first: ast.stmt, second: ast.stmt) -> bool:
    """Whether two statements are in the two branches of one `if`."""
    fork = next(iter(_around_both(first, second)), None)
    if not isinstance(fork, ast.If) or fork in (first, second):
        return False
    is_first_in_body = any(each in fork.body for each in enclosing(first))
    is_second_in_body = any(each in fork.body for each in enclosing(second))
    return is_first_in_body != is_second_in_body


def _around_both(first: ast.stmt, second: ast.stmt) -> list[ast.stmt]:
    """The statements of their scope that hold both, innermost first."""
    around_second = enclosing(second)
    return [each for each in enclosing(first) if each in around_second]


def _start(statement: ast.stmt) -> tuple[int, int]:
    return statement.lineno, statement.col_offset
