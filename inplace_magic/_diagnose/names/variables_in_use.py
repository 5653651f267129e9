"""Leaves a notebook's forgotten tensors and layers out of the searches that every check makes.

Without this, each checked cell would take longer than the one before it. A finding is explained from all variables.
"""

from __future__ import annotations

import functools
import re
from collections import Counter

from torch import Tensor
from torch.nn import Module

from ..._compat.ipython_private import Shell, is_namespace_of, running_cell_texts, running_shell, typed_cells

_FEW = 100  # variables for tensors and layers, all of which are worth their search
_RECENT_CELLS = 20


def variables_in_use(scope: dict[str, object]) -> dict[str, object]:
    """A scope without the tensors and layers that only the top level of older cells has mentioned."""
    shell = running_shell()
    if shell is None or not is_namespace_of(shell, scope):
        return scope
    counts = Counter(map(type, scope.values()))
    tensors_and_layers = {kind: count for kind, count in counts.items() if issubclass(kind, (Tensor, Module))}
    if sum(tensors_and_layers.values()) <= _FEW:
        return scope
    mentioned = {word for cell in _cells_in_use(shell) for word in _words(cell)}
    return {name: value for name, value in scope.items() if name in mentioned or type(value) not in tensors_and_layers}


def _cells_in_use(shell: Shell) -> list[str]:
    """The running cells, the recent ones, and those with a function that may yet be called."""
    cells = typed_cells(shell)
    with_functions = [cell for cell in cells if "def " in cell or "lambda" in cell]
    return [*running_cell_texts(), *cells[-_RECENT_CELLS:], *with_functions]


@functools.lru_cache(maxsize=4096)
def _words(cell: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", cell))
