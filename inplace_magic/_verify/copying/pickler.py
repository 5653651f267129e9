"""Decides how each object travels."""

from __future__ import annotations

import marshal
import sys
import threading
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from torch import Tensor, UntypedStorage
from torch.utils.data import DataLoader

from ..._compat.torch_private import uncompiled
from ..._util.ownership import is_users_file
from . import tensors
from .handles import as_sink, reduce_handle
from .instances import is_ordinary, reduce_instance
from .memory import MemoryWriter
from .namespaces import Namespaces, reduce_cell, reduce_function
from .reduction import Reduction, itself
from .stand_ins import Missing, Sink

# What these packages make only takes output.
_SINKS = (
    *("IPython", "ipykernel", "ipywidgets", "google.colab", "inplace_magic._check", "inplace_magic._report"),
    *("tensorboard", "tensorboardX", "torch.utils.tensorboard", "wandb", "mlflow", "comet_ml", "neptune", "visdom"),
    *("rich", "livelossplot", "fastprogress"),
)
# What these make is a link to something else that runs, which a copy would either lose or share.
_LINKS = ("multiprocessing", "subprocess", "socket", "ssl", "asyncio", "concurrent")
# The pickling methods of these drop part of the state, or start a logger's run.
_COPIED_WHOLE = ("torch", "accelerate", "lightning", "pytorch_lightning", "lightning_fabric")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles variables one after another. They share its memo, so an object that two of them hold stays one."""

    def __init__(self, file: Any, namespaces: Namespaces, memory: MemoryWriter) -> None:
        super().__init__(file)
        self.variable = ""  # the one being pickled, for naming what cannot be copied
        self.functions: list[FunctionType] = []  # those that travel by value
        self._namespaces, self._memory = namespaces, memory

    def persistent_id(self, value: object) -> str | None:
        return "memory" if value is self._memory else None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if kind is FunctionType:
            return self._reduce_function(value)
        if issubclass(kind, ModuleType):
            return self._reduce_module(value)
        if kind is CodeType:  # cloudpickle would drop its file name, by which findings and edits are placed
            return marshal.loads, (marshal.dumps(value),)
        if kind is CellType:
            return reduce_cell(value)
        try:
            return self._reduce_object(value)
        except Exception:  # whatever its library raises
            return self._missing(value)

    def _missing(self, value: object) -> Reduction:
        return Missing, (self.variable, type(value).__name__)

    def _reduce_module(self, module: ModuleType) -> Any:
        if module.__name__ in ("wandb", "mlflow"):  # their functions log to a run that the trial does not have
            return Sink, ({},)
        self._namespaces.note_module(module)
        return NotImplemented

    def _reduce_class(self, kind: type) -> Any:
        reduction = super().reducer_override(kind)
        if reduction is NotImplemented and _is_users(kind):  # it is imported, but has state and reads variables
            for base in kind.__mro__:
                self._namespaces.note_class(base)
        return reduction

    def _reduce_function(self, function: FunctionType) -> Any:
        if (original := uncompiled(function)) is not function:
            return itself, (original,)
        self._namespaces.note_code(function.__code__, function.__globals__)
        if super().reducer_override(function) is NotImplemented:  # it can be imported
            return NotImplemented
        self.functions.append(function)
        return reduce_function(function, self._namespaces.of(function.__globals__))

    def _reduce_object(self, value: Any) -> Any:
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind is UntypedStorage:
            return tensors.reduce_storage(value, self._memory, self.variable)
        if issubclass(kind, Tensor) and tensors.is_dense(value):
            return tensors.reduce_tensor(value, self.variable)
        is_array = numpy is not None and kind in (numpy.ndarray, numpy.memmap)
        if is_array and (reduction := tensors.reduce_array(value, self._memory, self.variable)):
            return reduction
        if reduction := reduce_handle(value):
            return reduction
        if _comes_from(kind, _SINKS):
            return as_sink(value)
        if _comes_from(kind, _LINKS) or issubclass(kind, threading.Thread):
            return self._missing(value)
        if kind in self.dispatch_table:
            return NotImplemented
        if is_ordinary(kind) and _is_copied_whole(kind):
            return reduce_instance(value)
        try:
            return value.__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
        except Exception:  # often for one attribute, which can then have a stand-in of its own
            return reduce_instance(value) if is_ordinary(kind) else self._missing(value)


def _comes_from(kind: type, packages: tuple[str, ...]) -> bool:
    return f"{kind.__module__}.".startswith(tuple(f"{package}." for package in packages))


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if module is None or kind.__module__ == "__main__" or vars(module).get("__spec__") is None:
        return True
    filename = vars(module).get("__file__")
    return isinstance(filename, str) and is_users_file(filename)


def _is_copied_whole(kind: type) -> bool:
    if issubclass(kind, torch.fx.GraphModule):  # its code is generated anew when it is unpickled
        return False
    return (
        _is_users(kind)
        or issubclass(kind, (torch.nn.Module, torch.optim.Optimizer, DataLoader))
        or _comes_from(kind, _COPIED_WHOLE)
    )
