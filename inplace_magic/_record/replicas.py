"""Knows which module each of `DataParallel`'s replicas stands for. They are gone once its forward returns."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from torch.nn import Module

from .._compat.torch_private import REPLICATE
from .._util.patching import replaced
from .._util.weak import WeakTable

_originals: WeakTable[weakref.ref[Module] | None] = WeakTable()


def original_of(replica: Module) -> weakref.ref[Module] | None:
    """None for a module that is no replica."""
    return _originals.get(replica, None)


@contextlib.contextmanager
def noted() -> Iterator[None]:
    replicate = getattr(*REPLICATE)

    def replicate_and_note(module: Module) -> Module:
        replica: Module = replicate(module)
        _originals[replica] = weakref.ref(module)
        return replica

    with replaced(REPLICATE, replicate_and_note):
        yield
