"""Reads the copy, in a trial."""

from __future__ import annotations

import contextlib
import importlib
import pickle
from dataclasses import dataclass
from types import CellType
from typing import IO, Any

from ..._compat.python_private import PUBLIC_MODULES
from ..._render.messages import unverified
from ..obstacles import Obstacle
from .colab import replace_colab
from .memory import Region, read_blocks
from .settings import RandomState, Switches


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """After `from os import remove`, the variable must hold the function that the guard has diverted."""
        return super().find_class(PUBLIC_MODULES.get(module, module), name)


@dataclass(frozen=True)
class LoadedCopy:
    """The variables as they were when the check began."""

    namespace: dict[str, Any]
    local_cells: dict[str, CellType]  # closures that came with the copy share them
    switches: Switches
    random_state: RandomState
    # Its memo keeps every object alive. So weak references hold, and no `__del__` meets a stand-in.
    unpickler: pickle.Unpickler


def load_copy(file: IO[bytes]) -> LoadedCopy:
    with file:
        unpickler = _start_reading(file)
        checked = unpickler.load()
        switches, random_state = unpickler.load()
        local_variables: dict[str, Any] = {}
        while names := unpickler.load():
            label, name = names
            try:
                owner = unpickler.load()
                (local_variables if owner is None else owner)[name] = unpickler.load()
            except Exception as error:
                raise Obstacle(unverified.not_rebuilt(label, error)) from None
        cells = {name: CellType(value) for name, value in local_variables.items()}
        cells.update(unpickler.load())
        for name in unpickler.load():
            with contextlib.suppress(Exception):  # the code may never get to it
                importlib.import_module(name)
    return LoadedCopy(checked, cells, switches, random_state, unpickler)


def _start_reading(file: IO[bytes]) -> pickle.Unpickler:
    """Read what must be there before any variable is."""
    blocks = list(map(Region._make, pickle.load(file)))
    storages = read_blocks(blocks, file)
    unpickler = _Unpickler(file)
    memory, is_in_colab = unpickler.load()
    memory.hold(storages)
    if is_in_colab:
        replace_colab()
    return unpickler
