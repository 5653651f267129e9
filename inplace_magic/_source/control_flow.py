"""Whether a statement runs, and how often: the loops, branches and handlers around it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator

from .dataflow import names_assigned, targets_of
from .tree import DEFINITIONS, Loop, document_of, enclosing, following, is_simple, parent, scope_of, statements_in

_SWALLOWS = re.compile(r"raises|suppress", re.IGNORECASE)
_BRANCHING = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda)
_JUMPS = (ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)


def statements_from(statement: ast.stmt) -> Iterator[ast.stmt]:
    """A statement and those that can run after it in the same pass through its function, in order."""
    for each in (statement, *following(statement)):
        yield each
        if not isinstance(each, DEFINITIONS):
            yield from statements_in(each)


def runs_each_call_once(statement: ast.stmt) -> bool:
    """Whether a statement makes each of its calls exactly once."""
    return is_simple(statement) and not any(isinstance(node, _BRANCHING) for node in ast.walk(statement))


def always_runs(statement: ast.stmt, loop: Loop | None = None) -> bool:
    """Whether each run of its function, or each pass of a loop, gets to the statement, unless it ends the loop."""
    outers = enclosing(statement)
    if loop is not None:
        outers = outers[: outers.index(loop)]
        if outers[-1] not in loop.body:
            return False
    if not all(map(_is_plain_with, outers[1:])):
        return False
    jumps = (node for node in ast.walk(loop or scope_of(statement)) if isinstance(node, _JUMPS))
    return not any(jump.lineno < statement.lineno for jump in jumps)


def may_end_before(loop: Loop, statement: ast.stmt, around: Iterable[ast.stmt]) -> bool:
    """Whether an inner loop can end before a pass gets to the statement, while an outer loop goes on.

    `around` are the statements between the two loops, one of which may catch an error.
    """
    if any(isinstance(node, ast.Break) and node.lineno < statement.lineno for node in ast.walk(loop)):
        return True
    return any(isinstance(each, ast.Try) or _swallows_errors(each) for each in around)


def may_be_caught(statement: ast.stmt) -> bool:
    """Whether its own function may catch an error that a statement raises."""
    outwards = enclosing(statement)
    for inner, outer in itertools.pairwise(outwards):
        is_tried = isinstance(outer, ast.Try) and outer.handlers and inner in outer.body
        if is_tried or _swallows_errors(outer):
            return True
    return False


def is_whole_branch(node: ast.AST) -> bool:
    """Whether an expression, or the statement of which it is the value, is all that one branch of an `if` does."""
    outer = parent(node)
    if isinstance(outer, ast.IfExp):
        return node is not outer.test
    branching = parent(outer) if outer else None
    return isinstance(branching, ast.If) and [outer] in (branching.body, branching.orelse)


def loop_variables(loop: Loop) -> list[str]:
    """The names that a `for` assigns and its body leaves alone."""
    names = [target.id for target in targets_of(loop) if isinstance(target, ast.Name)]
    reassigned = names_assigned(*loop.body)
    return [name for name in names if name not in reassigned]


def _is_plain_with(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.With) and not _swallows_errors(statement)


def _swallows_errors(statement: ast.stmt) -> bool:
    """Whether it is a block such as `with suppress(...)` or `with pytest.raises(...)`."""
    return isinstance(statement, ast.With) and any(_SWALLOWS.search(ast.unparse(item)) for item in statement.items)


def condition_around(node: ast.AST | None) -> tuple[int, str] | None:
    """The number and the text of the line with the innermost `if` or `while` that a node runs under."""
    for outer in enclosing(node)[1:] if node else ():
        if isinstance(outer, (ast.If, ast.While)):
            return outer.lineno, document_of(outer).lines[outer.lineno - 1].strip()
    return None
