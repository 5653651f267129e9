"""Reads the copy, in a trial."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from types import CellType
from typing import IO, Any

from ..obstacles import Obstacle
from .memory import MemoryReader
from .settings import RandomState, Switches

_PUBLIC_MODULES = {"posix": "os", "nt": "os", "_sqlite3": "sqlite3"}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        self._memory = MemoryReader(pickle.load(file), file)
        super().__init__(file)

    def find_class(self, module: str, name: str) -> Any:
        """After `from os import remove`, the variable must hold the function that the guard has diverted."""
        return super().find_class(_PUBLIC_MODULES.get(module, module), name)

    def persistent_load(self, key: object) -> MemoryReader:
        return self._memory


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
        unpickler = _Unpickler(file)
        checked = unpickler.load()
        switches, random_state = unpickler.load()
        local_variables: dict[str, Any] = {}
        while names := unpickler.load():
            label, name = names
            try:
                owner = unpickler.load()
                (local_variables if owner is None else owner)[name] = unpickler.load()
            except Exception as error:
                raise Obstacle(f"`{label}` could not be rebuilt in a trial ({type(error).__name__})") from None
        cells = {name: CellType(value) for name, value in local_variables.items()}
        cells.update(unpickler.load())
    return LoadedCopy(checked, cells, switches, random_state, unpickler)
