"""Follows a value through the source once it is a Python number or an array, where no mode sees what becomes of it.

It goes forward from the recorded line, through assignments and returns, and gives up wherever it is not sure.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ..._record.reader import CallStack, CutOrigins, CutPlace, Passage, Reader, merged
from ..._source.rebinding import SCOPES
from ..._source.running_code import statement_at, syntax_at
from ..sites.calls import user_calls

_COLLECTING = ("append", "extend", "insert")

# The parts of a result that hold the value: some positions of a tuple, or None for all of it.
_Parts = frozenset[int] | None


def exported_origins(reader: Reader, backward: CallStack) -> CutOrigins:
    """The origins of the numbers and arrays that the loss of a backward was computed from."""
    origins: CutOrigins = {}
    for export, its_origins in reader.exports().items():
        if _reaches(export, backward):
            origins = merged(origins, its_origins)
    return {cut: _way_back(cut) for cut in origins}


def _way_back(cut: CutPlace) -> Passage:
    """An array can reach a loss only as a new tensor. A number may be a mere factor."""
    return Passage.REBUILT if cut.went_to_numpy and cut.kind == "detach" else Passage.BLOCKED


def _reaches(export: CallStack, backward: CallStack) -> bool:
    last = next(iter(user_calls(backward)), None)
    end, last_statement = (syntax_at(last), statement_at(last)) if last else (None, None)
    if last_statement is None or not isinstance(end, ast.Call):
        return False
    parts: _Parts = None
    previous = None
    for call in user_calls(export):
        start, statement = syntax_at(call), statement_at(call)
        if start is None or statement is None:
            return False
        if previous and _is_same(statement, previous):  # a comprehension has a frame of its own
            continue
        previous = statement
        follower = _Follower(start, parts)
        for each in _statements_from(statement):
            if _is_same(each, last_statement):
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
        if (
            isinstance(expression, (ast.Name, ast.Attribute, ast.Subscript))
            and ast.unparse(expression) in self._holders
        ):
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
        is_element = isinstance(target, ast.Subscript) and not _is_key(target.slice)
        self._holders.add(ast.unparse(target.value if is_element else target))  # type: ignore[attr-defined]


def _operands(expression: ast.AST) -> list[ast.expr]:
    """The parts of an expression that give it its value. A record, such as a dict, may hold unrelated ones."""
    match expression:
        case ast.Call(func=ast.Name(id="len")):
            return []
        case ast.Call(func=function, args=args, keywords=keywords):
            receiver = [function.value] if isinstance(function, ast.Attribute) else []
            return [*receiver, *args, *(keyword.value for keyword in keywords)]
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


def _is_same(first: ast.stmt, second: ast.stmt) -> bool:
    """On Python 3.10, two calls can come from separate parses of one file."""
    if (first.lineno, first.col_offset) != (second.lineno, second.col_offset):
        return False
    return ast.dump(first) == ast.dump(second)


def _statements_from(statement: Any) -> Iterator[ast.stmt]:
    """A statement and those that can run after it in the same pass through its function, in order."""
    yield from _with_inner([statement])
    while not isinstance(statement, SCOPES):
        outer = statement.parent
        for _, block in ast.iter_fields(outer):
            if isinstance(block, list) and isinstance(statement, ast.stmt) and statement in block:
                yield from _with_inner(block[block.index(statement) + 1 :])
        statement = outer


def _with_inner(nodes: list[Any]) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (ast.expr, *SCOPES)):
            yield from _with_inner(list(ast.iter_child_nodes(node)))
