"""Finds the functions and the layers that exist already, and that an edit to their source is for."""

from __future__ import annotations

import functools
import gc
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

from torch.nn import Module

from ..._facts import Switch
from ..._source.fragments import compiled

# A function's name after those of the classes and functions around it. Namesakes in one scope are numbered.
CodePath = tuple[tuple[str, int], ...]


def codes_in(module: CodeType) -> dict[CodePath, CodeType]:
    """All the code within a module's."""
    found: list[tuple[CodePath, CodeType]] = [((), module)]
    for path, code in found:  # it grows as we go
        seen: Counter[str] = Counter()
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                seen[inner.co_name] += 1
                found.append(((*path, (inner.co_name, seen[inner.co_name])), inner))
    return dict(found[1:])


def functions_made_from(text: str, filenames: Iterable[str]) -> dict[FunctionType, CodePath]:
    """The live functions whose code comes from a text that has run under one of these file names."""
    filenames = set(filenames)
    candidates: dict[tuple[str, int], dict[CodePath, CodeType]] = {}
    for path, code in codes_in(compiled(text, "<text>")).items():
        candidates.setdefault((code.co_name, code.co_firstlineno), {})[path] = code
    found = {}
    for function in _instances_of(FunctionType):
        running = function.__code__
        if running.co_filename in filenames:
            twins = candidates.get((running.co_name, running.co_firstlineno), {})
            # Lambdas can share a line.
            paths = [path for path, code in twins.items() if len(twins) == 1 or _reads_alike(code, running)]
            if len(paths) == 1:
                found[function] = paths[0]
    return found


def fits(function: FunctionType, code: CodeType) -> bool:
    """Whether a function can run this code. The variables that it closes over were fixed when it was made."""
    return function.__code__.co_freevars == code.co_freevars


def layers_of_switch(switch: Switch, variables: Mapping[str, Any]) -> list[Module]:
    """The layers whose `inplace=True` a fix removes from the source."""
    owners = []
    if switch.owner_type is not None:
        owners = [module for module in live_modules() if switch.owner_type in _class_names(module)]
    ends: list[Any] = []
    for path in switch.paths:
        starts, members = (owners, path) if switch.owner_type else ([variables.get(path[0])], path[1:])
        ends += [functools.reduce(_member, members, start) for start in starts]
    return [layer for layer in ends if type(layer).__name__ == switch.layer_type]


def classes_with(functions: Container[FunctionType], name: str) -> list[type]:
    """The live classes of this name that have one of these functions as a method of their own."""
    namesakes = [kind for kind in _instances_of(type) if kind.__name__ == name]
    return [
        kind
        for kind in namesakes
        if any(isinstance(member, FunctionType) and member in functions for member in vars(kind).values())
    ]


def live_modules() -> list[Module]:
    return _instances_of(Module)


def _reads_alike(first: CodeType, second: CodeType) -> bool:
    return (first.co_names, first.co_varnames, first.co_code) == (second.co_names, second.co_varnames, second.co_code)


def _class_names(module: Module) -> list[str]:
    return [kind.__name__ for kind in type(module).__mro__]


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _instances_of(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]
