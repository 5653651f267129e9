"""Variables that a fix reads and the checked code does not, so that the copy lacks them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import ModuleType

import cloudpickle
from torch import Tensor

from ..program import Program

_LARGEST = 256 << 20  # bytes


class Extras:
    """Make it before the checked code runs, which cannot change a value that it does not reach."""

    def __init__(self, program: Program) -> None:
        self._namespace = program.namespace
        self._at_start = {name: id(value) for name, value in list(program.namespace.items())}

    def pickled(self, names: Iterable[str]) -> bytes:
        """Only modules and plain data, since anything else could refer to objects that the copy has too."""
        values = {name: self._namespace[name] for name in names if name in self._namespace}
        unchanged = {name: value for name, value in values.items() if id(value) == self._at_start.get(name)}
        content: bytes = cloudpickle.dumps({name: value for name, value in unchanged.items() if _is_plain(value)})
        return content


def _is_plain(value: object) -> bool:
    if type(value) is Tensor:
        return not value.requires_grad and not value.is_sparse and value.untyped_storage().nbytes() <= _LARGEST
    if type(value) is ModuleType:
        return sys.modules.get(value.__name__) is value
    return type(value) in (int, float, bool, str)
