"""Notes who else holds a tensor as it is written. By the time of the backward, those frames are gone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Literal

import torch
from torch import Tensor

from ..._compat.torch_private import forward_hooks_of, is_custom
from ..._facts import Site, WriteFacts
from ..._record.reader import CallStack, running_frames
from ..._util.ownership import is_users, owner_of
from ..._util.tensors import layout_of, memory_of, overlap
from ..sites.scopes import locals_of
from ..sites.sites import Sources
from .names import GLANCE
from .variables import Variables

_LOOKS_AT_EACH_PLACE = 2  # in a loop, the second pass has the aliases that the first one left
_MOST_OBJECTS = 150_000  # looked at in one check, which takes a few tenths of a second
_UNKNOWN_SITE = Site("", 0, "")
_AUTOCAST_LEAVES_ALONE = ("add", "sub", "mul", "div", "relu", "dropout", "clamp", "masked_fill", "truediv")


class WriteNotes:
    def __init__(self) -> None:
        self._notes: dict[CallStack, list[WriteFacts]] = {}
        self._by_memory: dict[tuple[CallStack, int], WriteFacts] = {}
        self._objects_seen = 0

    def wants(self, stack: CallStack) -> bool:
        return len(self._notes.get(stack, ())) < _LOOKS_AT_EACH_PLACE and self._objects_seen < _MOST_OBJECTS

    def take(self, stack: CallStack, op: str, tensor: Tensor, operands: Sequence[object]) -> None:
        """Call it while the op that writes to the tensor is running."""
        frames = frames_of(stack)
        variables = Variables(frames, GLANCE)
        self._objects_seen += len(variables.names) + len(frames)
        aliases = [other for other in variables.names.sharing(id(memory_of(tensor))) if _overlap(tensor, other)]
        facts = WriteFacts(
            site=_UNKNOWN_SITE,  # reading the source can wait until there is a finding
            target=variables.references(tensor),
            aliases=tuple(reference for alias in aliases for reference in variables.references(alias)),
            leaves_graph=tensor.requires_grad and not torch.is_grad_enabled(),
            is_hidden=not (tensor.requires_grad and torch.is_grad_enabled()),
            changes_dtype=_changes_dtype(op, tensor, operands),
            within=_within(stack, frames),
        )
        self._notes.setdefault(stack, []).append(facts)
        self._by_memory[stack, id(memory_of(tensor))] = facts

    def of(self, stack: CallStack, memory_key: int) -> WriteFacts | None:
        """The note of a write at a place to the storage with this id, if that pass was looked at."""
        return self._by_memory.get((stack, memory_key))

    def at(self, site: Site | None, sources: Sources) -> tuple[WriteFacts, ...]:
        """The notes of the writes on a line."""
        found = []
        for stack, notes in self._notes.items():
            if (own := sources.of(stack)) and own.same_line(site):
                found += [replace(facts, site=own) for facts in notes]
        return tuple(found)


def frames_of(stack: CallStack) -> list[FrameType]:
    """The running frames of the user and of libraries, innermost first, as far out as the stack goes."""
    outermost = stack.calls[-1].code if stack.calls else None
    theirs = running_frames()
    is_beyond = itertools.dropwhile(lambda frame: frame.f_code is not outermost, reversed(theirs))
    within = list(is_beyond)[::-1] or theirs  # on another thread, the stack goes on in the one that started it
    return [frame for frame in within if is_users(frame.f_code) or owner_of(frame.f_code.co_filename) == "library"]


def _overlap(first: Tensor, second: Tensor) -> bool:
    ours, theirs = layout_of(first), layout_of(second)
    if first is second or ours is None or theirs is None:
        return True
    # The pieces of a `chunk` interleave, but an exact answer takes a mask as large as the tensor.
    is_small = len(ours.span) + len(theirs.span) < 1 << 22
    return ours.overlaps(theirs) if is_small else bool(overlap(ours.span, theirs.span))


def _changes_dtype(op: str, tensor: Tensor, operands: Sequence[object]) -> bool:
    is_autocast = tensor.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(tensor.device.type)
    if is_autocast and op.strip("_").removeprefix("i") not in _AUTOCAST_LEAVES_ALONE:
        return True
    others = [each for each in operands if isinstance(each, (Tensor, float)) and each is not tensor]
    if any(each is tensor for each in operands[:1]):
        return any(torch.result_type(tensor, other) != tensor.dtype for other in others)
    return any(isinstance(other, Tensor) and other.dtype != tensor.dtype for other in others)  # it is the `out=`


def _within(
    stack: CallStack, frames: list[FrameType]
) -> Literal["forward", "hook", "function forward", "function backward"] | None:
    frame = next((frame for frame in frames if is_users(frame.f_code)), None)
    if frame is not None and any(map(is_custom, locals_of(frame).values())):  # it has the Function's context
        return "function backward" if frame.f_code.co_name == "backward" else "function forward"
    module = stack.live_module()
    if module is None or frame is None:
        return None
    hooks = [getattr(hook, "__code__", None) for hook in forward_hooks_of(module)]
    return "hook" if frame.f_code in hooks else "forward"
