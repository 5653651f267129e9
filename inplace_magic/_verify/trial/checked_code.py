"""Runs the checked code by itself, so that its names mean what they meant where it stands."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from ..._render.messages import unverified
from ..._source.block_code import block_as_function, block_as_module
from ..._source.documents import Document
from ..._source.fragments import compiled
from ..._source.texts import document_with
from ..._source.tree import functions_around
from ..obstacles import Obstacle
from ..program import checked_statements, values_in
from ..protocol import Source


def runnable(
    source: Source, block_line: int | None, namespace: dict[str, Any], cells: dict[str, CellType]
) -> Callable[[], object]:
    """A call that runs the edited code. The local variables that a block assigns are added to `cells`."""
    try:
        return _runnable(document_with(source.edited, source.filename), block_line, namespace, cells)
    except SyntaxError as error:
        raise Obstacle(unverified.cannot_run_alone(error)) from None


def _runnable(
    document: Document, block_line: int | None, namespace: dict[str, Any], cells: dict[str, CellType]
) -> Callable[[], object]:
    statements = checked_statements(document, block_line)
    if block_line is None:
        return functools.partial(eval, compiled(statements, document.filename), namespace)
    functions = functions_around(document.tree, block_line)
    if not functions:
        return functools.partial(eval, block_as_module(statements, document), namespace, values_in(cells) or namespace)

    code = block_as_function(statements, functions[-1], set(cells))
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        raise Obstacle(unverified.BLOCK_YIELDS)
    closure = tuple(cells.setdefault(name, CellType()) for name in code.co_freevars)
    arguments = [cells[name].cell_contents for name in code.co_varnames[: code.co_argcount]]
    return functools.partial(FunctionType(code, namespace, closure=closure), *arguments)
