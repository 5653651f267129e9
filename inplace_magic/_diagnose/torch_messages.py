"""Reads torch's error messages."""

from __future__ import annotations

import re
from dataclasses import dataclass

_STALE = re.compile(
    r"one of the variables needed for gradient computation has been modified by an inplace operation: "
    r"\[(?P<type>\S+) (?P<shape>.*?)\](?:, which is output \d+ of (?P<producer>.+?),)? "
    r"is at version (?P<current>\d+); expected version (?P<saved>\d+) instead\.",
    re.DOTALL,
)
_NAN = re.compile(r"Function '(.+?)' returned nan values")
FREED = "Trying to backward through the graph a second time"


@dataclass(frozen=True)
class StaleMessage:
    text: str
    shape: tuple[int, ...] | None
    producer: str | None
    saved_version: int
    current_version: int


def text_of(error: BaseException) -> str:
    """Torch's messages come in a plain RuntimeError, so no `__str__` of the user's needs to run."""
    return error.args[0] if isinstance(error, RuntimeError) and error.args and type(error.args[0]) is str else ""


def read_stale(error: BaseException) -> StaleMessage | None:
    found = _STALE.search(text_of(error))
    if found is None:
        return None
    is_plain = re.fullmatch(r"\[[\d, ]*\]", found["shape"])  # a nested tensor prints its sizes as a tensor
    shape = tuple(map(int, re.findall(r"\d+", found["shape"]))) if is_plain else None
    return StaleMessage(found[0], shape, found["producer"], int(found["saved"]), int(found["current"]))


def node_that_gave_nan(error: BaseException) -> str | None:
    found = _NAN.match(text_of(error))
    return found[1] if found else None
