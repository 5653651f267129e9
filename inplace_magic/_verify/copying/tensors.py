"""Copies tensors and arrays with what pickle would drop: shared memory, views, versions, gradients and hooks."""

from __future__ import annotations

import functools
import mmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import TENSOR_HOOKS, base_of, set_version
from ..._util.tensors import PLAIN_TENSORS, Layout, is_leaf, version_or_none
from .memory import MemoryReader, MemoryWriter, Region
from .reduction import Reduction, in_two_steps
from .stand_ins import EarlierGraph


class _Form(NamedTuple):
    """All that a tensor with a storage of its own is, apart from the address of its bytes."""

    kind: type[Tensor]
    dtype: torch.dtype
    layout: Layout
    version: int | None  # None for an inference tensor
    requires_grad: bool
    device: str
    size: int
    is_resizable: bool


# The samples of a data set have few forms, and pickle writes an object that it has met before as a short reference.
_shared_form = functools.lru_cache(maxsize=1024)(_Form)
_device_name = functools.cache(str)


def reduce_storage(storage: UntypedStorage, memory: MemoryWriter, variable: str) -> Reduction:
    return MemoryReader.storage, (memory, _region_of(storage, memory, variable), storage.resizable())


def _region_of(storage: UntypedStorage, memory: MemoryWriter, variable: str) -> Region:
    return memory.add(Region(_device_name(storage.device), storage.data_ptr(), storage.nbytes()), storage, variable)


def is_dense(tensor: Tensor) -> bool:
    """Whether it is simply numbers in a storage. Torch's own pickling serves for the others."""
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor.is_conj()
    return type(tensor) in PLAIN_TENSORS and tensor.layout is torch.strided and not is_special


def reduce_tensor(tensor: Tensor, memory: MemoryWriter, variable: str) -> Reduction:
    has_graph = not is_leaf(tensor)
    make, arguments = _reduce_values(tensor, has_graph, memory, variable)
    attributes = {name: hooks for name in TENSOR_HOOKS if (hooks := getattr(tensor, name))}
    if not has_graph and tensor.grad is not None:
        attributes["grad"] = tensor.grad
    if attributes or vars(tensor):
        return in_two_steps(make, arguments, _fill, (vars(tensor), attributes))
    return make, arguments


def _reduce_values(tensor: Tensor, has_graph: bool, memory: MemoryWriter, variable: str) -> Reduction:
    base = base_of(tensor)
    offset, shape, strides = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    if base is not None and base.dtype == tensor.dtype and is_dense(base):
        return _view, (base, shape, strides, offset, has_graph, tensor.requires_grad)
    storage = tensor.untyped_storage()
    device, start, size = _region_of(storage, memory, variable)
    state = (Layout(int(offset), shape, strides), version_or_none(tensor), tensor.requires_grad)
    form = _shared_form(type(tensor), tensor.dtype, *state, device, size, storage.resizable())
    return (_result_of_earlier_graph, (memory, start, form, variable)) if has_graph else (_leaf, (memory, start, form))


def _values(memory: MemoryReader, start: int, form: _Form) -> Tensor:
    storage = memory.storage(Region(form.device, start, form.size), form.is_resizable)
    with torch.inference_mode(form.version is None):
        tensor = torch.empty(0, dtype=form.dtype, device=storage.device)
        tensor.set_(storage, *form.layout)
    if form.version is not None:
        set_version(tensor, form.version)
    return tensor


def _leaf(memory: MemoryReader, start: int, form: _Form) -> Tensor:
    if form.kind is torch.nn.Parameter:
        return torch.nn.Parameter(_values(memory, start, form), form.requires_grad)
    return _values(memory, start, form).requires_grad_(form.requires_grad)


def _result_of_earlier_graph(memory: MemoryReader, start: int, form: _Form, variable: str) -> Tensor:
    anchor, values = torch.empty(0, requires_grad=True), _values(memory, start, form)
    result: Tensor = EarlierGraph.apply(anchor, [values], variable)  # type: ignore[no-untyped-call]
    return result


def _view(
    base: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int, has_graph: bool, requires_grad: bool
) -> Tensor:
    with torch.set_grad_enabled(has_graph):
        view = base.as_strided(shape, strides, offset)
    return view.requires_grad_() if requires_grad and not view.requires_grad else view


def _fill(tensor: Tensor, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    own, attributes = state
    vars(tensor).update(own)
    for name, value in attributes.items():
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
