"""Finds the user's names for objects. It reads only plain storage, so none of their code runs."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from types import FrameType
from typing import Any

from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.optim import Optimizer

from .._compat.torch_private import INTERNAL_ATTRIBUTES, Node, base_of, members_of
from .._util.attributes import AttributeReader
from .._util.ownership import is_users
from .._util.tensors import memory_of, version_or_none
from .paths import Paths

# How many objects to look at behind each variable, besides the members of modules. A data set must not use up the
# search, and a run that may well be clean gets only a glance.
THOROUGH, GLANCE = 4_000, 100
_MOST_ITEMS = 1_000  # from each end of a container
_IPYTHON_NAMES = re.compile(r"_+|_i+|_i?\d+|_[diko]h|In|Out|exit|quit|get_ipython|__\w+__|\.\d+|@.*")
_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType, FrameType)
_MACHINERY = ("IPython", "ipykernel", "logging", "_pytest", "matplotlib", "pandas", "threading", "inplace_magic")


class Names:
    """Holds the user's objects, so it must not outlive the diagnosis."""

    def __init__(self, scopes: Iterable[dict[str, object]], effort: int = THOROUGH) -> None:
        self._effort = effort
        self._objects: dict[int, object] = {}
        self.by_key = Paths()
        self._by_memory: defaultdict[int, list[Tensor]] = defaultdict(list)
        self.by_node: dict[Node, Tensor] = {}
        # Not cached for good, which would keep the user's classes alive.
        self._is_data: Callable[[Any], bool] = functools.cache(_is_data)
        self._reader_for: Callable[[Any], AttributeReader] = functools.cache(AttributeReader)
        self.optimizers: list[Optimizer] = []
        for scope in scopes:
            self._explore(scope)

    @classmethod
    def in_frames(cls, frames: Iterable[FrameType], effort: int = THOROUGH) -> Names:
        return cls(_scopes([frame for frame in frames if is_users(frame.f_code)]), effort)

    def tensors(self) -> list[Tensor]:
        return [tensor for sharing in self._by_memory.values() for tensor in sharing]

    def key_of(self, target: object) -> int | None:
        """What `by_key` knows it by, also once it is gone."""
        return id(target) if id(target) in self._objects else None

    def paths(self, target: object) -> list[str]:
        """Shortest first."""
        return self.by_key.to(self.key_of(target))

    def best(self, target: object) -> str | None:
        key = self.key_of(target)
        if key and issubclass(type(target), Optimizer):
            holder, name = self.by_key.holders[key][0]
            if holder is None:
                return name  # a later variable may be a loop's
        return self.by_key.best(key)

    def sharing(self, memory_key: int) -> list[Tensor]:
        return self._by_memory.get(memory_key, [])

    def arrays_in(self, storage: UntypedStorage) -> list[str]:
        """The paths of the NumPy arrays that start within this memory, shortest first."""
        addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
        arrays: list[Any] = [value for value in self._objects.values() if type(value) is array_type]
        return sorted((path for each in arrays if each.ctypes.data in addresses for path in self.paths(each)), key=len)

    def is_registered(self, tensor: Tensor) -> bool:
        return id(tensor) in self.by_key.registered

    def is_buffer(self, tensor: Tensor) -> bool:
        return self.by_key.registered.get(id(tensor), False)

    def in_place_layers(self) -> list[str]:
        """Every path to a layer that was built with `inplace=True`."""
        layers = [each for each in self._objects.values() if issubclass(type(each), Module)]
        return [path for layer in layers if vars(layer).get("inplace") is True for path in self.paths(layer)]

    def holders_of_results(self) -> dict[str, str | None]:
        """The paths of tensors that have a graph, and of the tuples and lists that hold them."""
        found: dict[str, str | None] = {}
        for tensor in self.by_node.values():
            for holder, _ in self.by_key.holders[id(tensor)]:
                sequence: Any = self._objects.get(holder or 0)
                if type(sequence) in (tuple, list):
                    found.update(dict.fromkeys(self.paths(sequence), type(sequence).__name__))
            found.update(dict.fromkeys(self.paths(tensor)))
        return found

    def _explore(self, scope: dict[str, object]) -> None:
        variables = {
            name: value
            for name, value in scope.items()
            if self._is_data(type(value)) and not _IPYTHON_NAMES.fullmatch(name)
            # `self` adds nothing to a model that an outer scope has named.
            if id(value) not in self._objects or issubclass(type(value), Tensor)
        }
        for name, value in variables.items():
            self._explore_variable(name, value)

    def _explore_variable(self, name: str, value: object) -> None:
        queue: deque[object] = deque()
        self._reach(None, [(name, value)], queue)
        effort = self._effort
        while queue:
            holder = queue.popleft()
            if issubclass(type(holder), Module):
                self._reach(id(holder), self._members(holder), queue)
            elif effort > 0:
                contents = [*itertools.islice(self._contents(holder), self._effort)]
                self._reach(id(holder), contents, queue)
                effort -= len(contents)

    def _reach(self, holder: int | None, contents: Iterable[tuple[str, Any]], queue: deque[object]) -> None:
        for suffix, value in contents:
            kind, key = type(value), id(value)
            if not self._is_data(kind):
                continue
            self.by_key.holders[key].append((holder, suffix))
            if key in self._objects:
                continue
            self._objects[key] = value
            if issubclass(kind, Tensor):
                self._note_tensor(value)
                continue
            if issubclass(kind, Optimizer):
                self.optimizers.append(value)
            queue.append(value)

    def _note_tensor(self, tensor: Tensor) -> None:
        try:
            self._by_memory[id(memory_of(tensor))].append(tensor)
            # Asking a view for its node after a write would make torch build a new one.
            if (base_of(tensor) is None or not version_or_none(tensor)) and tensor.grad_fn is not None:
                self.by_node.setdefault(tensor.grad_fn, tensor)
        except (RuntimeError, ValueError):  # a lazy parameter, or a tensor that has escaped its transform
            pass

    def _contents(self, holder: Any) -> Iterator[tuple[str, object]]:
        kind = type(holder)
        if issubclass(kind, dict):
            items = OrderedDict.items(holder) if issubclass(kind, OrderedDict) else dict.items(holder)
            keyed = itertools.islice(items, 2 * _MOST_ITEMS)
            yield from [(f"[{key!r}]", value) for key, value in keyed if type(key) in _SCALARS]
        for sequence in (list, tuple, deque):
            if issubclass(kind, sequence):
                yield from _ends(holder, sequence)
        internals = INTERNAL_ATTRIBUTES if issubclass(kind, Optimizer) else ()
        yield from _named(self._reader_for(kind).attributes(holder), internals)

    def _members(self, module: object) -> list[tuple[str, object]]:
        attributes, members = self._reader_for(type(module)).attributes(module), []
        for name, value, is_buffer in members_of(attributes):
            self.by_key.registered[id(value)] = is_buffer
            members.append((f".{name}", value))
        return members + _named(attributes, INTERNAL_ATTRIBUTES)


