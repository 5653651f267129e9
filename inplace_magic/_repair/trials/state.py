"""Saves the state of a program's objects, and puts it back in place, so that every reference to them stays good."""

from __future__ import annotations

import array
import contextlib
import functools
import io
import os
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ..._compat.torch_private import unobserved, without_torch_function
from .reachable import Unrepeatable, attributes_of, reachable
from .tensor_state import Swap, save_storage, save_tensor

Restore = Callable[[Swap], None]
_ABSENT = object()


class State:
    def __init__(self, objects: list[Any]) -> None:
        self.objects = objects
        with unobserved():
            _check_size(objects)
            self._restores = [restore for target in objects for restore in _save(target)]
            self._restores += _save_globals()

    @classmethod
    def behind(cls, roots: Iterable[object]) -> State:
        with without_torch_function():
            return cls(reachable(roots))

    def restore(self, swap: Swap = lambda value: value) -> None:
        """`swap` may put other objects in the place of some."""
        with without_torch_function():
            for restore in self._restores:
                restore(swap)


def _check_size(objects: list[Any]) -> None:
    size = sum(each.nbytes() for each in objects if type(each) is UntypedStorage)
    size += sum(each.nbytes for each in objects if _is_own_array(each))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30
    if size > memory // 6:  # it is saved twice
        raise Unrepeatable(f"the variables hold {size / 1e9:.1f} GB of tensors and arrays, too much to save")


def _is_own_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and issubclass(type(value), numpy.ndarray) and value.flags.owndata and value.flags.writeable)


def _save(target: Any) -> Iterator[Restore]:
    kind, numpy = type(target), sys.modules.get("numpy")
    if issubclass(kind, type):
        yield _save_class(target)
        return
    if attributes_of(target) is not None:
        yield lambda _: None if type(target) is kind else object.__setattr__(target, "__class__", kind)
    yield from (_save_slot(target, slot) for slot in _slots(kind))
    if issubclass(kind, dict):
        yield _save_mapping(target, OrderedDict if issubclass(kind, OrderedDict) else dict)
    elif collection := next((each for each in (list, deque, set, bytearray) if issubclass(kind, each)), None):
        yield _save_collection(target, collection)
    elif kind is types.CellType:
        yield _save_slot(target, vars(kind)["cell_contents"])
    elif issubclass(kind, Tensor):
        yield save_tensor(target)
    elif kind is UntypedStorage:
        yield save_storage(target)
    elif kind is torch.Generator or (numpy and kind is numpy.random.RandomState):
        yield _setting(target.set_state, target.get_state())
    elif kind in (io.StringIO, io.BytesIO) and not target.closed:
        yield _setting(target.__setstate__, target.__getstate__())
    elif kind is array.array:
        yield _setting(functools.partial(target.__setitem__, slice(None)), target[:])
    elif kind is random.Random:
        yield _setting(target.setstate, target.getstate())
    elif numpy and issubclass(kind, numpy.random.BitGenerator):
        yield _setting(functools.partial(setattr, target, "state"), target.state)
    elif numpy and _is_own_array(target):
        yield _setting(functools.partial(numpy.copyto, target), target.copy())


def _setting(setter: Callable[[Any], Any], value: object) -> Restore:
    return lambda _: setter(value)


def _save_mapping(mapping: Any, kind: Any) -> Restore:
    items = list(kind.items(mapping))

    def restore(swap: Swap) -> None:
        if not _same(kind.keys(mapping), [key for key, _ in items]):
            kind.clear(mapping)
        for key, value in items:
            kind.__setitem__(mapping, key, swap(value))

    return restore


def _save_collection(collection: Any, kind: Any) -> Restore:
    items = list(kind.__iter__(collection))

    def restore(swap: Swap) -> None:
        wanted = items if kind is set else list(map(swap, items))
        if not _same(kind.__iter__(collection), wanted):
            kind.clear(collection)
            (kind.update if kind is set else kind.extend)(collection, wanted)

    return restore


def _same(present: Iterable[object], wanted: list[object]) -> bool:
    return list(map(id, present)) == list(map(id, wanted))


def _save_class(owner: type) -> Restore:
    members = dict(vars(owner))

    def restore(swap: Swap) -> None:
        for name in vars(owner).keys() - members.keys():
            type.__delattr__(owner, name)
        for name, value in members.items():
            if vars(owner).get(name, _ABSENT) is not swap(value):
                type.__setattr__(owner, name, swap(value))

    return restore


def _slots(kind: type) -> list[Any]:
    members = (member for owner in kind.__mro__ if "__slots__" in vars(owner) for member in vars(owner).values())
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


def _save_slot(target: object, slot: Any) -> Restore:
    value = _ABSENT
    with contextlib.suppress(AttributeError, ValueError):  # it is empty
        value = slot.__get__(target)

    def restore(swap: Swap) -> None:
        with contextlib.suppress(AttributeError):
            slot.__delete__(target) if value is _ABSENT else slot.__set__(target, swap(value))

    return restore


def _save_globals() -> Iterator[Restore]:
    yield _setting(random.setstate, random.getstate())
    yield _setting(torch.set_rng_state, torch.get_rng_state())
    yield _setting(torch.set_default_dtype, torch.get_default_dtype())
    yield _setting(os.chdir, os.getcwd())
    if numpy := sys.modules.get("numpy"):
        yield _setting(numpy.random.set_state, numpy.random.get_state())
    if torch.cuda.is_initialized():
        yield _setting(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    else:  # then its generators were still at their seeds
        yield _setting(
            lambda _: [each.manual_seed(each.initial_seed()) for each in torch.cuda.default_generators], None
        )
