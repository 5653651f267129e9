"""Reads torch's error messages."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from traceback import FrameSummary
from typing import NamedTuple

from ..._facts import Kind

_STALE = re.compile(
    r"one of the variables needed for gradient computation has been modified by an inplace operation: "
    r"\[(?P<type>\S+) (?P<shape>.*?)\](?:, which is output \d+ of (?P<producer>.+?),)? "
    r"is at version (?P<current>\d+); expected version (?P<saved>\d+) instead\.",
    re.DOTALL,
)
_NAN = re.compile(r"Function '(.+?)' returned nan values")
_REPLICA_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)\n(?:    (.*))?', re.MULTILINE)
_NO_GRAPH = re.compile(r"element \d+ of tensors does not require grad")
_UNUSED = "not have been used in the graph"
FREED = "Trying to backward through the graph a second time"
# The first pattern that torch's message matches gives the kind, and the detail that our own message needs.
_REFUSALS: list[tuple[str, Kind, str | None]] = [
    (r"a view of a leaf Variable that requires grad is being used in an in-place", "leaf_inplace", "view"),
    (r"a leaf Variable that requires grad (is being|has been) used in an in-place", "leaf_inplace", None),
    # Under DataParallel, a replica's parameter is such a view.
    (r"of Broadcast\w* is a view and is being modified", "leaf_inplace", None),
    (r"of BackwardHookFunction\w* is a view", "view_inplace", "hook"),
    (r"This view was created inside a custom Function", "view_inplace", "function"),
    (r"output of a function that returns multiple views", "view_inplace", "multiple"),
    (r"A view was created in (no_grad|inference) mode", "view_inplace", "no_grad"),
    (r"more than one element of the written-to tensor refers to a single memory", "overlap", None),
    (r"some elements of the input tensor and the written-to tensor refer to a single", "overlap", "partial"),
    (r"Inplace update to inference tensor outside InferenceMode", "inference_tensor", None),
    (r"Inference tensors cannot be saved for backward", "inference_tensor", "saved"),
]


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
    return _read_stale(text_of(error))


@functools.lru_cache(maxsize=64)  # an unrolled loop gives one message thousands of times
def _read_stale(text: str) -> StaleMessage | None:
    found = _STALE.search(text)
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


def read_refusal(error: BaseException) -> tuple[Kind, str | None] | None:
    """The kind and detail of a write that autograd forbids outright; None for any other error."""
    text = text_of(error)
    return next(((kind, detail) for pattern, kind, detail in _REFUSALS if re.search(pattern, text)), None)


def met_broken_view(error: BaseException) -> bool:
    """Whether torch let a write pass, and raised when a view of the tensor was next used."""
    return "has been modified inplace" in text_of(error)


def frames_in_replica(error: BaseException) -> list[FrameSummary]:
    """Where an error arose that DataParallel has raised anew, outermost first. Only its text still tells."""
    text = text_of(error)
    if not re.match(r"Caught \w+ in replica", text):
        return []
    return [FrameSummary(file, int(line), name, line=code) for file, line, name, code in _REPLICA_FRAME.findall(text)]


def had_no_graph(error: BaseException) -> bool:
    """Whether backward was given a loss that has no graph."""
    return bool(_NO_GRAPH.search(text_of(error)))


def had_unused_input(error: BaseException) -> bool:
    """Whether `autograd.grad` was asked for a tensor that is not in the graph."""
    return _UNUSED in text_of(error)


def is_autograd_error(error: BaseException) -> bool:
    """Whether it is one of the errors that a report explains."""
    return is_backward_error(error) or read_refusal(error) is not None


def is_backward_error(error: BaseException) -> bool:
    """Whether it is one of those that backward raises."""
    readers = (read_stale, node_that_gave_nan, met_broken_view, had_no_graph, had_unused_input)
    return any(read(error) for read in readers) or FREED in text_of(error)


def _read_shape(text: str) -> tuple[int, ...] | None:
    if not re.fullmatch(r"\[[\d, ]*\]", text):  # a nested tensor prints its sizes as a tensor
        return None
    return tuple(map(int, re.findall(r"\d+", text)))
