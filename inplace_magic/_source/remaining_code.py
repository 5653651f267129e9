"""Writes the code that a paused generator has yet to run, as a function. Python cannot copy a generator's frame."""

from __future__ import annotations

import ast
import copy
import functools
import linecache
from types import CodeType
from typing import Any, NamedTuple

from .._compat.torch_private import may_be_renamed
from .fragments import compiled, loop_of_one_pass, new_statement
from .texts import document_with
from .tree import class_of

FIRST_ITERATOR = ".0"  # the variable in which a generator expression gets its outermost iterator


class RemainingCode(NamedTuple):
    """The rest of a generator. Its first `yield` gives nothing, and stands for the place of the pause."""

    code: CodeType  # takes the generator's variables, and then its iterators
    iterators: int  # one for each `for` that the generator is in, outermost first, and one for a `yield from`
    text: str  # of the whole generator


@functools.lru_cache(maxsize=64)
def remaining_code(code: CodeType, filename: str, line: int | None, variables: tuple[str, ...]) -> RemainingCode:
    """The rest of a generator that has paused at `line`, or all of it for None. Raises `ValueError` if it cannot."""
    lines = linecache.getlines(filename)
    node = _definition_of(code, document_with("".join(lines), filename).tree)
    whole = node.body if isinstance(node, ast.FunctionDef) else _as_statements(node)
    iterators: list[str] = []
    if line is None:
        body = [ast.Expr(ast.Yield()), *whole]
    else:
        line = line if isinstance(node, ast.FunctionDef) else node.lineno
        body = _after(_yield_at(line, whole), whole, iterators)

    global_names = [name for each in whole if isinstance(each, ast.Global) for name in each.names]
    declarations: list[ast.Global | ast.Nonlocal] = [ast.Global(global_names), ast.Nonlocal(list(code.co_freevars))]
    function = new_statement("def _()", node, [*(each for each in declarations if each.names), *body])
    function.name = code.co_name
    function.args.args = [ast.arg(name) for name in (*variables, *iterators)]
    owner = class_of(node)  # its name is part of names such as `self.__size`
    in_class = new_statement(f"class {owner.name if owner else '_'}", node, [function])
    module = compiled([new_statement(f"def _({', '.join(code.co_freevars)})", node, [in_class])], filename)
    text = "".join(lines[node.lineno - 1 : node.end_lineno]).strip()
    return RemainingCode(_inner_code(_inner_code(_inner_code(module))), len(iterators), text)


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _definition_of(code: CodeType, tree: ast.Module) -> ast.FunctionDef | ast.GeneratorExp:
    (definition,) = (
        node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.GeneratorExp) and _makes(node, code)
    )
    return definition


def _makes(node: ast.FunctionDef | ast.GeneratorExp, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return first_line == code.co_firstlineno and (node.name == code.co_name or may_be_renamed(code))
    targets = {each.id for loop in node.generators for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
    has_its_variables = targets <= {*code.co_varnames, *code.co_cellvars}  # two may share a line
    return (code.co_name, code.co_firstlineno) == ("<genexpr>", node.lineno) and has_its_variables


def _as_statements(expression: ast.GeneratorExp) -> list[ast.stmt]:
    statement: ast.stmt = ast.Expr(ast.copy_location(ast.Yield(expression.elt), expression))
    for loop in reversed(expression.generators):
        for condition in reversed(loop.ifs):
            statement = ast.If(condition, [statement], [])
        items = ast.Name(FIRST_ITERATOR, ast.Load()) if loop is expression.generators[0] else loop.iter
        statement = ast.For(loop.target, items, [statement], [], None)
    return [ast.copy_location(statement, expression)]


def _yield_at(line: int, block: list[ast.stmt]) -> ast.expr:
    nodes = (node for statement in block for node in ast.walk(statement))
    yields = (node for node in nodes if isinstance(node, ast.Yield | ast.YieldFrom))
    (pause,) = (node for node in yields if node.lineno <= line <= (node.end_lineno or 0))
    return pause


def _holds(statement: ast.stmt, part: ast.AST) -> bool:
    """Whether a node is within a statement. It searches, since the statements that we write have no parents."""
    return any(node is part for node in ast.walk(statement))


def _after(pause: ast.expr, block: list[ast.stmt], iterators: list[str]) -> list[ast.stmt]:
    """What a block runs after this `yield`. It names the iterators that this needs in `iterators`."""
    position = next(number for number, statement in enumerate(block) if _holds(statement, pause))
    return [*_rest_of(block[position], pause, iterators), *block[position + 1 :]]


def _rest_of(statement: Any, pause: ast.expr, iterators: list[str]) -> list[ast.stmt]:
    is_in_body = any(_holds(each, pause) for each in getattr(statement, "body", ()))
    rest = copy.copy(statement)
    match statement:
        case ast.Expr(ast.Yield() as value) | ast.Assign(value=ast.Yield() as value) if value is pause:
            rest.value = ast.Yield()
            return [rest]
        case ast.Expr(ast.YieldFrom() as delegation) if delegation is pause:
            rest.value = ast.YieldFrom(_next_iterator(iterators))
            return [ast.Expr(ast.Yield()), rest]
        case ast.For() | ast.While() if is_in_body:
            if isinstance(statement, ast.For):
                rest.iter = _next_iterator(iterators)
            # A loop of one pass finishes the present pass. A `break` in it skips the `else`, which has the others.
            present = loop_of_one_pass(_after(pause, statement.body, iterators), pause)
            present.orelse = [rest]
            return [present]
        case ast.Try() if is_in_body:
            rest.body = _after(pause, statement.body, iterators)
            return [rest]
        case ast.If() if is_in_body:
            return _after(pause, statement.body, iterators)
        case ast.If() | ast.For() | ast.While() if any(_holds(each, pause) for each in statement.orelse):
            return _after(pause, statement.orelse, iterators)
    raise ValueError("its frame holds more than variables and iterators, as in a `with` block")


def _next_iterator(iterators: list[str]) -> ast.Name:
    iterators.append(f".iterator{len(iterators)}")  # no variable of the user's can have this name
    return ast.Name(iterators[-1], ast.Load())
