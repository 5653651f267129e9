"""The line that overwrote a tensor, and who else would notice if it no longer did."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..._facts import Reference, WriteFacts
from ..._source.calls import receiver, write_target
from ..._source.dataflow import is_read_after, parameters, targets_of, uses
from ..._source.tree import FUNCTIONS, contains, is_simple, local_names, scope_of, statement_of
from ..._util.paths import root_name
from .resolver import Resolver, without_indices


class WritingLine:
    def __init__(self, chain: list[ast.AST], visits: list[WriteFacts], resolver: Resolver) -> None:
        self.chain, self.node, self.statement = chain, chain[0], statement_of(chain[0])
        self._resolver = resolver
        self.aliases = [alias for facts in visits for alias in facts.aliases]
        self._targets = [target for facts in visits for target in facts.target]
        self.within = visits[0].within
        self.changes_dtype = any(facts.changes_dtype for facts in visits)
        # A custom Function always runs with grad mode off, and what it computes has no graph to leave.
        is_in_function = self.within in ("function forward", "function backward")
        self.leaves_graph = any(facts.leaves_graph for facts in visits) and not is_in_function

    @property
    def target(self) -> ast.expr | None:
        """The expression that is written to: `y[0]` in `y[0] = x`, and `y` in `y.relu_()` or `f(x, out=y)`."""
        return write_target(self.node)

    def is_whole_tensor(self, expression: ast.expr) -> bool:
        """Whether the expression is a variable or an entry that holds the very tensor, and not a slice of one."""
        return bool(self._resolver.matching(expression, self._targets))

    def variable_in(self, expression: ast.expr | None) -> ast.expr | None:
        """The part of the expression that holds an alias: `h` in `h[b][t]`, but `levels[i]` in `levels[i][0]`."""
        for part in inner_parts(expression):
            if self._resolver.matching(part, self.aliases):
                return part
        return None

    def later_reader(self, rebound: ast.expr | None) -> str | None:
        """A path through which later code may read the written values; None if there is none.

        The edit will assign the new values to `rebound`, so that one does not count.
        """
        if self.within == "function backward":  # nothing is meant to see a write there
            return None
        renewed = {alias.slot for alias in self._resolver.matching(rebound, self.aliases)} if rebound else set()
        for node in self.chain:
            statement = statement_of(node)
            for target in targets_of(statement) if isinstance(statement, ast.Assign) else ():
                is_written_to = node is self.node and target is self.target
                if not is_written_to:
                    renewed |= {alias.slot for alias in self._resolver.matching(target, self.aliases)}
        for alias in self.aliases:
            if self._is_read_beside_the_write(alias) or (alias.slot not in renewed and self._is_read_later(alias)):
                return alias.path
        return None

    def _running_in(self, alias: Reference) -> list[ast.AST]:
        return [node for node in self.chain if self._resolver.visible([alias], node)]

    def _is_read_beside_the_write(self, alias: Reference) -> bool:
        """As `x` is in `relu_(x) + x`, where even what the statement assigns comes too late."""
        if "[" in alias.path:
            return False
        for node in self._running_in(alias):
            statement = statement_of(node)
            later = [use for use in uses(alias.path, statement) if not contains(node, use)]
            if later and is_simple(statement):
                return True
        return False

    def _is_read_later(self, alias: Reference) -> bool:
        name, nodes = root_name(alias.path), self._running_in(alias)
        if not nodes:  # a library's variable
            return True
        outermost = nodes[-1]
        scope = scope_of(outermost)
        is_part = without_indices(alias.path) != name
        if is_part and ("." in alias.path or name in parameters(scope)):
            return True  # the object outlives the function
        if any(is_read_after(name, statement_of(node)) for node in nodes):
            return True
        return _is_read_by_other_functions(name, scope, self.chain)


def inner_parts(expression: ast.expr | None) -> Iterable[ast.expr]:
    """The expression, then what it is a slice, an attribute or a method's result of, and so on."""
    while expression is not None:
        yield expression
        if isinstance(expression, (ast.Subscript, ast.Attribute)):
            expression = expression.value
        else:
            expression = receiver(expression)


def _is_read_by_other_functions(name: str, scope: ast.AST, running: list[ast.AST]) -> bool:
    """Those that close over the variable, or take it as a global, may run at any time."""
    under_way = {scope_of(node) for node in running}
    for function in ast.walk(scope):
        is_other = isinstance(function, (*FUNCTIONS, ast.Lambda)) and function not in under_way
        if is_other and name not in local_names(function) and uses(name, function):
            return True
    return False
