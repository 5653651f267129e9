"""Copies the objects that hold something outside Python's heap: files, locks and compiled code."""

from __future__ import annotations

import io
import tempfile
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from ..._compat.other_private import HDF5_OBJECT_CLASS
from ..._compat.torch_private import COMPILED_MODULE_CLASS, SCRIPT_CLASSES, uncompiled
from ..._compat.torch_trials import ITERATOR_WITH_WORKERS, ITERATOR_WITHOUT_WORKERS, load_without_workers, loading_state
from .distributed import reduce_group, reduce_wrapper
from .files import reduce_file, reduce_hdf5
from .reduction import Reduction, in_two_steps, itself, set_attributes

_LOCK, _REENTRANT_LOCK = type(threading.Lock()), type(threading.RLock())


def handle_reducer(kind: type) -> Callable[[Any], Reduction | None] | None:
    """None for a class whose instances are no handles."""
    for base in kind.__mro__:
        if reduce := _REDUCERS.get(base) or _LIBRARY_REDUCERS.get(f"{base.__module__}.{base.__name__}"):
            return reduce
        if base.__name__ == "BaseFileLock" and base.__module__.startswith("filelock."):  # its module has moved
            return lambda lock: (_new_file_lock, (type(lock),))
    return None


def _reference(reference: weakref.ref[Any]) -> Reduction | None:
    if type(reference) is not weakref.ref:
        return None
    target = reference()
    return (itself, (type(None),)) if target is None else (weakref.ref, (target,))  # calling `NoneType` gives None


def _weak_method(reference: weakref.WeakMethod[Any]) -> Reduction:
    return weakref.WeakMethod, (reference(),)


def _proxy(proxy: Any) -> Reduction:
    return weakref.proxy, (proxy.__repr__.__self__,)


def _progress_bar(bar: Any) -> Reduction:
    """It goes on counting, since a loop may end by `bar.n`."""
    return _unseen_bar, (bar.iterable, bar.total, bar.n, bar.disable)


def _unseen_bar(iterable: Any, total: int | None, count: int, is_disabled: bool) -> object:
    from tqdm import tqdm

    return tqdm(iterable, total=total, initial=count, disable=is_disabled, file=io.StringIO())


def _script(script: Any) -> Reduction:
    """Its weights travel apart, so that they are still the ones that its optimizer holds."""
    content = io.BytesIO()
    torch.jit.save(script, content)
    weights = script.state_dict(keep_vars=True) if isinstance(script, torch.nn.Module) else {}
    return in_two_steps(torch.jit.load, (io.BytesIO(content.getvalue()),), _set_weights, [*weights.items(), None])


def _set_weights(script: torch.nn.Module, weights: list[Any]) -> None:
    for path, weight in filter(None, weights):
        *owners, name = path.split(".")
        owner = script
        for step in owners:
            owner = getattr(owner, step)
        setattr(owner, name, weight)


def _generator(generator: torch.Generator) -> Reduction | None:
    return (getattr, (torch, "default_generator")) if generator is torch.default_generator else None


def _loader_iterator(iterator: Any) -> Reduction:
    return in_two_steps(object.__new__, (ITERATOR_WITHOUT_WORKERS,), load_without_workers, loading_state(iterator))


def _new_file_lock(kind: Any) -> object:
    """Open, and on a file of its own. A copied one would refuse to work in another process."""
    return kind(Path(tempfile.mkdtemp(), "lock"))


def _new_lock(is_reentrant: bool) -> object:
    """Always open, since no thread of the trial would release it."""
    return threading.RLock() if is_reentrant else threading.Lock()


_REDUCERS: dict[type, Callable[[Any], Reduction | None]] = {
    io.IOBase.__base__: reduce_file,  # type: ignore[dict-item]
    weakref.WeakMethod: _weak_method,
    weakref.ref: _reference,
    weakref.ProxyType: _proxy,
    weakref.CallableProxyType: _proxy,
    _LOCK: lambda _: (_new_lock, (False,)),
    _REENTRANT_LOCK: lambda _: (_new_lock, (True,)),
    threading.local: lambda local: in_two_steps(threading.local, (), set_attributes, dict(vars(local))),
    ThreadPoolExecutor: lambda _: (ThreadPoolExecutor, ()),
    torch.Generator: _generator,
    ITERATOR_WITH_WORKERS: _loader_iterator,
    torch.nn.parallel.DistributedDataParallel: reduce_wrapper,
}
# By name, since these may not be installed or imported.
_LIBRARY_REDUCERS: dict[str, Callable[[Any], Reduction | None]] = {
    "torch.distributed.distributed_c10d.ProcessGroup": reduce_group,
    HDF5_OBJECT_CLASS: reduce_hdf5,
    "tqdm.std.tqdm": _progress_bar,
    COMPILED_MODULE_CLASS: lambda module: (itself, (uncompiled(module),)),
    **dict.fromkeys(SCRIPT_CLASSES, _script),
}
