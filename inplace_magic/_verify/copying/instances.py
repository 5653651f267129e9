"""Copies an ordinary object attribute by attribute, without running its own pickling methods.

Those drop what a trial needs, such as an optimizer's hooks, and a faulty `__getstate__` can damage the original.
"""

from __future__ import annotations

import enum
import types
from collections import OrderedDict
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from ..._compat.torch_private import enable_step_hooks, runs_step_hooks
from ..._compat.torch_trials import LOADER_ITERATOR
from ..._util.attributes import AttributeReader
from .reduction import Reduction, in_two_steps

_IMMUTABLE_TYPE = 1 << 8  # a flag that only classes written in C have


class _Contents(NamedTuple):
    attributes: dict[str, Any]
    slots: dict[str, Any]
    items: list[Any]  # of a subclass of dict or list
    shared_as: str | None  # the attribute of the class that serves all its instances as their `__dict__`


def _native_base(kind: type) -> Any:
    """The class written in C whose layout the instances have."""
    return next(base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType))


def is_ordinary(kind: type) -> bool:
    """Whether an instance consists only of its attributes, and of its items if it is a dict or a list."""
    is_written_in_python = isinstance(vars(kind).get("__module__"), str) and not kind.__flags__ & _IMMUTABLE_TYPE
    return is_written_in_python and _native_base(kind) in (object, dict, list) and not issubclass(kind, enum.Enum)


def reduce_instance(instance: Any, reader: AttributeReader) -> Reduction:
    kind = type(instance)
    table = reader.table(instance)
    shared_as = next((name for name, value in vars(kind).items() if value is table), None)
    items = []
    if issubclass(kind, dict):
        items = list(_mapping_base(kind).items(instance))
    elif issubclass(kind, list):
        items = list.copy(instance)
    attributes = table if shared_as else dict(table)  # a shared one must stay the class's
    if issubclass(kind, DataLoader):  # it starts workers of its own in a trial
        attributes = {**attributes, LOADER_ITERATOR: None}
    contents = _Contents(attributes, reader.slots(instance), items, shared_as)
    return in_two_steps(_empty, (kind, runs_step_hooks(kind)), _fill, contents)


def _mapping_base(kind: type) -> Any:
    return OrderedDict if issubclass(kind, OrderedDict) else dict


def _empty(kind: type, has_step_hooks: bool) -> object:
    instance = _native_base(kind).__new__(kind)
    if has_step_hooks:
        enable_step_hooks(instance)  # now, since a scheduler in its attributes refers to the hooked `step`
    return instance


def _fill(instance: Any, contents: _Contents) -> None:
    kind = type(instance)
    if contents.shared_as:
        type.__setattr__(kind, contents.shared_as, contents.attributes)
        object.__setattr__(instance, "__dict__", contents.attributes)
    AttributeReader(kind).table(instance).update(contents.attributes)
    for name, value in contents.slots.items():
        object.__setattr__(instance, name, value)
    if issubclass(kind, list):
        list.extend(instance, contents.items)
        return
    for key, value in contents.items:
        _mapping_base(kind).__setitem__(instance, key, value)
