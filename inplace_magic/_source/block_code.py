"""Compiles a block by itself, so that its names mean what they mean where it stands."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import CodeType

from .dataflow import positional_parameters
from .documents import Document
from .fragments import compiled, loop_of_one_pass, new_statement
from .tree import Function, class_of, document_of, statements_in


def block_as_module(block: list[ast.stmt], document: Document) -> CodeType:
    """The code of a block that stands in no function."""
    return _compiled_in(document, loop_of_one_pass(block, block[0]))


def block_as_function(block: list[ast.stmt], function: Function, variables: set[str]) -> CodeType:
    """The code of a closure that runs one of a function's blocks. `variables` are those that have a value.

    Where the function can call `super()`, the closure takes the instance as its one argument.
    """
    parameters = positional_parameters(function)[:1] if "__class__" in variables else []
    shared = (_variables_of(function) | variables) - {"__class__", *parameters}
    definition = _as_closure(loop_of_one_pass(block, block[0]), function, parameters, shared)
    if owner := class_of(function):  # for `super()`, and for names such as `self.__steps`
        definition = new_statement(f"class {owner.name}", owner, [definition])
    *_, code = _codes_of(function, _compiled_in(document_of(function), definition))
    return code


def _compiled_in(document: Document, statement: ast.stmt) -> CodeType:
    """The code of one statement, under the document's imports from `__future__`."""
    futures = [each for each in document.tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    return compiled([*futures, statement], document.filename)


def _variables_of(function: Function) -> set[str]:
    """A function's local and free variables."""
    document = document_of(function)
    *_, code = _codes_of(function, compiled(document.tree.body, document.filename))
    names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    # From Python 3.12, those of its comprehensions are listed too, and would hide globals.
    targets = [node.target for node in ast.walk(function) if isinstance(node, ast.comprehension)]
    hidden = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return {name for name in names - hidden if name.isidentifier()} | set(code.co_freevars)


def _as_closure(block: ast.stmt, function: Function, parameters: list[str], shared: set[str]) -> ast.stmt:
    """The block as a closure over the `shared` variables, within a function that only declares them."""
    declared = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
    declarations = {"nonlocal": shared, "global": declared - shared - set(parameters)}
    body = [new_statement(f"{word} {', '.join(names)}", block) for word, names in declarations.items() if names]
    for statement in statements_in(block):
        if isinstance(statement, ast.AnnAssign):
            # A `nonlocal` name may have an annotation only in the form `(name): int`. Nothing that we read differs.
            statement.simple = 0
    keyword = "async def" if isinstance(function, ast.AsyncFunctionDef) else "def"
    inner = new_statement(f"{keyword} {function.name}({', '.join(parameters)})", function, [*body, block])
    outer: ast.stmt = new_statement(f"def _({', '.join(shared)})", function, [inner])
    return outer


def _codes_of(function: Function, code: CodeType) -> Iterator[CodeType]:
    """The code objects that have the function's name and begin where it does, outermost first."""
    lines = [function.lineno, *(decorator.lineno for decorator in function.decorator_list)]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if constant.co_name == function.name and constant.co_firstlineno in lines:
                yield constant
            yield from _codes_of(function, constant)