def _named(attributes: dict[str, Any], left_out: Container[str]) -> list[tuple[str, object]]:
    return [
        (f".{name}", value)
        for name, value in attributes.items()
        if name not in left_out and type(value) not in _SCALARS
    ]


def _ends(holder: Any, sequence: Any) -> Iterator[tuple[str, object]]:
    length = sequence.__len__(holder)
    fields = inspect.getattr_static(type(holder), "_fields", ()) if type(holder) is not sequence else ()
    for index in (*range(min(length, _MOST_ITEMS)), *range(max(_MOST_ITEMS, length - _MOST_ITEMS), length)):
        value = sequence.__getitem__(holder, index)
        if type(value) not in _SCALARS:
            yield f".{fields[index]}" if type(fields) is tuple and len(fields) == length else f"[{index}]", value


def _is_data(kind: type) -> bool:
    return not (kind in _SCALARS or issubclass(kind, _NOT_DATA) or str(kind.__module__).startswith(_MACHINERY))


def _scopes(frames: list[FrameType]) -> Iterator[dict[str, object]]:
    """Globals before locals, and outer frames before inner ones."""
    outer_first = frames[::-1]
    yield from {id(frame.f_globals): dict(frame.f_globals) for frame in outer_first}.values()
    for frame in outer_first:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            yield _locals_of(frame)
        elif frame.f_locals is not frame.f_globals:
            yield dict(frame.f_locals)


def _locals_of(frame: FrameType) -> dict[str, object]:
    variables = frame.f_locals
    copy = dict(variables)
    # Before Python 3.13 the frame keeps this snapshot, which would keep the user's tensors alive.
    if type(variables) is dict and sys.getrefcount(variables) <= 3 and frame.f_trace is None:
        variables.clear()
    return copy
