"""Finds the user's names for objects. It reads only plain storage, so none of their code runs."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from types import FrameType
from typing import Any

from torch import Tensor, UntypedStorage
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from ..._compat.other_private import PYTEST_PACKAGE
from ..._compat.torch_private import INTERNAL_ATTRIBUTES, Node, base_of, members_of, result_dtypes
from ..._record.reader import CallStack, OptimizerStep
from ..._util.attributes import AttributeReader
from ..._util.ownership import is_users
from ..._util.tensors import memory_of, version_or_none
from ..sites.scopes import is_hidden_name, scopes_of
from .paths import Paths, has_private_part
from .source_names import stepped_name
from .variables_in_use import variables_in_use
from .wrappers import is_librarys, stands_in_for

# How many objects to look at behind each variable, besides the members of modules. A data set must not use up the
# search, and a run that may well be clean gets only a glance.
THOROUGH, GLANCE = 4_000, 100
_MOST_ITEMS = 1_000  # from each end of a container
_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType, FrameType)
_MACHINERY = ("IPython", "ipykernel", "logging", PYTEST_PACKAGE, "matplotlib", "pandas", "threading", "inplace_magic")


class Names:
    """The objects that the user's variables lead to. It holds them, so it must not outlive the diagnosis."""

    def __init__(self, scopes: Iterable[dict[str, object]], effort: int = THOROUGH) -> None:
        self.by_key = Paths()  # the part that may outlive it
        self.by_node: dict[Node, Tensor] = {}
        self.by_output: dict[tuple[Node, int], Tensor] = {}  # by a node, and the number of one of its results
        self.optimizers: list[Optimizer] = []
        self._effort = effort
        self._objects: dict[int, object] = {}
        self._by_memory: defaultdict[int, list[Tensor]] = defaultdict(list)
        # Not cached for good, which would keep the user's classes alive.
        self._is_data: Callable[[Any], bool] = functools.cache(_is_data)
        self._reader_for: Callable[[Any], AttributeReader] = functools.cache(AttributeReader)
        for scope in scopes:
            self._explore(scope)

    @classmethod
    def in_frames(cls, frames: Iterable[FrameType]) -> Names:
        """The names that the user's frames among these can see. Give the innermost frame first."""
        return cls(_users_scopes(frames))

    @classmethod
    def in_use(cls, frames: Iterable[FrameType], effort: int) -> Names:
        """The same for a search that a clean run pays for, which leaves out what a notebook has long forgotten."""
        return cls(map(variables_in_use, _users_scopes(frames)), effort)

    def tensors(self) -> list[Tensor]:
        """All the tensors that were found."""
        return list(itertools.chain.from_iterable(self._by_memory.values()))

    def key_of(self, target: object) -> int | None:
        """What `by_key` knows an object by, also once it is gone."""
        return id(target) if id(target) in self._objects else None

    def paths(self, target: object) -> list[str]:
        """The paths from the user's variables to an object, shortest first."""
        return self.by_key.to(self.key_of(target))

    def best(self, target: object) -> str | None:
        """The one path to call an object by."""
        key = self.key_of(target)
        if key and issubclass(type(target), Optimizer):
            holder, name = self.by_key.holders[key][0]
            if holder is None:
                return name  # a later variable may be a loop's
            if holder in self.by_key.wrappers.get(key, ()):
                return self.best(self._objects[holder])
        return self.by_key.best(key)

    def of_module(self, stack: CallStack) -> str | None:
        """The name of the innermost module that was running at a place."""
        return self.best(stack.live_module())

    def of_optimizer(self, step: OptimizerStep) -> str:
        """The name of the optimizer that took a step; its class where no variable holds it."""
        optimizer = step.optimizer()
        name = self.best(optimizer)
        if name and self._is_kept_by_user(optimizer):
            return name
        public = None if name is None or has_private_part(name) else name
        return stepped_name(step.moment.stack) or public or step.optimizer_type

    def sharing(self, memory_key: int) -> list[Tensor]:
        """The user's tensors in the storage with this id."""
        return self._by_memory.get(memory_key, [])

    def arrays(self) -> list[Any]:
        """The NumPy arrays that have a name."""
        array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
        return [value for value in self._objects.values() if type(value) is array_type]

    def arrays_in(self, storage: UntypedStorage) -> list[str]:
        """The paths of the NumPy arrays that start within this memory, shortest first."""
        addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        paths = []
        for array in self.arrays():
            if array.ctypes.data in addresses:
                paths += self.paths(array)
        return sorted(paths, key=len)

    def is_registered(self, tensor: Tensor) -> bool:
        """Whether a tensor is a module's parameter or buffer."""
        return id(tensor) in self.by_key.registered

    def is_buffer(self, tensor: Tensor) -> bool:
        return self.by_key.registered.get(id(tensor), False)

    def __len__(self) -> int:
        """How many objects have been looked at."""
        return len(self._objects)

    def modules(self) -> list[Module]:
        objects: Iterable[Any] = self._objects.values()
        return [each for each in objects if issubclass(type(each), Module)]

    def holders_of(self, target: object) -> list[tuple[object, str]]:
        """The objects that hold it, each with the text that leads from there to it."""
        holders = self.by_key.holders.get(id(target), ())
        return [(self._objects[key], suffix) for key, suffix in holders if key is not None]

    def _is_kept_by_user(self, target: object) -> bool:
        """Whether the way on which an object was first found leads through no object of a library's but a wrapper."""
        key = id(target)
        while holder := self.by_key.holders[key][0][0]:
            if is_librarys(type(self._objects[holder])) and holder not in self.by_key.wrappers.get(key, ()):
                return False
            key = holder
        return True

    def _explore(self, scope: dict[str, object]) -> None:
        # Choose first, so that an object with two names in this scope keeps both.
        variables = [(name, value) for name, value in scope.items() if self._is_worth_exploring(name, value)]
        for name, value in variables:
            self._explore_variable(name, value)

    def _is_worth_exploring(self, name: str, value: object) -> bool:
        if not self._is_data(type(value)) or is_hidden_name(name):
            return False
        # `self` adds nothing to a model that an outer scope has named.
        return id(value) not in self._objects or issubclass(type(value), Tensor)

    def _explore_variable(self, name: str, value: object) -> None:
        """Note all that a variable leads to, nearest first, until the effort is spent."""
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
        """Note what a holder contains, and queue those objects that are new and may hold more."""
        for suffix, value in contents:
            kind, key = type(value), id(value)
            if not self._is_data(kind):
                continue
            self.by_key.holders[key].append((holder, suffix))
            if holder and issubclass(kind, (Module, Optimizer)):
                self._note_wrapping(holder, suffix, value)
            if key in self._objects:
                continue
            self._objects[key] = value
            if issubclass(kind, Tensor):
                self._note_tensor(value)
                continue
            if issubclass(kind, Module):
                self.by_key.modules.add(key)
            elif issubclass(kind, Optimizer):
                self.optimizers.append(value)
            queue.append(value)

    def _note_wrapping(self, holder: int, suffix: str, value: object) -> None:
        if stands_in_for(type(self._objects[holder]), suffix, type(value)):
            self.by_key.wrappers.setdefault(id(value), set()).add(holder)

    def _note_tensor(self, tensor: Tensor) -> None:
        try:
            if issubclass(type(tensor), Parameter) or (tensor.is_leaf and tensor.requires_grad):
                self.by_key.parameters.add(id(tensor))
            self._by_memory[id(memory_of(tensor))].append(tensor)
            # Asking a view for its node after a write would make torch build a new one.
            is_written_view = base_of(tensor) is not None and version_or_none(tensor)
            if not is_written_view and tensor.grad_fn is not None:
                self._note_result(tensor, tensor.grad_fn)
        except (RuntimeError, ValueError):  # a lazy parameter, or a tensor that has escaped its transform
            pass

    def _note_result(self, tensor: Tensor, node: Node) -> None:
        self.by_output.setdefault((node, tensor.output_nr), tensor)
        is_piece = base_of(tensor) is not None and len(result_dtypes(node)) > 1
        if not is_piece:  # one piece of a `split` is no name for them all
            self.by_node.setdefault(node, tensor)

    def _contents(self, holder: Any) -> Iterator[tuple[str, object]]:
        """An object's items and attributes, each with the text that leads to it: `[0]`, `.weight`."""
        kind = type(holder)
        if issubclass(kind, dict):
            yield from _dict_items(holder)
        for sequence in (list, tuple, deque):
            if issubclass(kind, sequence):
                yield from _sequence_items(holder, sequence)
        internals = INTERNAL_ATTRIBUTES if issubclass(kind, Optimizer) else ()
        yield from _named(self._reader_for(kind).attributes(holder), internals)

    def _members(self, module: object) -> list[tuple[str, object]]:
        """The same for a module, whose parameters, buffers and layers are noted as registered."""
        attributes = self._reader_for(type(module)).attributes(module)
        members = []
        for name, value, is_buffer in members_of(attributes):
            self.by_key.registered[id(value)] = is_buffer
            members.append((f".{name}", value))
        return members + _named(attributes, INTERNAL_ATTRIBUTES)


