"""Compiles the checked code by itself, so that its names mean what they meant where it stands."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from ..obstacles import Obstacle
from ..program import Function, checked_statements, covers, first_parameter, functions_around, values_in
from ..protocol import Source


def runnable(
    source: Source, block_line: int | None, namespace: dict[str, Any], cells: dict[str, CellType]
) -> Callable[[], object]:
    """A call that runs the edited code. The local variables that a block assigns are added to `cells`."""
    statements = checked_statements(source.edited, block_line)
    if block_line is None:
        return functools.partial(eval, _compile(statements, source.filename), namespace)
    tree, block = ast.parse(source.edited), _in_loop(statements)
    futures = [each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    functions = functions_around(tree, block_line)
    if not functions:
        code = _compile([*futures, block], source.filename)
        return functools.partial(eval, code, namespace, values_in(cells) or namespace)

    function = functions[-1]
    names = (_variables_of(function, _compile(tree.body, source.filename)) | cells.keys()) - {"__class__"}
    parameters = first_parameter(function) if "__class__" in cells else []
    definition = _as_function(block, function, parameters, names - set(parameters))
    *_, code = _codes_of(function, _compile([*futures, _in_class(definition, tree, block_line)], source.filename))
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        raise Obstacle("the `with check()` block yields, so it cannot run by itself")
    closure = tuple(cells.setdefault(name, CellType()) for name in code.co_freevars)
    arguments = [cells[name].cell_contents for name in parameters]
    return functools.partial(FunctionType(code, namespace, closure=closure), *arguments)


def _in_loop(statements: list[ast.stmt]) -> ast.stmt:
    """A loop of one pass, which a `break` or `continue` of an outer loop ends. It binds no name."""
    loop: ast.For = _parsed("for () in [()]: pass", statements[0])
    loop.body = statements
    return loop


def _variables_of(function: Function, module: CodeType) -> set[str]:
    """Its local and free variables."""
    *_, code = _codes_of(function, module)
    names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    # From Python 3.12, those of its comprehensions are listed too, and would hide globals.
    targets = [node.target for node in ast.walk(function) if isinstance(node, ast.comprehension)]
    hidden = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return {name for name in names - hidden if name.isidentifier()} | set(code.co_freevars)


def _as_function(block: ast.stmt, function: Function, parameters: list[str], names: set[str]) -> ast.stmt:
    """The block as a closure over `names`, within a function that only declares them."""
    declared = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
    declarations = {"nonlocal": names, "global": declared - names - set(parameters)}
    keyword = "async def" if isinstance(function, ast.AsyncFunctionDef) else "def"
    inner = _parsed(f"{keyword} {function.name}({', '.join(parameters)}): pass", function)
    inner.body = [_parsed(f"{word} {', '.join(each)}", block) for word, each in declarations.items() if each]
    inner.body.append(_Unannotated().visit(block))
    outer: ast.FunctionDef = _parsed(f"def _({', '.join(names)}): pass", function)
    outer.body = [inner]
    return outer


class _Unannotated(ast.NodeTransformer):
    """A `nonlocal` name may have an annotation only in the form `(name): int`."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node  # a dataclass needs its annotations

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.simple = 0
        return node


def _in_class(definition: ast.stmt, tree: ast.Module, line: int) -> ast.stmt:
    """Within a class like the one around the line, if any, for `super()` and for names such as `self.__steps`."""
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and covers(node, line)]
    if not classes:
        return definition
    wrapper: ast.ClassDef = _parsed(f"class {classes[-1].name}: pass", classes[-1])
    wrapper.body = [definition]
    return wrapper


def _codes_of(function: Function, code: CodeType) -> Iterator[CodeType]:
    """The code objects that have the function's name and begin where it does, outermost first."""
    lines = [function.lineno, *(decorator.lineno for decorator in function.decorator_list)]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if constant.co_name == function.name and constant.co_firstlineno in lines:
                yield constant
            yield from _codes_of(function, constant)


def _parsed(text: str, place: ast.stmt) -> Any:
    """A statement that counts as standing at `place`."""
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _compile(statements: list[ast.stmt], filename: str) -> CodeType:
    module = ast.fix_missing_locations(ast.Module(statements, []))
    try:
        code: CodeType = compile(module, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        raise Obstacle(f"line {error.lineno} cannot run by itself ({error.msg})") from None
    return code
