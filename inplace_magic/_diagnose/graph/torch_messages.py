"""Reads torch's error messages. Their patterns are in the rows of `_facts/kinds.py`."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from traceback import FrameSummary
from typing import NamedTuple

from ..._facts.kinds import BROKEN_VIEW, FREED, KINDS, OVERWRITTEN, Family, Kind

_REPLICA_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)\n(?:    (.*))?', re.MULTILINE)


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


@dataclass(frozen=True)
class KnownError:
    """An error whose message is in the row of a kind."""

    kind: Kind  # for an overwrite, only its finder can tell which
    detail: str | None
    match: re.Match[str]  # with the groups that the row's pattern has

    @property
    def text(self) -> str:
        return self.match.string


def read_forward_error(error: BaseException) -> KnownError | None:
    """The error, if it is one of those that the forward pass raises."""
    return _look_up(error, "forward_error")


def read_backward_error(error: BaseException) -> KnownError | None:
    """The error, if it is one of those that backward raises."""
    return _look_up(error, "overwrite") or _look_up(error, "backward_error")


def is_autograd_error(error: BaseException) -> bool:
    """Whether it is one of the errors that a report explains."""
    return bool(read_backward_error(error) or read_forward_error(error))


def text_of(error: BaseException) -> str:
    """An error's message, if it may be torch's. Those are plain strings, so no `__str__` of the user's needs to run."""
    if isinstance(error, (RuntimeError, ValueError)) and error.args and type(error.args[0]) is str:
        return error.args[0]
    return ""


def read_stale(error: BaseException) -> StaleMessage | None:
    """The parts of torch's in-place error; None for any other error."""
    return _read_stale(text_of(error))


@functools.lru_cache(maxsize=64)  # an unrolled loop gives one message thousands of times
def _read_stale(text: str) -> StaleMessage | None:
    found = OVERWRITTEN.search(text)
    if found is None:
        return None
    return StaleMessage(
        text=found[0],
        shape=_read_shape(found["shape"]),
        producer=found["producer"],
        versions=Versions(saved=int(found["saved"]), current=int(found["current"])),
    )


def met_broken_view(error: BaseException) -> bool:
    """Whether torch let a write pass, and raised when a view of the tensor was next used."""
    return BROKEN_VIEW.search(text_of(error)) is not None


def met_freed_graph(error: BaseException) -> bool:
    """Whether a node's saved tensors had been freed."""
    return FREED.search(text_of(error)) is not None


def frames_in_replica(error: BaseException) -> list[FrameSummary]:
    """Where an error arose that DataParallel has raised anew, outermost first. Only its text still tells."""
    text = text_of(error)
    if not re.match(r"Caught \w+ in replica", text):
        return []
    return [FrameSummary(file, int(line), name, line=code) for file, line, name, code in _REPLICA_FRAME.findall(text)]


def _look_up(error: BaseException, family: Family) -> KnownError | None:
    text = text_of(error)
    for kind, row in KINDS.items():
        if row.family != family:
            continue
        for known in row.errors:
            if match := known.search(text):
                return KnownError(kind, known.detail, match)
    return None


def _read_shape(text: str) -> tuple[int, ...] | None:
    if not re.fullmatch(r"\[[\d, ]*\]", text):  # a nested tensor prints its sizes as a tensor
        return None
    return tuple(map(int, re.findall(r"\d+", text)))