def _users_scopes(frames: Iterable[FrameType]) -> Iterator[dict[str, object]]:
    return scopes_of([frame for frame in frames if is_users(frame.f_code)])


def _named(attributes: dict[str, Any], left_out: Container[str]) -> list[tuple[str, object]]:
    """The attributes that may lead to a tensor, each after a dot."""
    return [
        (f".{name}", value)
        for name, value in attributes.items()
        if name not in left_out and type(value) not in _SCALARS
    ]


def _dict_items(holder: Any) -> list[tuple[str, object]]:
    """The first items of a dict whose keys are simple. They are read through the base class, past any override."""
    items = OrderedDict.items(holder) if issubclass(type(holder), OrderedDict) else dict.items(holder)
    first_items = itertools.islice(items, 2 * _MOST_ITEMS)
    return [(f"[{key!r}]", value) for key, value in first_items if type(key) in _SCALARS]


def _sequence_items(holder: Any, base: Any) -> Iterator[tuple[str, object]]:
    """The items at both ends of a sequence, read through its built-in `base`. A named tuple's go by their fields."""
    length = base.__len__(holder)
    fields = () if type(holder) is base else inspect.getattr_static(type(holder), "_fields", ())
    has_fields = type(fields) is tuple and len(fields) == length
    head = range(min(length, _MOST_ITEMS))
    tail = range(max(_MOST_ITEMS, length - _MOST_ITEMS), length)
    for index in itertools.chain(head, tail):
        value = base.__getitem__(holder, index)
        if type(value) not in _SCALARS:
            suffix = f".{fields[index]}" if has_fields else f"[{index}]"
            yield suffix, value


def _is_data(kind: type) -> bool:
    """Whether objects of this type may be, or hold, tensors of the user's."""
    if kind in _SCALARS or issubclass(kind, _NOT_DATA):
        return False
    return not str(kind.__module__).startswith(_MACHINERY)
