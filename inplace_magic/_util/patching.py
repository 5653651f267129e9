"""Reversible replacement of attributes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._compat.torch_private import Seam

_INHERITED = object()


@contextlib.contextmanager
def replaced(seam: Seam, replacement: object) -> Iterator[None]:
    """Set an attribute for the length of the block."""
    owner, name = seam
    original = vars(owner).get(name, _INHERITED)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if vars(owner).get(name) is replacement:  # otherwise the checked code has set its own, which stays
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
