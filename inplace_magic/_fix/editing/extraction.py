"""Takes a statement out of the guards and the helper that it is in, so that it can run later in the caller."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..._source.calls import arguments_by_name, called, has_call, has_starred_argument
from ..._source.dataflow import positional_parameters, reads, sets
from ..._source.fragments import parse
from ..._source.tree import (
    FUNCTIONS,
    Function,
    after,
    between,
    block_of,
    contains,
    document_of,
    enclosing,
    local_names,
    parent,
    scope_of,
    source_of,
    statement_of,
)
from ..workspace import NoEdit, Workspace
from . import splices
from .constant_branches import is_literal, without_constant_branches
from .splices import Splice


@dataclass(frozen=True)
class Extraction:
    splices: list[Splice]  # they take it out
    lines: list[str]  # they do the same in the caller's block
    statements: list[ast.stmt]  # what was taken


def extract(
    chain: list[ast.AST],
    top: ast.stmt,
    staying: list[ast.AST],
    is_companion: Callable[[ast.stmt, ast.stmt], bool],
    destination: ast.stmt,
    workspace: Workspace,
) -> Extraction:
    """Take the call at `chain[0]` out of `top`, with as much around it as holds none of the nodes in `staying`.

    The statements straight after it go along while `is_companion(statement, taken)`.
    """
    depth = next(depth for depth, node in enumerate(chain) if contains(top, node))
    around = [statement for node in chain[:depth] for statement in enclosing(node)]
    around += enclosing(chain[depth])[: enclosing(chain[depth]).index(top) + 1]
    movable = list(itertools.takewhile(lambda each: not any(contains(each, node) for node in staying), around))
    if not movable:
        raise NoEdit("one statement calls both `backward()` and `step()`")
    first = movable[-1]
    taken = [first, *itertools.takewhile(lambda each: is_companion(each, first), after(first))]
    lines = [line for statement in taken for line in splices.lines_of(statement, with_comments=True)]
    if scope_of(first) is scope_of(top):
        lines = _under_guards(lines, first, top, destination)
        return Extraction([splices.remove(each) for each in taken], lines, taken)
    call = chain[depth]
    if not (isinstance(call, ast.Call) and depth and scope_of(chain[depth - 1]) is scope_of(first)):
        raise NoEdit("`step()` is called several functions deep")
    changes, lines = _out_of_helper(taken, lines, call, workspace)
    return Extraction(changes, _under_guards(lines, statement_of(call), top, destination), taken)


def _under_guards(lines: list[str], statement: ast.stmt, top: ast.stmt, destination: ast.stmt | None) -> list[str]:
    """The lines under the same `if`s that the statement is under, up to `top`."""
    passed = [top, *between(top, destination), destination] if destination else []
    while statement is not top:
        outer = parent(statement)
        if not isinstance(outer, ast.If) or block_of(statement) is not outer.body or "\n" in source_of(outer.test):
            raise NoEdit("`step()` is inside a block that cannot be repeated")
        has_effects = any(called(each) not in ("", "item", "len") for each in ast.walk(outer.test))
        may_change = reads(outer.test) & sets(*passed)
        is_in_else = block_of(outer) is getattr(parent(outer), "orelse", None)
        if has_effects or may_change or is_in_else:
            raise NoEdit("the `if` around `step()` may give a different answer later")
        step = splices.indentation_step(document_of(outer))
        lines = [f"if {source_of(outer.test)}:", *(step + line for line in lines)]
        statement = outer
    return lines


def _out_of_helper(
    taken: list[ast.stmt], lines: list[str], call: ast.Call, workspace: Workspace
) -> tuple[list[Splice], list[str]]:
    helper = scope_of(taken[0])
    assert isinstance(helper, FUNCTIONS)
    arguments = _arguments(helper, call)
    if document_of(helper).where not in (each.where for each in workspace.sharing_globals(document_of(call))):
        raise NoEdit("`step()` is called in another file")
    outermost = enclosing(taken[0])[-1]
    lines = _substituted(_under_guards(lines, taken[0], outermost, None), arguments, helper)
    if len(statements_naming(helper, workspace)) == 1:
        return [splices.remove(statement) for statement in taken], lines
    # Other callers still need the step, so this one gets the rest of the helper written out.
    rest = [statement for statement in helper.body if statement not in taken and not _is_docstring(statement)]
    statement = statement_of(call)
    is_plain = all(not isinstance(node, ast.Return) for each in rest for node in ast.walk(each))
    if not (is_plain and outermost is taken[0] and isinstance(statement, ast.Expr) and statement.value is call):
        raise NoEdit(f"other code also calls `{helper.name}`, which calls `step()`")
    body = _substituted([line for each in rest for line in splices.lines_of(each)], arguments, helper)
    return [splices.replace_lines(statement, body)], lines


def statements_naming(function: Function, workspace: Workspace) -> set[str]:
    """The text of each statement that may call the function. A cell that was run twice counts once."""
    found = set()
    for document in workspace.sharing_globals(document_of(function)):
        for node in ast.walk(document.tree):
            name = node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)
            if name == function.name:
                found.add(source_of(statement_of(node)))
    return found


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _arguments(helper: Function, call: ast.Call) -> dict[str, ast.expr]:
    """The caller's expression for each parameter."""
    is_static = any(source_of(decorator) == "staticmethod" for decorator in helper.decorator_list)
    is_decorated = len(helper.decorator_list) > is_static
    if called(call) != helper.name or has_starred_argument(call) or is_decorated:
        raise NoEdit("the arguments of the function that calls `step()` could not be followed")
    names = positional_parameters(helper)
    arguments = dict(zip(reversed(names), reversed(helper.args.defaults), strict=False))
    for parameter, default in zip(helper.args.kwonlyargs, helper.args.kw_defaults, strict=True):
        if default:
            arguments[parameter.arg] = default
    is_method = isinstance(parent(helper), ast.ClassDef) and not is_static
    if is_method and names and isinstance(call.func, ast.Attribute):
        arguments[names.pop(0)] = call.func.value
    return arguments | arguments_by_name(call, names)


def _substituted(lines: list[str], arguments: dict[str, ast.expr], helper: ast.AST) -> list[str]:
    """The helper's lines as the caller must write them, without the branches that this call does not take."""
    # Literals go in first: a branch that they rule out may use variables that the caller does not have.
    literals = {name for name, value in arguments.items() if is_literal(value)} - sets(helper)
    for names in (literals, local_names(helper)):
        lines = without_constant_branches(_with_arguments(lines, names, arguments, helper))
    return lines


def _with_arguments(
    lines: list[str], names: Collection[str], arguments: dict[str, ast.expr], helper: ast.AST
) -> list[str]:
    """The lines with the caller's expression in place of each of these variables of the helper."""
    tree = parse("\n".join(lines))
    variables = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in names]
    own_loops = sets(*(node.target for node in ast.walk(tree) if isinstance(node, (ast.For, ast.comprehension))))
    result = list(lines)
    for node in sorted(variables, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        if node.id in own_loops:
            continue
        argument = arguments.get(node.id)
        is_repeated = sum(other.id == node.id for other in variables) > 1
        if argument is None or node.id in sets(helper) or (is_repeated and has_call(argument)):
            raise NoEdit(f"`step()` needs `{node.id}`, which exists only inside its function")
        line = result[node.lineno - 1].encode()
        text = source_of(argument) if isinstance(argument, ast.List) else splices.bracketed(argument)
        replacement = re.sub(r"\s*\n\s*", " ", text).encode()
        result[node.lineno - 1] = (line[: node.col_offset] + replacement + line[node.end_col_offset :]).decode()
    return result
