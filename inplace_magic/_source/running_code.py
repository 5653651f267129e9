"""Finds the syntax that a call was running."""

from __future__ import annotations

import ast
import dis
import functools
from types import FrameType, SimpleNamespace
from typing import Any

import executing

from .compiled_code import Call, Code, Origin, origin_of
from .documents import Document
from .tree import is_simple, kept_on_node, parent, statement_of

_OPS = (ast.Call, ast.BinOp, ast.AugAssign, ast.Subscript)
# How the names of the instructions start that run each kind of node on Python 3.10.
_OLD_INSTRUCTIONS: dict[str, Any] = {
    "CALL_": ast.Call,
    "INPLACE_": ast.AugAssign,
    "BINARY_": (ast.BinOp, ast.Subscript),
}
_Span = tuple[int | None, ...]  # line, end line, column, end column


def syntax_at(call: Call) -> ast.AST | None:
    """The expression that a call was running, or None where that is not sure."""
    return syntax_in(origin_of(call))


def syntax_in(origin: Origin) -> ast.AST | None:
    """The expression that was running at a place in a text, or None where that is not sure."""
    if origin.version is None:
        return None
    document, call = origin.version.document, origin.call
    has_spans = hasattr(call.code, "co_positions")  # from Python 3.11
    node = _at_position(document, call) if has_spans else _only_one_fitting(document, call)
    if node is None:  # `executing` comes last, since it takes time in proportion to the file for each call
        frame: Any = SimpleNamespace(f_code=call.code, f_lasti=call.instruction, f_lineno=call.line, f_globals={})
        node = _finder_for(document).executing(frame).node
    is_target = isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store)
    if is_target and isinstance(parent(node), (ast.Assign, ast.AugAssign)):  # the write is all of `y[0] = x`
        return parent(node)
    return node


def statement_at(call: Call) -> ast.stmt | None:
    """The statement that a call was running, or None where that is not sure."""
    if node := syntax_at(call):
        return statement_of(node)
    statements = statements_on_line(call)
    return statements[0] if len(statements) == 1 else None


def statements_on_line(call: Call) -> list[ast.stmt]:
    """The statements on a call's line; none if its source is unknown."""
    version, there, _ = origin_of(call)
    return version.document.statements_at(there.line) if version else []


@functools.lru_cache(maxsize=256)
def _finder_for(document: Document) -> type[executing.Source]:
    """A class with which `executing` searches this document's tree, and does not parse the file again."""

    class Finder(executing.Source):
        @classmethod
        def for_frame(cls, frame: FrameType, use_cache: bool = True) -> executing.Source:
            return document.parsed

    return Finder


def _at_position(document: Document, call: Call) -> ast.AST | None:
    """The node with exactly the instruction's span."""
    span = _spans(Code(call.code))[call.instruction // 2]
    return _ops_by_span(document.tree).get(span)


def _only_one_fitting(document: Document, call: Call) -> ast.AST | None:
    """On Python 3.10, where instructions have no spans: the line's one node of the instruction's kind."""
    name = dis.opname[call.code.co_code[call.instruction]]
    kinds = tuple(kind for start, kind in _OLD_INSTRUCTIONS.items() if name.startswith(start))
    statements = document.statements_at(call.line)
    if not all(map(is_simple, statements)) and kinds != (ast.AugAssign,):
        return None  # `with`, `class` and decorators make calls that have no node
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if any(isinstance(node, ast.comprehension) for node in nodes) and kinds == (ast.Call,):
        return None  # and so does a comprehension
    fitting = [node for node in nodes if isinstance(node, kinds) and getattr(node, "lineno", 0) <= call.line]
    return fitting[0] if len(fitting) == 1 else None


@kept_on_node
def _ops_by_span(tree: ast.AST) -> dict[_Span, ast.AST]:
    ops = [node for node in ast.walk(tree) if isinstance(node, _OPS)]
    by_span: dict[_Span, ast.AST] = {}
    for op in ops:
        by_span[op.lineno, op.end_lineno, op.col_offset, op.end_col_offset] = op
        if isinstance(op, ast.Call) and isinstance(method := op.func, ast.Attribute) and method.end_col_offset:
            # The call of a method that is named on a later line than its object starts at that name.
            column = method.end_col_offset - len(method.attr)
            by_span.setdefault((method.end_lineno, op.end_lineno, column, op.end_col_offset), op)
    return by_span


@functools.lru_cache(maxsize=1024)
def _spans(code: Code) -> list[_Span]:
    compiled: Any = code.compiled
    return list(compiled.co_positions())
