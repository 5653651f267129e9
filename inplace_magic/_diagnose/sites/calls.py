"""Picks the calls that matter out of a recorded stack."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable

from ..._compat.torch_private import MODULE_CALL, SINGLE_OP_FILE, is_call_of_compiled_graph, is_continuation
from ..._record.reader import CallStack
from ..._source.calls import has_starred_argument
from ..._source.compiled_code import Call
from ..._source.running_code import syntax_at
from ..._source.tree import SyntaxNode
from ..._util.ownership import is_users, owner_of

MOST_CALLERS = 6  # that a report quotes under one line
_DEEP = 25  # calls at each end of a stack


def user_calls(stack: CallStack) -> list[Call]:
    """The calls on the user's own lines, innermost first. The middle of a deep recursion is left out."""
    calls = []
    for position in _positions_to_read(stack):
        call = stack.calls[position]
        if is_users(call.code) and not (_calls_compiled_graph(stack, position) or _resumes(stack, position)):
            calls.append(call)
    return calls


def users_expression(stack: CallStack) -> SyntaxNode | None:
    """The expression that the user's innermost line was running, or None where that is not sure."""
    calls = user_calls(stack)
    return syntax_at(calls[0]) if calls else None


def compiled_call(stack: CallStack, within: Call) -> Call | None:
    """The innermost call of a compiled graph that the call `within` has led to."""
    for position in range(stack.calls.index(within)):
        if _calls_compiled_graph(stack, position):
            return stack.calls[position]
    return None


def library_call(stack: CallStack) -> Call | None:
    """The innermost line of a library other than torch, if the user's own line leads into one.

    A wrapper that only hands its arguments on to a layer did none of the work, and that layer may be the user's.
    """
    is_around_layer = False
    for call in _inside_users_line(stack):
        if owner_of(call.code.co_filename) != "library":
            is_around_layer = is_around_layer or call.code.co_name == "forward"
        elif not (is_around_layer and _hands_arguments_on(call)):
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


def _positions_to_read(stack: CallStack) -> Iterable[int]:
    """A recursion has a place for each depth, so reading all of each stack would take quadratic time."""
    depth = len(stack.calls)
    if depth > 2 * _DEEP:
        innermost = [id(call) for call in stack.calls[:_DEEP] if is_users(call.code)]
        if len(set(innermost)) < len(innermost):
            return [*range(_DEEP), *range(depth - _DEEP, depth)]
    return range(depth)


def _calls_compiled_graph(stack: CallStack, position: int) -> bool:
    """Whether this is the call that dynamo wrote into a function, whose line number means nothing."""
    if position == 0:
        return False
    return is_call_of_compiled_graph(caller=stack.calls[position].code, callee=stack.calls[position - 1].code)


def _resumes(stack: CallStack, position: int) -> bool:
    """Whether this call runs the rest of its own function after a graph break. Its line is that of the break."""
    return position > 0 and is_continuation(stack.calls[position - 1].code)


def _hands_arguments_on(call: Call) -> bool:
    """Whether a function that takes `*args` is making a call such as `self.module(*args, **kwargs)`."""
    return bool(call.code.co_flags & inspect.CO_VARARGS) and has_starred_argument(syntax_at(call))


def _inside_users_line(stack: CallStack) -> list[Call]:
    """The calls that the user's innermost line led to, innermost first."""
    return list(itertools.takewhile(lambda call: not is_users(call.code), stack.calls))
