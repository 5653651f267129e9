"""Takes out the branches that cannot run once a helper's parameters are replaced by their values."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from ..._source.fragments import parse

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def without_constant_branches(lines: list[str]) -> list[str]:
    """The lines with each constant condition decided. A statement that has none keeps its text."""
    result = list(lines)
    for statement in reversed(parse("\n".join(lines)).body):
        place, written = slice(statement.lineno - 1, statement.end_lineno), ast.unparse(statement)
        decided = ast.unparse(_Decider().visit(ast.Module([statement], [])))
        if decided != written:
            result[place] = decided.splitlines()
    return result


def is_literal(expression: ast.expr) -> bool:
    """Whether the expression's value can be read from its text alone."""
    try:
        ast.literal_eval(expression)
    except (ValueError, TypeError):
        return False
    return True


class _Decider(ast.NodeTransformer):
    """Replaces each branching on a constant by the branch that runs."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, ast.stmt) and getattr(node, "body", None) == []:
            vars(node)["body"] = [ast.Pass()]
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if (truth := _truth(node.test)) is None:
            return node
        return [each for each in (node.body if truth else node.orelse) if not isinstance(each, ast.Pass)]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if (truth := _truth(node.test)) is None:
            return node
        return node.body if truth else node.orelse

    def visit_For(self, node: ast.For) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if _truth(node.iter) is False else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        decisive = isinstance(node.op, ast.Or)
        kept = []
        for value in node.values:
            truth = _truth(value)
            if truth in (None, decisive) or value is node.values[-1]:
                kept.append(value)
            if truth is decisive:
                break
        return ast.BoolOp(node.op, kept) if len(kept) > 1 else kept[0]


def _truth(test: ast.expr) -> bool | None:
    """What a condition comes to; None where that depends on a variable."""
    if is_literal(test):
        return bool(ast.literal_eval(test))
    if _is_list_of_variables(test):
        return True
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        truth = _truth(test.operand)
        return None if truth is None else not truth
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        return _compared(test.left, test.ops[0], test.comparators[0])
    return None


def _compared(left: ast.expr, comparison: ast.cmpop, right: ast.expr) -> bool | None:
    if not is_literal(right):
        return None
    if _is_list_of_variables(left) and isinstance(comparison, (ast.Is, ast.IsNot)):
        return isinstance(comparison, ast.IsNot)
    if not is_literal(left):
        return None
    try:
        return _COMPARISONS[type(comparison)](ast.literal_eval(left), ast.literal_eval(right))
    except TypeError:  # `None > 0`, behind a condition that keeps it from running
        return None


def _is_list_of_variables(expression: ast.expr) -> bool:
    """Whether it is a list or a tuple such as `[encoder, self.head]`, which is neither empty nor None."""
    items = expression.elts if isinstance(expression, (ast.List, ast.Tuple)) else []
    return bool(items) and all(isinstance(item, (ast.Name, ast.Attribute)) for item in items)
