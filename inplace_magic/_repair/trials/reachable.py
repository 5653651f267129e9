"""Finds the objects that checked code could change, starting from its variables."""

from __future__ import annotations

import contextlib
import gc
import io
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.nn import Module

from ..._compat.torch_private import members_of
from ..._diagnose.source import is_users, is_users_file
from ..._record.memory import is_leaf, memory_of

_MOST_OBJECTS = 2_000_000
_LEAVES = frozenset((int, float, complex, bool, str, bytes, type(None), types.CodeType, types.FrameType))
# These belong to the host or talk to the outside, often from threads of their own, so they are not wound back.
_SERVICES = frozenset(
    """IPython ipykernel ipywidgets traitlets comm zmq google inplace_magic _pytest pluggy logging threading
    asyncio concurrent multiprocessing subprocess socket sqlite3 importlib _frozen_importlib _frozen_importlib_external
    matplotlib tqdm tensorboard tensorboardX wandb mlflow weakref""".split()  # noqa: SIM905
)


class Unrepeatable(BaseException):
    """Says why the code cannot be run again. It is no `Exception`, so that the checked code does not catch it."""


def reachable(roots: Iterable[object]) -> list[Any]:
    found = {id(root): root for root in roots}
    ahead = list(found.values())
    while ahead:
        for child in _children(ahead.pop()):
            if type(child) not in _LEAVES and id(child) not in found and _is_state(child):
                found[id(child)] = child
                ahead.append(child)
        if len(found) > _MOST_OBJECTS:
            raise Unrepeatable(f"the variables hold over {_MOST_OBJECTS:,} objects, too many to save")
    return list(found.values())


def is_one_way(value: Any) -> bool:
    """An iterator whose position is not in any attribute of its own, a queue, or a handle on one of these."""
    kind = type(value)
    if issubclass(kind, io.IOBase):
        return not any(letter in str(getattr(value, "mode", "w")) for letter in "wax+")
    if kind in (types.MethodWrapperType, types.BuiltinMethodType):
        return is_one_way(value.__self__)
    if str(kind.__module__).startswith("tqdm"):
        return is_one_way((attributes_of(value) or {}).get("iterable"))
    if str(kind.__module__) in ("queue", "_queue", "multiprocessing.queues"):
        return hasattr(kind, "get")
    return hasattr(kind, "__next__") and not _is_users_class(kind)


def attributes_of(value: object) -> dict[str, Any] | None:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return attributes if isinstance(attributes, dict) else None


def _is_state(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, type):
        return _is_users_class(value)
    if issubclass(kind, types.ModuleType):
        return _is_users_module(value)
    package = str(kind.__module__)
    is_service = package.partition(".")[0] in _SERVICES or package.startswith("torch.utils.tensorboard")
    return (is_one_way(value) or not is_service) and value is not __builtins__


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users_module(sys.modules.get(str(kind.__module__)))


def _is_users_module(module: object) -> bool:
    filename = (attributes_of(module) or {}).get("__file__")
    return isinstance(filename, str) and is_users_file(filename)


def _children(value: Any) -> Iterator[object]:
    kind = type(value)
    if is_one_way(value):
        return
    yield kind
    if issubclass(kind, type):
        yield from (*vars(value).values(), *value.__bases__)
        return
    yield attributes_of(value)
    if issubclass(kind, Tensor):
        yield memory_of(value)
        yield value.grad if is_leaf(value) or value.retains_grad else None
    elif kind is types.FunctionType:
        yield from value.__closure__ or ()
        yield from (value.__globals__, value.__defaults__, value.__kwdefaults__) if is_users(value.__code__) else ()
    elif kind is not types.BuiltinFunctionType:
        yield from gc.get_referents(value)
    if issubclass(kind, Module):  # a scripted one keeps its members in C++
        yield from (member for _, member, _ in members_of(attributes_of(value) or {}))
    if kind.__module__.startswith("numpy"):
        with contextlib.suppress(AttributeError):
            yield value.base if hasattr(value, "base") else value.bit_generator
            yield from value.flat if value.dtype == object else ()
