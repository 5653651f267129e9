"""Copies tensors and arrays with what pickle would drop: shared memory, views, versions, gradients and hooks."""

from __future__ import annotations

import mmap
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import TENSOR_HOOKS, base_of, set_version
from ..._util.tensors import PLAIN_TENSORS, Layout, is_broken_view, layout_of, version_or_none
from .memory import MemoryReader, MemoryWriter, Region
from .reduction import Reduction, in_two_steps
from .stand_ins import EarlierGraph


def reduce_storage(storage: UntypedStorage, memory: MemoryWriter, variable: str) -> Reduction:
    region = memory.add(Region(str(storage.device), storage.data_ptr(), storage.nbytes()), storage, variable)
    return MemoryReader.storage, (memory, region, storage.resizable())


def is_dense(tensor: Tensor) -> bool:
    """Whether it is simply numbers in a storage. Torch's own pickling serves for the others."""
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor.is_conj()
    return type(tensor) in PLAIN_TENSORS and tensor.layout is torch.strided and not is_special


def reduce_tensor(tensor: Tensor, variable: str) -> Reduction:
    base, layout = base_of(tensor), layout_of(tensor)
    has_graph = is_broken_view(tensor) or not tensor.is_leaf
    attributes = {"grad": None if has_graph else tensor.grad}
    attributes.update({name: hooks for name in TENSOR_HOOKS if (hooks := getattr(tensor, name))})
    state = (vars(tensor), attributes)
    if base is not None and base.dtype == tensor.dtype and is_dense(base):
        return in_two_steps(_view, (base, layout, has_graph, tensor.requires_grad), _fill, state)
    values = (tensor.untyped_storage(), tensor.dtype, layout, version_or_none(tensor))
    if has_graph:
        return in_two_steps(_result_of_earlier_graph, (values, variable), _fill, state)
    return in_two_steps(_leaf, (values, type(tensor), tensor.requires_grad), _fill, state)


def _values(storage: UntypedStorage, dtype: torch.dtype, layout: Layout, version: int | None) -> Tensor:
    """A tensor with no version is an inference tensor."""
    with torch.inference_mode(version is None):
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        tensor.set_(storage, layout.offset, layout.shape, layout.strides)
    if version is not None:
        set_version(tensor, version)
    return tensor


def _leaf(values: tuple[Any, ...], kind: type[Tensor], requires_grad: bool) -> Tensor:
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(_values(*values), requires_grad)
    return _values(*values).requires_grad_(requires_grad)


def _result_of_earlier_graph(values: tuple[Any, ...], variable: str) -> Tensor:
    anchor = torch.empty(0, requires_grad=True)
    result: Tensor = EarlierGraph.apply(anchor, [_values(*values)], variable)  # type: ignore[no-untyped-call]
    return result


def _view(base: Tensor, layout: Layout, has_graph: bool, requires_grad: bool) -> Tensor:
    with torch.set_grad_enabled(has_graph):
        view = base.as_strided(layout.shape, layout.strides, layout.offset)
    return view.requires_grad_() if requires_grad and not view.requires_grad else view


def _fill(tensor: Tensor, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    own, attributes = state
    vars(tensor).update(own)
    for name, value in attributes.items():
        if value is not None:
            setattr(tensor, name, value)


def reduce_array(array: Any, memory: MemoryWriter, variable: str) -> Reduction | None:
    """None for an array that NumPy's own pickling must take."""
    if array.dtype.hasobject or not array.size:
        return None
    if isinstance(array.base, mmap.mmap) and getattr(array, "mode", None) == "r":  # no need to copy a data set
        order = "C" if array.flags.c_contiguous else "F"
        return type(array), (array.filename, array.dtype, "r", array.offset, array.shape, order)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    backwards = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    region = memory.add(Region("cpu", array.ctypes.data - backwards, size), array, variable)
    shape = (type(array), array.shape, array.dtype, backwards, array.strides)
    return _array, (memory, region, *shape, array.flags.writeable)


def _array(
    memory: MemoryReader,
    region: Region,
    kind: type,
    shape: tuple[int, ...],
    dtype: Any,
    offset: int,
    strides: tuple[int, ...],
    is_writeable: bool,
) -> Any:
    import numpy

    array: Any = numpy.ndarray(shape, dtype, memory.buffer(region), offset, strides).view(kind)
    array.flags.writeable = is_writeable
    return array
