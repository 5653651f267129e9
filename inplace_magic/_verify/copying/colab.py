"""`google.colab` for a trial. The real package talks to the notebook's page, which a trial does not have."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..._render.messages import unverified
from .stand_ins import StandIn, unknown

COLAB_PACKAGE = "google.colab"


def replace_colab() -> None:
    """The real run has mounted the drive already, and a download is only output. So every call does nothing."""
    sys.meta_path.insert(0, _Importer())
    vars(importlib.import_module(f"{COLAB_PACKAGE}.userdata"))["get"] = _Secret


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_colab = f"{name}.".startswith(f"{COLAB_PACKAGE}.")
        return ModuleSpec(name, self, is_package=True) if is_colab else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return unknown(unverified.needs_colab(self.__name__, name))


class _Secret(StandIn, str):
    """A string that can be handed to a login or put in the environment. The secret itself stays out of the trials."""

    def __new__(cls, key: str) -> _Secret:
        return str.__new__(cls, f"<the secret {key}>")

    def __init__(self, key: str) -> None:
        super().__init__(unverified.needs_secret(key))

    def __bool__(self) -> bool:  # type: ignore[override]
        return True  # for a secret that is not set, the real call raises

    def __radd__(self, start: str) -> str:  # type: ignore[override]
        return f"{start}{self}"  # as in a header of a request

    __eq__ = __ne__ = StandIn._end
    __hash__ = str.__hash__
