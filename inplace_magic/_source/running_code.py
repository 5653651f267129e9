"""Finds the syntax that a call was running."""

from __future__ import annotations

import ast
import dis
import functools
from types import SimpleNamespace
from typing import Any

import executing

from .compiled_code import Call, Code, Origin, origin_of
from .texts import Version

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
    version, call, is_outdated = origin
    if version is None:
        return None
    # `executing` takes time in proportion to the file for each call, and reads only the file's present text.
    node = _at_position(version, call) if hasattr(call.code, "co_positions") else _only_one_fitting(version, call)
    if node is None and not is_outdated:
        frame: Any = SimpleNamespace(f_code=call.code, f_lasti=call.instruction, f_lineno=call.line, f_globals={})
        node = executing.Source.executing(frame).node
    if isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        parent = getattr(node, "parent", None)
        if isinstance(parent, (ast.Assign, ast.AugAssign)):  # the write is all of `y[0] = x`
            return parent
    return node


def statement_at(call: Call) -> ast.stmt | None:
    """The statement that a call was running, or None where that is not sure."""
    node: Any = syntax_at(call)
    if node is None:
        statements = statements_on_line(call)
        return statements[0] if len(statements) == 1 else None
    while node is not None and not isinstance(node, ast.stmt):
        node = node.parent
    return node


def statements_on_line(call: Call) -> list[Any]:
    version, there, _ = origin_of(call)
    return list(_parsed(version).statements_at_line(there.line)) if version else []


def _at_position(version: Version, call: Call) -> ast.AST | None:
    """The node with exactly the instruction's span."""
    span = _spans(Code(call.code))[call.instruction // 2]
    return _ops_by_span(version).get(span)


def _only_one_fitting(version: Version, call: Call) -> ast.AST | None:
    """On Python 3.10, where instructions have no spans: the line's one node of the instruction's kind."""
    name = dis.opname[call.code.co_code[call.instruction]]
    kinds = tuple(kind for start, kind in _OLD_INSTRUCTIONS.items() if name.startswith(start))
    statements = _parsed(version).statements_at_line(call.line)
    if any(hasattr(statement, "body") for statement in statements) and kinds != (ast.AugAssign,):
        return None  # `with`, `class` and decorators make calls that have no node
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if any(isinstance(node, ast.comprehension) for node in nodes) and kinds == (ast.Call,):
        return None  # and so does a comprehension
    fitting = [node for node in nodes if isinstance(node, kinds) and getattr(node, "lineno", 0) <= call.line]
    return fitting[0] if len(fitting) == 1 else None


@functools.lru_cache(maxsize=256)
def _parsed(version: Version) -> executing.Source:
    return executing.Source(version.filename, version.lines)


@functools.lru_cache(maxsize=256)
def _ops_by_span(version: Version) -> dict[_Span, ast.AST]:
    tree = _parsed(version).tree
    ops = [node for node in ast.walk(tree) if isinstance(node, _OPS)] if tree else []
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
