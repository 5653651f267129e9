"""The user's lines in a recorded stack, each with the scope whose variables it uses."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass

from torch.nn.parallel import DataParallel, DistributedDataParallel, parallel_apply

from ..._compat.torch_private import MODULE_CALL, is_call_of_compiled_graph
from ..._record.reader import CallStack
from ..._source.compiled_code import Call, origin_of
from ..._source.running_code import statement_at, statements_on_line, syntax_at
from ..._source.spelling import paths_on_line
from ..._source.tree import Statement, SyntaxNode
from ..._util.ownership import is_users, owner_of

_DEEPEST = 200  # calls; comparing the scopes of a deep recursion would take quadratic time
_PASSING_ON = (DataParallel.forward.__code__, DistributedDataParallel.forward.__code__)  # their module's result


@dataclass(frozen=True, eq=False)
class Line:
    """What one frame of the user's was running at some time."""

    stack: CallStack
    depth: int  # its position in the stack
    tick: int

    @property
    def call(self) -> Call:
        return self.stack.calls[self.depth]

    @functools.cached_property
    def caller(self) -> Line | None:
        return first_line(self.stack, self.tick, start=self.depth + 1)

    @functools.cached_property
    def expression(self) -> SyntaxNode | None:
        return syntax_at(self.call)

    @functools.cached_property
    def statement(self) -> Statement | None:
        return statement_at(self.call)

    @property
    def is_top_level(self) -> bool:
        return not self.call.code.co_flags & inspect.CO_OPTIMIZED

    @property
    def is_called_directly(self) -> bool:
        """Whether its caller hands it the arguments and gets its result, with no `Sequential` or the like between."""
        if self.caller is None:
            return False
        between = [call.code for call in self.stack.calls[self.depth + 1 : self.caller.depth]]
        if between and self.call.code.co_name != "forward":
            return not any(code is MODULE_CALL or owner_of(code.co_filename) == "library" for code in between)
        if parallel_apply.__code__ in between:  # a replica gives only a part of the result
            return False
        return sum(code is MODULE_CALL for code in between) <= 1 + sum(code in _PASSING_ON for code in between)

    def outwards(self) -> list[Line]:
        """This line and its callers."""
        lines = [self]
        while caller := lines[-1].caller:
            lines.append(caller)
        return lines

    def in_same_function(self, other: Line) -> bool:
        return self.call.code is other.call.code or (self.is_top_level and other.is_top_level)

    def shares_variables(self, other: Line) -> bool:
        """Whether both are at the top level, or in one function that was reached in one way."""
        if not self.in_same_function(other):
            return False
        return self.is_top_level or self.stack.calls[self.depth + 1 :] == other.stack.calls[other.depth + 1 :]

    def is_running_in(self, stack: CallStack) -> bool:
        """Whether a place is within the call that this line is making."""
        calls = self.stack.calls[self.depth :]
        return stack.calls[-len(calls) :] == calls

    def owns(self, variable: str) -> bool:
        """Whether a variable is one of this scope's own."""
        code = self.call.code
        return self.is_top_level or variable in code.co_varnames or variable in code.co_cellvars

    def mentions(self, name: str) -> bool:
        """Whether the line spells out a variable, or a path such as `self.state`."""
        return name in self._spelled

    @functools.cached_property
    def _spelled(self) -> set[str]:
        return paths_on_line(statements_on_line(self.call), origin_of(self.call).call.line)


def first_line(stack: CallStack, tick: int, start: int = 0) -> Line | None:
    """The user's innermost line at a place, from one position in its stack outwards."""
    calls = stack.calls
    for depth in range(start, min(len(calls), _DEEPEST)):
        is_compilers = depth > 0 and is_call_of_compiled_graph(calls[depth].code, callee=calls[depth - 1].code)
        if is_users(calls[depth].code) and not is_compilers:
            return Line(stack, depth, tick)
    return None


def lines_of(stack: CallStack, tick: int) -> list[Line]:
    """The user's lines at a place, innermost first."""
    line = first_line(stack, tick)
    return line.outwards() if line else []
