"""Reads an object's attributes from plain storage, so that no property or `__getattr__` of the user's runs."""

from __future__ import annotations

import contextlib
import types
from typing import Any


class AttributeReader:
    """Reads the instances of one class."""

    def __init__(self, kind: type) -> None:
        self._table: Any = None
        self._slots: dict[str, Any] = {}
        for members in map(vars, kind.__mro__):
            if isinstance(members.get("__dict__"), (types.GetSetDescriptorType, types.MemberDescriptorType)):
                self._table = members["__dict__"]
            if "__slots__" not in members:
                continue
            for name, member in members.items():
                if isinstance(member, types.MemberDescriptorType):
                    self._slots[name] = member

    def table(self, instance: object) -> dict[str, Any]:
        """Its own `__dict__`, not a copy; an empty one if it has none."""
        return {} if self._table is None else self._table.__get__(instance)

    def slots(self, instance: object) -> dict[str, Any]:
        """The values of the slots that are filled."""
        values = {}
        for name, slot in self._slots.items():
            with contextlib.suppress(AttributeError):
                values[name] = slot.__get__(instance)
        return values

    def attributes(self, instance: object) -> dict[str, Any]:
        return {**self.table(instance), **self.slots(instance)}
