"""Shows autograd the writes that the code hides from it, so that a run gives the true gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..._compat.torch_private import without_torch_function
from ..._record.op_kinds import OpKind, op_kind_of
from ..._util.tensors import memory_of, root_of

_ALIASING = (OpKind.GET_DATA, OpKind.DETACH)
_WRITING = (OpKind.WRITE, OpKind.ASSIGN, OpKind.SET_DATA)


class VisibleWrites(TorchFunctionMode):
    """Makes a write through `.data` or `detach()`, or under `no_grad`, to the tensor that is in the graph."""

    def __init__(self, is_on_blamed_line: Callable[[], bool]) -> None:
        """Only the blamed lines change, since the program may mean the writes that it hides elsewhere."""
        self._is_on_blamed_line = is_on_blamed_line
        self._sources = WeakTensorKeyDictionary()  # the result in the graph that each alias was made of

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        op_kind = op_kind_of(func)
        if op_kind in _WRITING and args and self._source_of(args[0]) is not None and self._is_on_blamed_line():
            with torch.enable_grad():
                return self._write(op_kind, func, args, kwargs)
        result = func(*args, **kwargs)
        if op_kind in _ALIASING and (source := self._source_of(args[0])) is not None:
            self._sources[result] = source
        return result

    def _write(self, op_kind: OpKind, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        target, *operands = args
        if op_kind is OpKind.WRITE:
            func(self._in_graph(target), *operands, **kwargs)
            return target
        *index, value = operands
        if isinstance(value, Tensor) and memory_of(value) is memory_of(target):  # as at the end of `y.data *= 2`
            value = self._in_graph(value)
        self._in_graph(target)[index[0] if index else ...] = value
        return None

    def _source_of(self, tensor: object) -> Tensor | None:
        """The result in the graph whose memory this is. A leaf has none: its gradient does not go through a write."""
        if not isinstance(tensor, Tensor):
            return None
        with without_torch_function():
            root = root_of(tensor)
            source: Tensor | None = root if root.grad_fn is not None else self._sources.get(root)
        return source

    def _in_graph(self, tensor: Tensor) -> Tensor:
        """The same elements, as a view that autograd follows."""
        source = self._source_of(tensor)
        if source is None:
            return tensor
        return source.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
