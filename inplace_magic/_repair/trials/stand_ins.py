"""What a trial gets in place of the objects that it could change beyond repair."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._compat.torch_private import base_of, without_torch_function
from ..._record.memory import is_broken_view
from .reachable import Unrepeatable, is_one_way
from .tensor_state import Swap


class StandIns:
    def __init__(self, objects: list[Any]) -> None:
        self._makers: dict[int, Callable[[], object]] = {}
        self.has_old_graph = False
        with without_torch_function(), torch.inference_mode(False), torch.enable_grad():
            for target in objects:
                if is_one_way(target):
                    self._makers[id(target)] = functools.partial(_Tripwire, target)
                elif type(target) is Tensor and not target.is_inference():
                    self._note_tensor(target)

    def _note_tensor(self, tensor: Tensor) -> None:
        # A write in place gives a tensor another `grad_fn`, and torch has no way to give it back the old one.
        base = base_of(tensor)
        if not tensor.requires_grad:
            self._makers[id(tensor)] = tensor.detach().detach
        elif not (is_broken_view(tensor) or tensor.is_leaf or (base is not None and base.is_leaf)):
            self.has_old_graph = True
            self._makers[id(tensor)] = torch.enable_grad()(tensor.clone().clone)

    def fresh(self) -> Swap:
        make = functools.cache(lambda key: self._makers[key]())

        def swap(value: Any) -> Any:
            if type(value) is tuple:  # it cannot be changed, so a new one holds the stand-ins
                parts = tuple(map(swap, value))
                return value if all(map(operator.is_, parts, value)) else parts
            return make(id(value)) if id(value) in self._makers else value

        return swap


class _Tripwire:
    """Ends the trial that uses it. Threads that were there before the trial get the real object."""

    def __init__(self, real: object) -> None:
        self.__real, self.__bystanders = real, {*threading.enumerate()} - {threading.current_thread()}

    def __getattr__(self, name: str) -> Any:
        if threading.current_thread() in self.__bystanders:
            return getattr(self.__real, name)
        raise Unrepeatable("the code uses an iterator, a queue or an open file from before it, which cannot be rewound")

    def __next__(self) -> Any:
        return self.__getattr__("__next__")()

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()

    def __enter__(self) -> Any:
        return self.__getattr__("__enter__")()

    def __exit__(self, *error: object) -> Any:
        return self.__getattr__("__exit__")(*error)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)
