"""Reads torch's error messages."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

_STALE = re.compile(
    r"one of the variables needed for gradient computation has been modified by an inplace operation: "
    r"\[(?P<type>\S+) (?P<shape>.*?)\](?:, which is output \d+ of (?P<producer>.+?),)? "
    r"is at version (?P<current>\d+); expected version (?P<saved>\d+) instead\.",
    re.DOTALL,
)
_NAN = re.compile(r"Function '(.+?)' returned nan values")
FREED = "Trying to backward through the graph a second time"


class Versions(NamedTuple):
    """A tensor's version when it was saved, and now."""

    saved: int
    current: int


@dataclass(frozen=True)
class StaleMessage:
    """What torch's in-place error says of the tensor."""

    text: str  # without its hint
    shape: tuple[int, ...] | None
    producer: str | None  # the X of "output 0 of X"
    versions: Versions


def text_of(error: BaseException) -> str:
    """An error's message, if it may be torch's. Those are plain strings, so no `__str__` of the user's needs to run."""
    if isinstance(error, RuntimeError) and error.args and type(error.args[0]) is str:
        return error.args[0]
    return ""


def read_stale(error: BaseException) -> StaleMessage | None:
    """The parts of torch's in-place error; None for any other error."""
    found = _STALE.search(text_of(error))
    if found is None:
        return None
    return StaleMessage(
        text=found[0],
        shape=_read_shape(found["shape"]),
        producer=found["producer"],
        versions=Versions(saved=int(found["saved"]), current=int(found["current"])),
    )


def node_that_gave_nan(error: BaseException) -> str | None:
    """The node that anomaly mode's error names; None for any other error."""
    found = _NAN.match(text_of(error))
    return found[1] if found else None


def _read_shape(text: str) -> tuple[int, ...] | None:
    if not re.fullmatch(r"\[[\d, ]*\]", text):  # a nested tensor prints its sizes as a tensor
        return None
    return tuple(map(int, re.findall(r"\d+", text)))
