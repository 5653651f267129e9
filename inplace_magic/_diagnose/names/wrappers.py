"""Tells the objects that libraries put around the user's models and optimizers, without running any of their code."""

from __future__ import annotations

import inspect
import sys
import types

from torch.nn import Module
from torch.optim import Optimizer

from ..._util.ownership import is_users, owner_of


def stands_in_for(holder: type, suffix: str, held: type) -> bool:
    """Whether the user can go on writing the wrapper's name for what it holds under this attribute."""
    if issubclass(held, Optimizer):
        return suffix.startswith(".") and is_librarys(holder) and _can_step_for_it(holder)
    return suffix.startswith("._") and issubclass(held, Module) and _passes_attributes_on(holder)


def is_librarys(kind: type) -> bool:
    """Whether torch or another installed package defines a class."""
    name = str(kind.__module__)
    module = sys.modules.get(name)
    filename = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return name.startswith("torch.") or (type(filename) is str and owner_of(filename) == "library")


def _can_step_for_it(kind: type) -> bool:
    """A scheduler holds an optimizer and has a `step` too, but is none itself."""
    return issubclass(kind, Optimizer) or _passes_attributes_on(kind)


def _passes_attributes_on(kind: type) -> bool:
    lookup = inspect.getattr_static(kind, "__getattr__", None)
    return type(lookup) is types.FunctionType and lookup is not Module.__getattr__ and not is_users(lookup.__code__)
