"""Follows one backward call, collecting the spoiled saves that it meets."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from .._compat.torch_private import Node, revive, sequence_number, unobserved, without_torch_function
from .._facts import Status
from .._record.reader import (
    BackwardCall,
    Kept,
    Moment,
    Opaque,
    Packed,
    Reader,
    Write,
    probing,
)
from .._util.deep_graphs import unpacking_node
from .._util.tensors import version_or_none
from .graph_snapshot import SoundSaves
from .live_graph import LiveGraph, moment_of
from .saved_tensors import Save, StaleTensor, read_saves
from .silent import Change, effect_on_gradient, find_change
from .stale import blame
from .torch_messages import read_stale


class BackwardMonitor:
    def __init__(
        self,
        call: BackwardCall,
        outputs: Sequence[Any],
        wanted: Sequence[Any],
        reported: set[object],
        reader: Reader,
        on_end: Callable[[BackwardMonitor, BaseException | None, Moment | None], Exception | None],
    ) -> None:
        self.call, self._outputs, self._wanted = call, outputs, wanted
        self._reported, self._reader, self._on_end = reported, reader, on_end
        self.found: list[tuple[StaleTensor, Status]] = []
        self.sound_saves: SoundSaves | None = None  # where they were read before being freed
        self.infinity_from: dict[int, int] = {}  # for a node that was handed an infinite gradient, who made it
        self._hooks: list[Any] = []

    @functools.cached_property
    def graph(self) -> LiveGraph:
        return LiveGraph(self._outputs, self._wanted)

    def look_for_silent_writes(self) -> None:
        """A changed save becomes a finding only if its node runs, and its gradient turns out to differ."""
        graph, newest_risk = self.graph, self._reader.safe_after()
        with probing():
            for number in graph.running:
                node, made = graph.nodes[number], graph.moments[number]
                saved_at = made.tick if made else self._reader.started
                if saved_at > newest_risk and not (made and made.reads_numpy):
                    continue
                for save in read_saves(node):
                    assert save.tensor is not None
                    change = find_change(self._reader, save.tensor, node, made, saved_at, self.call.moment)
                    if change and _repeat_key(made, change.write) not in self._reported:
                        judge = functools.partial(self._judge, number, save, change)
                        self._hooks.append(node.register_prehook(judge))

    def _judge(self, number: int, save: Save, change: Change, gradients: Sequence[Tensor | None]) -> None:
        with self._reader.internal_errors.contained(), without_torch_function():
            try:
                error = effect_on_gradient(self.graph.nodes[number], gradients, change)
            except Opaque:  # as below, but under `--keep-going`
                return
            except RuntimeError as failure:
                if read_stale(failure):  # another of the node's saves is stale, and torch is about to say so
                    return
                error = None
            if error != 0:
                stale_tensor = StaleTensor.of(self._reader, self.graph, number, save)
                is_measured = change.old_values is not None and error is not None and math.isfinite(error)
                stale_tensor.write, stale_tensor.gradient_error = change.write, error if is_measured else None
                self.found.append((stale_tensor, "silent"))

    def look_for_infinities(self) -> None:
        """Torch names the op that returns NaN, which often has only multiplied another's infinity by zero."""
        for number in self.graph.running:
            note = functools.partial(self._note_infinity, number)
            self._hooks.append(self.graph.nodes[number].register_hook(note))

    def _note_infinity(self, number: int, results: Sequence[Tensor | None], given: Sequence[Tensor | None]) -> None:
        with unobserved(), contextlib.suppress(RuntimeError):  # some layouts cannot tell
            source = self.infinity_from.get(number) if any(map(_has_infinity, given)) else number
            for result, (following, _) in zip(results, self.graph.nodes[number].next_functions, strict=False):
                if source is not None and following is not None and _has_infinity(result):
                    self.infinity_from.setdefault(self.graph.index[following], source)

    def unpacked(self, packed: Packed, tensor: Tensor) -> None:
        """The program's hooks have handed backward a tensor, which may be the original or a recomputed one."""
        history = self._reader.history_of(tensor)
        if history is None or (node := unpacking_node()) is None:
            return
        version = packed.saved.version
        saved_at = packed.tick if history is packed.saved.history else (history.packed_at or {}).get(version)
        change = saved_at and find_change(self._reader, tensor, node, None, saved_at, self.call.moment)
        if change and _repeat_key(moment_of(node), change.write) not in self._reported:
            saved = replace(packed.saved, history=history)
            write = change.write
            versions = (version, version if write.route else max(version, write.after))
            stale_tensor = StaleTensor(
                self._number(node), _slot(node, packed.made_by), saved, None, versions, write=write
            )
            self.found.append((stale_tensor, "silent"))

    def read_copy(self, kept: Kept) -> None:
        """Under `--keep-going`, backward reads our copy where torch would check the original's version."""
        current, node = version_or_none(kept.alias), unpacking_node()
        if current is None or current == kept.saved.version or node is None:
            return
        root = revive(kept.root)
        stale_tensor = StaleTensor(
            self._number(node), _slot(node, kept.made_by), kept.saved, root, (kept.saved.version, current)
        )
        blame(self._reader, stale_tensor, self.graph)
        if _repeat_key(moment_of(node), stale_tensor.write) not in self._reported:
            self.found.append((stale_tensor, "raised"))

    def ended(self, error: BaseException | None, failed_at: Moment | None) -> Exception | None:
        while self._hooks:
            self._hooks.pop().remove()
        for stale_tensor, _ in self.found:
            made = None if stale_tensor.node is None else self.graph.moments[stale_tensor.node]
            self._reported.add(_repeat_key(made, stale_tensor.write))
        try:
            return self._on_end(self, error, failed_at)
        finally:  # a traceback may keep this object
            self.found, self._outputs, self._wanted = [], (), ()
            vars(self).pop("graph", None)

    def _number(self, node: Node) -> int | None:
        return self.graph.index.get(node)


def _slot(node: Node, made_by: int | None) -> str | None:
    """Hooks are not told which of a node's saves they handle."""
    return "result" if made_by == sequence_number(node) else None


def _has_infinity(gradient: Tensor | None) -> bool:
    return gradient is not None and bool(gradient.isinf().any())


def _repeat_key(saved: Moment | None, write: Write | None) -> object:
    """Equal for the same mistake in the next pass of a loop, which then costs no second diagnosis."""
    return saved and saved.stack, write and write.moment.stack
