"""Moving about in a document's tree."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .documents import Document, NotApplicable

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)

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
    return getattr(node, "outer", None)


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while outer := parent(node):
        yield (node := outer)


def contains(outer: ast.AST, node: ast.AST) -> bool:
    return node is outer or outer in ancestors(node)


def statement_of(node: ast.AST) -> ast.stmt:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


@kept_on_node
def scope_of(node: ast.AST) -> ast.AST:
    return next(each for each in ancestors(node) if isinstance(each, (*FUNCTIONS, ast.Module)))


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((each for each in ancestors(node) if isinstance(each, ast.ClassDef)), None)


def enclosing(node: ast.AST) -> list[ast.stmt]:
    """The node's statement and those around it within its function, innermost first."""
    scope = scope_of(node)
    outwards = [node, *ancestors(node)]
    return [each for each in outwards[: outwards.index(scope)] if isinstance(each, ast.stmt)]


def loops_around(node: ast.AST) -> list[ast.For | ast.While]:
    return [each for each in enclosing(node)[1:] if isinstance(each, LOOPS)]


def block_of(statement: Any) -> list[ast.stmt]:
    block: list[ast.stmt] = statement.block
    return block


def _position(statement: Any) -> int:
    position: int = statement.position
    return position


def before(statement: ast.stmt) -> list[ast.stmt]:
    return block_of(statement)[: _position(statement)]


def after(statement: ast.stmt) -> list[ast.stmt]:
    return block_of(statement)[_position(statement) + 1 :]


def between(first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
    """Empty unless they are in one block."""
    if block_of(first) is not block_of(last):
        return []
    return block_of(first)[_position(first) + 1 : _position(last)]


def following(node: ast.AST) -> list[ast.stmt]:
    """The statements after the node within its function, from its own block outwards."""
    return [statement for outer in enclosing(node) for statement in after(outer)]


def siblings(first: list[ast.AST], second: list[ast.AST]) -> tuple[ast.stmt, ast.stmt]:
    """The two statements of one block at which two call chains part."""
    for depth, ours in enumerate(first):
        for other_depth, theirs in enumerate(second):
            callers = zip(first[depth + 1 :], second[other_depth + 1 :], strict=False)
            is_same_frame = scope_of(ours) is scope_of(theirs) and all(one is other for one, other in callers)
            if is_same_frame and (parted := _parted(ours, theirs)):
                return parted
    raise NotApplicable("the write and the backward are not steps of one block")


def _parted(first: ast.AST, second: ast.AST) -> tuple[ast.stmt, ast.stmt] | None:
    for one in enclosing(first):
        for other in enclosing(second):
            if block_of(one) is block_of(other):
                return None if one is other else (one, other)
    return None


@kept_on_node
def statements_in(scope: ast.AST) -> tuple[ast.stmt, ...]:
    """In source order, without those of inner functions."""
    found = [node for node in ast.walk(scope) if isinstance(node, ast.stmt) and node is not scope]
    return tuple(sorted((node for node in found if scope_of(node) is scope), key=lambda node: node.lineno))


def source_of(node: ast.AST) -> str:
    document = document_of(node)
    return document.text[slice(*document.span(node))]


def dotted(node: ast.AST | None) -> str | None:
    """ "self.state" for a variable or a chain of attributes, and otherwise None."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def called(node: ast.AST | None) -> str:
    """The own name of what a call calls, also where it was imported under another; empty for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    if not isinstance(function, ast.Name):
        return function.attr if isinstance(function, ast.Attribute) else ""
    return document_of(function).imports.get(function.id, function.id).rpartition(".")[2]


def has_call(node: ast.AST) -> bool:
    """Then evaluating it a second time may do something else."""
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def calls_in(nodes: Iterable[ast.AST], *names: str) -> list[ast.Call]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call) and called(each) in names]


def keyword(call: ast.AST, name: str) -> ast.keyword | None:
    return next((each for each in getattr(call, "keywords", ()) if each.arg == name), None)


def is_true(node: ast.AST | None) -> bool:
    value = node.value if isinstance(node, ast.keyword) else node
    return isinstance(value, ast.Constant) and value.value is True
