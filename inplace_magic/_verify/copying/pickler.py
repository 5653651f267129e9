"""Decides how each object travels."""

from __future__ import annotations

import functools
import marshal
import sys
import threading
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import cloudpickle
import torch
from torch import Tensor, UntypedStorage
from torch.utils.data import DataLoader

from ..._compat.torch_private import uncompiled
from ..._util.attributes import AttributeReader
from ..._util.ownership import is_users_file
from ..._util.tensors import PLAIN_TENSORS
from . import tensors
from .classes import comes_from
from .generators import reduce_generator
from .handles import handle_reducer
from .instances import is_ordinary, reduce_instance
from .memory import MemoryWriter
from .namespaces import Namespaces, reduce_cell, reduce_function
from .reduction import Reduction, itself
from .sinks import SINK_MODULES, is_sink, reduce_sink, reduce_widget
from .stand_ins import as_missing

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
        self._reducers: dict[int, Callable[[Any], Any]] = {}  # by the id of a class, which need not be hashable
        self._named = {id(value) for value in list(namespaces.checked.variables.values())}
        self.named_and_copied: set[int] = set()  # the ids of objects that some variable of the checked code holds

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._named:
            self.named_and_copied.add(id(value))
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
            if id(kind) not in self._reducers:
                self._reducers[id(kind)] = self._reducer_for(kind)
            return self._reducers[id(kind)](value)
        except Exception:  # whatever its library raises
            return self._missing(value)

    def _missing(self, value: object) -> Reduction:
        return as_missing(value, self.variable)

    def _reduce_module(self, module: ModuleType) -> Any:
        if module.__name__ in SINK_MODULES:
            return reduce_sink(module, module.__name__)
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

    def _reducer_for(self, kind: type) -> Callable[[Any], Any]:
        """It is chosen once for each class, since a data set may have a million instances."""
        numpy, widgets, sqlite = map(sys.modules.get, ("numpy", "ipywidgets", "sqlite3"))
        if kind is UntypedStorage:
            return lambda storage: tensors.reduce_storage(storage, self._memory, self.variable)
        if kind in PLAIN_TENSORS:
            return self._reduce_tensor
        if kind is GeneratorType:
            return lambda generator: reduce_generator(generator, self._namespaces, self.variable)
        if numpy and kind in (numpy.ndarray, numpy.memmap):
            return lambda array: tensors.reduce_array(array, self._memory, self.variable) or self._by_own_methods(array)
        if widgets and issubclass(kind, widgets.Widget) and not _is_users(kind):
            return lambda widget: reduce_widget(widget, self.variable)
        if sqlite and issubclass(kind, (sqlite.Connection, sqlite.Cursor)):
            from .databases import reduce_cursor, reduce_database  # some builds of Python have no sqlite3

            is_cursor = issubclass(kind, sqlite.Cursor)
            return (lambda cursor: reduce_cursor(cursor, self.variable)) if is_cursor else reduce_database
        reduce_other = self._general_reducer_for(kind)
        if reduce_handle := handle_reducer(kind):
            return lambda value: reduce_handle(value) or reduce_other(value)
        return reduce_other

    def _general_reducer_for(self, kind: type) -> Callable[[Any], Any]:
        if is_sink(kind):
            return lambda sink: reduce_sink(sink, self.variable)
        if comes_from(kind, _LINKS) or issubclass(kind, threading.Thread):
            return self._missing
        if kind in self.dispatch_table:
            return lambda _: NotImplemented
        if is_ordinary(kind) and _is_copied_whole(kind):
            return functools.partial(reduce_instance, reader=AttributeReader(kind))
        return self._by_own_methods

    def _reduce_tensor(self, tensor: Tensor) -> Any:
        if tensors.is_dense(tensor):
            return tensors.reduce_tensor(tensor, self._memory, self.variable)
        return self._by_own_methods(tensor)

    def _by_own_methods(self, value: Any) -> Any:
        try:
            return value.__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
        except Exception:  # often for one attribute, which can then have a stand-in of its own
            kind = type(value)
            return reduce_instance(value, AttributeReader(kind)) if is_ordinary(kind) else self._missing(value)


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
        or comes_from(kind, _COPIED_WHOLE)
    )
