"""Picks the calls that matter out of a recorded stack, and finds the syntax that each was running."""

from __future__ import annotations

import ast
import dis
import itertools
from types import SimpleNamespace
from typing import Any

import executing

from .._compat.torch_private import MODULE_CALL, SINGLE_OP_FILE, is_call_of_compiled_graph
from .._record.reader import Call, CallStack
from .._util.ownership import is_users, owner_of


def user_calls(stack: CallStack) -> list[Call]:
    """The calls on the user's own lines, innermost first."""
    calls = []
    for position, call in enumerate(stack.calls):
        if is_users(call.code) and not _calls_compiled_graph(stack, position):
            calls.append(call)
    return calls


def compiled_call(stack: CallStack, within: Call) -> Call | None:
    """The innermost call of a compiled graph that the call `within` has led to."""
    for position in range(stack.calls.index(within)):
        if _calls_compiled_graph(stack, position):
            return stack.calls[position]
    return None


def library_call(stack: CallStack) -> Call | None:
    """The innermost line of a library other than torch, if the user's own line leads into one."""
    for call in _inside_users_line(stack):
        if owner_of(call.code.co_filename) == "library":
            return call
    return None


def is_in_layer(stack: CallStack) -> bool:
    """Whether the op ran inside a module that the user's line called, rather than on that line itself."""
    return any(call.code is MODULE_CALL for call in _inside_users_line(stack))


def visits_are_passes(stack: CallStack) -> bool:
    """Whether each visit is one pass through the user's line. Not so where it calls, say, `load_state_dict`."""
    if is_in_layer(stack):
        return True
    return all(SINGLE_OP_FILE.search(call.code.co_filename) for call in _inside_users_line(stack))


def syntax_at(call: Call) -> ast.AST | None:
    """The expression that a call was running, or None where `executing` is not sure."""
    frame: Any = SimpleNamespace(f_code=call.code, f_lasti=call.instruction, f_lineno=call.line, f_globals={})
    node: ast.AST | None = executing.Source.executing(frame).node
    if node is None:
        node = _at_position(call) or _augmented_assignment(call)
    if isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        parent = getattr(node, "parent", None)
        if isinstance(parent, (ast.Assign, ast.AugAssign)):  # the write is all of `y[0] = x`
            return parent
    return node


def _at_position(call: Call) -> ast.AST | None:
    """The node with exactly the instruction's span. `executing` gives up on a cell's line of several statements."""
    if not hasattr(call.code, "co_positions"):  # Python 3.10
        return None
    span = next(itertools.islice(call.code.co_positions(), call.instruction // 2, None))
    statements = executing.Source.for_filename(call.code.co_filename).statements_at_line(call.line)
    for node in (node for statement in statements for node in ast.walk(statement)):
        is_op = isinstance(node, (ast.Call, ast.BinOp, ast.AugAssign, ast.Subscript))
        if is_op and (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) == span:  # type: ignore[attr-defined]
            return node
    return None


def statement_at(call: Call) -> ast.stmt | None:
    """The statement that a call was running, or None where that is not sure."""
    node: Any = syntax_at(call)
    if node is None:
        statements = statements_on_line(call)
        return statements[0] if len(statements) == 1 else None
    while node is not None and not isinstance(node, ast.stmt):
        node = node.parent
    return node


def _calls_compiled_graph(stack: CallStack, position: int) -> bool:
    """Whether this is the call that dynamo wrote into a function, whose line number means nothing."""
    if position == 0:
        return False
    return is_call_of_compiled_graph(caller=stack.calls[position].code, callee=stack.calls[position - 1].code)


def _inside_users_line(stack: CallStack) -> list[Call]:
    """The calls that the user's innermost line led to, innermost first."""
    return list(itertools.takewhile(lambda call: not is_users(call.code), stack.calls))


def _augmented_assignment(call: Call) -> ast.AugAssign | None:
    """The `y += x` that a call was running on Python 3.10, where `executing` does not find it."""
    if not dis.opname[call.code.co_code[call.instruction]].startswith("INPLACE_"):
        return None
    augmented = [statement for statement in statements_on_line(call) if isinstance(statement, ast.AugAssign)]
    return augmented[0] if len(augmented) == 1 else None


def statements_on_line(call: Call) -> list[Any]:
    return list(executing.Source.for_filename(call.code.co_filename).statements_at_line(call.line))
