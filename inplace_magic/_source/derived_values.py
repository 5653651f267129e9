"""Follows a value forward from the line that made it, through assignments and returns. It gives up when not sure."""

from __future__ import annotations

import ast

from .calls import arguments_of
from .compiled_code import Call
from .control_flow import statements_from
from .running_code import syntax_at
from .tree import statement_of

_COLLECTING = ("append", "extend", "insert")

# The parts of a result that hold the value: some positions of a tuple, or None for all of it.
_Parts = frozenset[int] | None


def is_computed_from(user: Call, maker: list[Call]) -> bool:
    """Whether a call is given something that was computed from the result of another.

    `maker` is that other call and then its callers.
    """
    end = syntax_at(user)
    if not isinstance(end, ast.Call):
        return False
    last_statement = statement_of(end)
    parts: _Parts = None
    previous = None
    for start in map(syntax_at, maker):
        if start is None:
            return False
        statement = statement_of(start)
        if statement is previous:  # a comprehension has a frame of its own
            continue
        previous = statement
        follower = _Follower(start, parts)
        for each in statements_from(statement):
            if each is last_statement:
                return follower.is_in(end)
            if isinstance(each, ast.Return) and each.value and follower.is_in(each.value):
                parts = follower.parts_of(each.value)
                break
            follower.run(each)
        else:
            return False
    return False


class _Follower:
    """The variables of one function that hold the value, or something computed from it."""

    def __init__(self, start: ast.AST, parts: _Parts) -> None:
        self._start = start
        self._parts = parts
        self._holders: set[str] = set()

    def run(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.For(target=target, iter=value):
                self._assign(target, value)
            case ast.AugAssign(target=target, value=value) if self.is_in(value):
                self._hold(target)
            case ast.Expr(ast.Call(func=ast.Attribute(value=target, attr=method), args=[*_, value])):
                if method in _COLLECTING and self.is_in(value):
                    self._hold(target)

    def is_in(self, expression: ast.AST) -> bool:
        """Whether an expression is computed from the value."""
        if expression is self._start:
            return True
        is_path = isinstance(expression, (ast.Name, ast.Attribute, ast.Subscript))
        if is_path and ast.unparse(expression) in self._holders:
            return True
        is_whole = self._parts is None
        return any(self.is_in(each) for each in _operands(expression) if is_whole or each is not self._start)

    def parts_of(self, expression: ast.expr) -> _Parts:
        if isinstance(expression, ast.Tuple):
            return frozenset(position for position, part in enumerate(expression.elts) if self.is_in(part))
        return self._parts if expression is self._start else None

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        parts = self.parts_of(value) if self.is_in(value) else frozenset()
        if isinstance(target, (ast.Tuple, ast.List)):
            held = {each: parts is None or position in parts for position, each in enumerate(target.elts)}
        else:
            held = {target: parts is None}
        for each, is_held in held.items():
            if is_held:
                self._hold(each)
            else:
                self._holders.discard(ast.unparse(each))

    def _hold(self, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript) and not _is_key(target.slice):
            target = target.value
        self._holders.add(ast.unparse(target))


def _operands(expression: ast.AST) -> list[ast.expr]:
    """The parts of an expression that give it its value. A record, such as a dict, may hold unrelated ones."""
    match expression:
        case ast.Call(func=ast.Name(id="len")):
            return []
        case ast.Call(func=function):
            receiver = [function.value] if isinstance(function, ast.Attribute) else []
            return [*receiver, *arguments_of(expression)]
        case ast.BinOp(left=left, right=right) | ast.IfExp(body=left, orelse=right):
            return [left, right]
        case ast.Compare(left=left, comparators=others):
            return [left, *others]
        case ast.UnaryOp(operand=value) | ast.Starred(value=value) | ast.Attribute(value=value, attr="T"):
            return [value]
        case ast.Subscript(value=value, slice=index) if not _is_key(index):
            return [value]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return items
        case ast.ListComp(elt=item, generators=loops) | ast.GeneratorExp(elt=item, generators=loops):
            return [item, *(loop.iter for loop in loops)]
    return []


def _is_key(index: ast.expr) -> bool:
    return isinstance(index, ast.Constant) and isinstance(index.value, str)
