"""Sorts torch's functions by what we must do around a call of them."""

from __future__ import annotations

import enum
import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._compat.torch_private import PROFILER_OP_PREFIX, set_grad_mode


class OpKind(enum.Enum):
    """How a torch function may write."""

    PASS = enum.auto()  # it writes nothing and makes no node
    READ = enum.auto()  # it writes only to `out=`
    WRITE = enum.auto()  # it writes to its first argument
    ASSIGN = enum.auto()  # it writes to part of its first argument
    COMPARE = enum.auto()  # it may write to any argument: the versions will tell
    BATCH_NORM = enum.auto()  # it updates its running statistics, and their versions do not tell
    SCRIPT = enum.auto()  # it runs TorchScript, whose ops no mode sees
    GET_DATA = enum.auto()  # it returns an alias with a version counter of its own
    SET_DATA = enum.auto()  # it moves a tensor to other memory
    DETACH = enum.auto()  # it returns an alias, which may be one of `.data`
    EXPORT = enum.auto()  # it hands its memory to NumPy
    DETACH_IN_PLACE = enum.auto()  # it takes a tensor out of its graph
    SET_REQUIRES_GRAD = enum.auto()  # it may freeze a parameter
    SET_GRAD_MODE = enum.auto()  # it may turn gradients off
    ADD_HOOK = enum.auto()  # it lets a function see a gradient
    GRADIENT = enum.auto()  # it reads or assigns `.grad`


_BUILT_IN = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_AUGMENTED = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_IN_PLACE_OPERATORS = {f"__i{name}__" for name in _AUGMENTED.split()}

_KNOWN: dict[Any, OpKind] = {
    # The engine runs the user's hooks, whose nodes must get stacks of their own.
    Tensor.backward: OpKind.PASS,
    torch.autograd.backward: OpKind.PASS,
    torch.autograd.grad: OpKind.PASS,
    Tensor.size: OpKind.PASS,
    Tensor.dim: OpKind.PASS,
    Tensor.requires_grad_: OpKind.SET_REQUIRES_GRAD,
    Tensor.requires_grad.__set__: OpKind.SET_REQUIRES_GRAD,  # type: ignore[attr-defined]
    set_grad_mode: OpKind.SET_GRAD_MODE,
    Tensor.detach_: OpKind.DETACH_IN_PLACE,
    Tensor.__setitem__: OpKind.ASSIGN,
    Tensor.data.__get__: OpKind.GET_DATA,  # type: ignore[attr-defined]
    Tensor.data.__set__: OpKind.SET_DATA,  # type: ignore[attr-defined]
    Tensor.grad.__get__: OpKind.GRADIENT,  # type: ignore[union-attr]
    Tensor.grad.__set__: OpKind.GRADIENT,  # type: ignore[union-attr]
    Tensor.register_hook: OpKind.ADD_HOOK,
    Tensor.detach: OpKind.DETACH,
    Tensor.numpy: OpKind.EXPORT,
    Tensor.__array__: OpKind.EXPORT,
    functional.batch_norm: OpKind.BATCH_NORM,
}

# These leave an argument out when they hand a call to a mode, which would change their result.
DROPPED_ARGUMENTS: dict[Any, str] = {
    functional.l1_loss: "weight",
    torch.chain_matmul: "out",
    Tensor.dim_order: "ambiguity_check",
}


def op_kind_of(func: Any) -> OpKind:
    if func in _KNOWN:
        return _KNOWN[func]
    if isinstance(func, types.MethodWrapperType):  # a property
        return OpKind.PASS
    name = name_of(func)
    if name.startswith(PROFILER_OP_PREFIX):  # the profiler's marks, around each step and batch
        return OpKind.PASS
    if name in _IN_PLACE_OPERATORS:
        return OpKind.WRITE
    if not isinstance(func, _BUILT_IN):  # Python code may call any op, and the mode is off while it runs
        return OpKind.COMPARE
    if name.endswith("_") and not name.endswith("__"):
        return OpKind.WRITE
    return OpKind.READ


def name_of(func: Any) -> str:
    return str(getattr(func, "__name__", type(func).__name__))
