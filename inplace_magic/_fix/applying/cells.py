"""Which of a notebook's cells must run again where live objects cannot take an edit, and what that would lose."""

from __future__ import annotations

import ast
import dis
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..._compat.ipython_private import running_shell
from ..._source.dataflow import bound_by, names_assigned, names_read, read_before_assigned, run_at_once
from ..._source.documents import Document
from ..._source.tree import DEFINITIONS, FUNCTIONS
from ..._util.tensors import is_leaf
from ..workspace import Workspace


def cells_to_run_again(edited: Collection[str], changed: set[str], workspace: Workspace) -> tuple[str, ...]:
    """The cells that must run for an edit to take effect, in order, ending with the checked cell.

    `changed` are the names that mean something else once the cells in `edited` have run.
    """
    earlier = _earlier_cells(workspace)
    first = next((position for position, cell in enumerate(earlier) if cell.where in edited), 0)
    needed = _needed_cells(earlier, workspace)
    functions = _functions_of(earlier)
    stale: set[str] = set(changed)
    rebuilt: set[str] = set()  # the variables that hold new objects by then
    chosen = []
    for cell in earlier[first:]:
        stale |= _builders_using(stale, cell)
        builds = cell in needed and not stale.isdisjoint(_read_at_once(cell))
        if cell.where in edited or builds or _may_change(cell, rebuilt, functions):
            chosen.append(cell.where)
            stale |= bound_by(cell.tree.body)
            rebuilt |= _assigned(cell) if cell.where in edited or builds else set()
    return (*chosen, workspace.cells[0])


def weights_lost_by(documents: Iterable[Document]) -> tuple[str, ...]:
    """The variables that hold weights now, and that these cells would assign."""
    variables = _live_variables()
    assigned: list[str] = []
    for cell in documents:
        assigned += sorted(_assigned(cell) | _globals_of_functions(_read_at_once(cell), "STORE_GLOBAL", variables))
    return tuple(name for name in dict.fromkeys(assigned) if _holds_weights(variables.get(name)))


def training_touched_by(cell: Document) -> tuple[str, ...]:
    """The models and optimizers that running a cell may change, as by loading weights or registering a hook."""
    variables = _live_variables()
    used = names_read(*_acting_parts(cell))
    used |= _assigned(cell) | _globals_of_functions(used, "LOAD_GLOBAL", variables)
    values = {name: variables.get(name) for name in sorted(used)}
    return tuple(name for name, value in values.items() if _holds_weights(value) or isinstance(value, Optimizer))


def _live_variables() -> Mapping[str, object]:
    shell = running_shell()
    return shell.user_ns if shell else {}


def _globals_of_functions(names: Iterable[str], opname: str, variables: Mapping[str, object]) -> set[str]:
    """The globals that the notebook's functions of these names load or store, also through other functions."""
    pending, found = list(names), set()
    for name in pending:  # it grows as we go
        function = variables.get(name)
        if isinstance(function, FunctionType) and function.__globals__ is variables:
            found |= {each.argval for each in dis.get_instructions(function) if each.opname == opname}
            pending += [other for other in function.__code__.co_names if other not in pending]
    return found


def _holds_weights(value: object) -> bool:
    """Whether it is a model, a trainable tensor, or a container or an agent that has one."""
    if isinstance(value, ModuleType):
        return False
    if isinstance(value, dict):
        parts: Iterable[object] = value.values()
    else:
        parts = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", {}).values()
    return _is_trainable(value) or (not isinstance(value, type) and any(map(_is_trainable, parts)))


def _is_trainable(value: object) -> bool:
    if isinstance(value, Module):
        return next(Module.parameters(value), None) is not None
    return isinstance(value, Tensor) and is_leaf(value) and value.requires_grad


def _earlier_cells(workspace: Workspace) -> list[Document]:
    """The cells before the checked one, in order. Of the runs of one text only the last counts."""
    checked, *earlier = (workspace.load(where) for where in workspace.cells)
    by_code = {_code_of(checked): checked} if checked else {}
    for document in filter(None, earlier):
        by_code.setdefault(_code_of(document), document)
    return [document for document in reversed(by_code.values()) if document is not checked]


def _code_of(cell: Document) -> str:
    """A cell's statements, without a line that starts a check."""
    statements = map(ast.unparse, cell.tree.body)
    return "\n".join(text for text in statements if not text.startswith("get_ipython().run_line_magic('autograd_"))


def _needed_cells(earlier: list[Document], workspace: Workspace) -> set[Document]:
    """The cells whose variables the checked one depends on."""
    checked = workspace.load(workspace.cells[0])
    needed = read_before_assigned(checked.tree.body) if checked else set()
    found = set()
    for cell in reversed(earlier):
        if bound := bound_by(cell.tree.body) & needed:
            found.add(cell)
            needed = (needed - bound) | read_before_assigned(cell.tree.body)
    return found


def _functions_of(cells: list[Document]) -> dict[str, ast.AST]:
    return {each.name: each for cell in cells for each in cell.tree.body if isinstance(each, FUNCTIONS)}


def _may_change(cell: Document, variables: set[str], functions: dict[str, ast.AST]) -> bool:
    """Whether a cell does more with one of these than show it, if only in a function that it calls."""
    nodes = _acting_parts(cell)
    names = names_read(*nodes)
    while fresh := [functions[name] for name in names & functions.keys() if functions[name] not in nodes]:
        nodes += fresh
        names |= names_read(*fresh)
    return not variables.isdisjoint(names)


def _acting_parts(cell: Document) -> list[ast.AST]:
    """What running a cell evaluates, apart from the statements that only show a value."""
    return [node for node in run_at_once(cell.tree.body) if not _only_shows(node)]


def _only_shows(node: ast.AST) -> bool:
    """Whether it is a statement such as `model` or `print(model.weight)`."""
    calls = [ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
    return isinstance(node, ast.Expr) and set(calls) <= {"print", "display"}


def _builders_using(stale: set[str], cell: Document) -> set[str]:
    """The cell's functions and classes that would build an object from something stale."""
    found = set()
    for statement in cell.tree.body:
        if isinstance(statement, ast.ClassDef):
            parts = [each for each in statement.body if isinstance(each, FUNCTIONS) and each.name == "__init__"]
        else:
            parts = [statement] if isinstance(statement, FUNCTIONS) else []
        if isinstance(statement, DEFINITIONS) and names_read(*parts) & stale:
            found.add(statement.name)
    return found


def _read_at_once(cell: Document) -> set[str]:
    return names_read(*run_at_once(cell.tree.body))


def _assigned(cell: Document) -> set[str]:
    """The variables that a cell gives new objects, without those that only run over existing ones."""
    nodes = run_at_once(cell.tree.body)
    loops = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.For)]
    return names_assigned(*nodes) - names_assigned(*(loop.target for loop in loops))
