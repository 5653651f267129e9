"""Where a node stands in its document: its parents, its scope and its block."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .documents import Document

SyntaxNode = ast.AST
Statement = ast.stmt
Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Module)
LOOPS = (ast.For, ast.AsyncFor, ast.While)

_Answer = TypeVar("_Answer")


def kept_on_node(question: Callable[[ast.AST], _Answer]) -> Callable[[ast.AST], _Answer]:
    """Remembers each answer for as long as its tree lives. Rules ask about one large scope again and again."""
    key = f"answer to {question.__name__}"

    @functools.wraps(question)
    def ask(node: ast.AST) -> _Answer:
        answers: dict[str, _Answer] = vars(node)
        if key not in answers:
            answers[key] = question(node)
        return answers[key]

    return ask


def document_of(node: Any) -> Document:
    document: Document = node.document
    return document


def parent(node: ast.AST) -> ast.AST | None:
    return getattr(node, "parent", None)


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while outer := parent(node):
        yield (node := outer)


def contains(outer: ast.AST, node: ast.AST) -> bool:
    return node is outer or outer in ancestors(node)


def statement_of(node: ast.AST) -> ast.stmt:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


@kept_on_node
def scope_of(node: ast.AST) -> ast.AST:
    """The function, class or module whose variables the node uses."""
    return next(each for each in ancestors(node) if isinstance(each, SCOPES))


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((each for each in ancestors(node) if isinstance(each, ast.ClassDef)), None)


def enclosing(node: ast.AST) -> list[ast.stmt]:
    """The node's statement and those around it within its function, innermost first."""
    scope = scope_of(node)
    outwards = [node, *ancestors(node)]
    return [each for each in outwards[: outwards.index(scope)] if isinstance(each, ast.stmt)]


def loops_around(node: ast.AST) -> list[Loop]:
    """The loops around the node's statement within its function, innermost first."""
    return [each for each in enclosing(node)[1:] if isinstance(each, LOOPS)]


def block_of(statement: Any) -> list[ast.stmt]:
    block: list[ast.stmt] = statement.block
    return block


def _position(statement: Any) -> int:
    position: int = statement.position
    return position


def before(statement: ast.stmt) -> list[ast.stmt]:
    """The earlier statements of its block."""
    return block_of(statement)[: _position(statement)]


def after(statement: ast.stmt) -> list[ast.stmt]:
    """The later statements of its block."""
    return block_of(statement)[_position(statement) + 1 :]


def between(first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
    """The statements between two of one block; none if they are in different blocks."""
    if block_of(first) is not block_of(last):
        return []
    return block_of(first)[_position(first) + 1 : _position(last)]


def following(node: ast.AST) -> list[ast.stmt]:
    """The statements after the node within its function, from its own block outwards."""
    return [statement for outer in enclosing(node) for statement in after(outer)]


@kept_on_node
def statements_in(scope: ast.AST) -> tuple[ast.stmt, ...]:
    """The statements within a node at any depth, in order, without those of inner functions and classes."""
    found = []
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            found.append(child)
        if not isinstance(child, (ast.expr, *SCOPES)):
            found += statements_in(child)
    return tuple(found)


def is_simple(statement: ast.AST) -> bool:
    """Whether a statement has no block of its own, as `if`, `for` and `def` do."""
    return not hasattr(statement, "body") and not isinstance(statement, ast.Match)


def covers(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def functions_around(tree: ast.Module, line: int) -> list[Function]:
    """The functions that hold a line, outermost first."""
    return [node for node in ast.walk(tree) if isinstance(node, FUNCTIONS) and covers(node, line)]


def is_in_function(tree: ast.Module, line: int, not_around: int | None = None) -> bool:
    """Whether the line is in some function, other than those that hold the line `not_around`."""
    return any(not covers(each, not_around or 0) for each in functions_around(tree, line))


def source_of(node: ast.AST) -> str:
    document = document_of(node)
    return document.text[slice(*document.span(node))]


def dotted(node: ast.AST | None) -> str | None:
    """The text of a variable or a chain of attributes, such as `self.state`; None for any other node."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@kept_on_node
def local_names(scope: ast.AST) -> frozenset[str]:
    """The variables that are a function's own; none for a module."""
    if not isinstance(scope, (*FUNCTIONS, ast.Lambda)):
        return frozenset()
    names = {node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg)}
    names |= {node.id for node in stores_in(scope) if isinstance(node, ast.Name)}
    for node in ast.walk(scope):
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            names -= set(node.names)
    return frozenset(names)


@kept_on_node
def stores_in(node: ast.AST) -> tuple[ast.AST, ...]:
    """The variables and items that are assigned within a node. Those of a comprehension do not outlive it."""
    stores = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
    return tuple(each for each in stores if not _is_local_to_comprehension(each))


def _is_local_to_comprehension(target: ast.AST | None) -> bool:
    """Whether it is the `x` after `for` in `[x for x in xs]`."""
    while isinstance(target, ast.expr):
        target = parent(target)
    return isinstance(target, ast.comprehension)
