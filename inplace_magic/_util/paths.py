"""Paths from a variable to an object, as text."""

from __future__ import annotations

import re


def root_name(path: str) -> str:
    """The `self` of `self.layers[2]`."""
    return re.split(r"[.\[]", path, maxsplit=1)[0]
