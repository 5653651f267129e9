"""The attributes of the user's imported classes. A trial imports such a class anew, without what has been set on it."""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..._compat.python_private import ABC_CACHE
from ..._util.ownership import is_users_file


@dataclass(frozen=True)
class ClassAttributes:
    """Sets the attributes of a class in a trial, as a namespace does its variables."""

    kind: type

    def __setitem__(self, name: str, value: object) -> None:
        type.__setattr__(self.kind, name, value)  # a metaclass may forbid it, or act on it


def settable_attributes(kind: type, checked: dict[str, Any]) -> dict[str, Any]:
    """Its data, and the methods that were put on it from the namespace `checked`. Nothing for a library's class."""
    filename = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    is_in_users_source = isinstance(filename, str) and filename.endswith(".py") and is_users_file(filename)
    if not is_in_users_source or issubclass(kind, enum.Enum):
        return {}
    return {
        name: member
        for name, member in vars(kind).items()
        if _is_data(name, member) or any(function.__globals__ is checked for function in functions_in(member))
    }


def comes_from(kind: type, packages: tuple[str, ...]) -> bool:
    return f"{kind.__module__}.".startswith(tuple(f"{package}." for package in packages))


def functions_in(member: Any) -> list[FunctionType]:
    """The functions behind a method or a property."""
    parts = [member]
    if type(member) in (staticmethod, classmethod):
        parts = [member.__func__]
    elif type(member) is property:
        parts = [member.fget, member.fset]
    return [part for part in parts if type(part) is FunctionType]


def _is_data(name: str, member: object) -> bool:
    is_descriptor = any("__get__" in vars(base) for base in type(member).__mro__)
    return not (is_descriptor or name.startswith("__") or name == ABC_CACHE)
