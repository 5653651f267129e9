"""Runs a script or a module as `python` would, under a check."""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .faults import UsageFault
from .outputs import Outputs
from .request import Request


def check_script(name: str, arguments: list[str], request: Request, outputs: Outputs) -> int:
    path = os.path.abspath(name)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise UsageFault(f"cannot open {name}: {error.strerror}") from None
    if b"\0" in source:
        raise UsageFault(f"{name} is neither a Python script in UTF-8 nor a notebook")
    names = {"__file__": path, "__loader__": SourceFileLoader("__main__", path), "__cached__": None}
    sys.argv[:], sys.path[0] = [name, *arguments], os.path.dirname(os.path.realpath(path))
    return _check(lambda: compile(source, path, "exec", dont_inherit=True), names, request, outputs)


def check_module(name: str, arguments: list[str], request: Request, outputs: Outputs) -> int:
    sys.path[0] = os.getcwd()
    try:
        spec: Any = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(name := f"{name}.__main__")
    except (ImportError, ValueError) as error:
        raise UsageFault(f"cannot run the module {name}: {error}") from None
    if spec is None or not spec.has_location:
        raise UsageFault(f"cannot run the module {name}: no Python source of that name was found")
    names = {"__file__": spec.origin, "__loader__": spec.loader, "__spec__": spec, "__package__": spec.parent}
    sys.argv[:] = [spec.origin, *arguments]
    return _check(lambda: spec.loader.get_code(name), names, request, outputs)


def _check(load: Callable[[], CodeType], names: dict[str, Any], request: Request, outputs: Outputs) -> int:
    from .run import check_program  # only now, so that a usage fault does not wait for torch

    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names, __builtins__=builtins)
    return check_program(load, vars(module), request, outputs)
