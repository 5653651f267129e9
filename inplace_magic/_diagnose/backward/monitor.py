"""Follows one backward call, collecting the stale saves that it meets without failing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._compat.torch_private import revive, unobserved
from ..._facts import Status
from ..._record.reader import BackwardCall, Kept, Moment, Packed, Reader, Write, moment_of
from ..._util.deep_graphs import unpacking_node
from ..._util.tensors import version_or_none
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import StaleTensor
from ..graph.torch_messages import Versions
from ..overwrites.blame import blame
from .graph_snapshot import SoundSaves
from .silent_watch import SilentWatch, slot_of


class BackwardMonitor:
    """The hooks on one backward call, and what they find."""

    def __init__(
        self,
        reader: Reader,
        call: BackwardCall,
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        reported: set[object],
        on_end: Callable[[BackwardMonitor, BaseException | None, Moment | None], Exception | None],
    ) -> None:
        """`reported` holds the mistakes that earlier calls have found. This one's are added when it ends."""
        self.call = call
        self.found: list[tuple[StaleTensor, Status]] = []
        self.sound_saves: SoundSaves | None = None  # where they were read before being freed
        self.infinity_from: dict[int, int] = {}  # for a node that was handed an infinite gradient, who made it
        self._reader = reader
        self.outputs = outputs
        self._inputs = inputs
        self._reported = reported
        self._on_end = on_end
        self._hooks: list[Any] = []

    @functools.cached_property
    def graph(self) -> LiveGraph:
        return LiveGraph(self.outputs, self._inputs)

    @functools.cached_property
    def _silent(self) -> SilentWatch:
        return SilentWatch(self._reader, self.call, lambda: self.graph, self._is_new)

    def look_for_silent_writes(self) -> None:
        self._silent.watch_exposed_nodes()

    def saves_exposed(self) -> None:
        self._silent.watch_all_nodes()

    def look_for_infinities(self) -> None:
        """Hook each node, to learn where infinite gradients start.

        Torch names the op that returns NaN, which often has only multiplied another's infinity by zero.
        """
        for number in self.graph.running:
            note = functools.partial(self._note_infinity, number)
            self._hooks.append(self.graph.nodes[number].register_hook(note))

    def source_of_infinite_gradient(self) -> Moment | None:
        """The op whose infinite gradient has reached a leaf. Torch lets that pass, and the step spoils the leaf."""
        sources = [source for number, source in self.infinity_from.items() if number in self.graph.leaves]
        return self.graph.moments[sources[0]] if sources else None

    def _note_infinity(self, number: int, results: Sequence[Tensor | None], given: Sequence[Tensor | None]) -> None:
        with unobserved(), contextlib.suppress(RuntimeError):  # some layouts cannot tell
            if number not in self.infinity_from and self._is_overflow_for_scaler([*results, *given]):
                self._reader.let_nan_pass()
                return
            only_passes_it_on = any(map(_has_infinity, given))
            source = self.infinity_from.get(number) if only_passes_it_on else number
            if source is None:
                return
            for result, (following, _) in zip(results, self.graph.nodes[number].next_functions, strict=False):
                if following is not None and _has_infinity(result):
                    self.infinity_from.setdefault(self.graph.index[following], source)

    def _is_overflow_for_scaler(self, gradients: Sequence[Tensor | None]) -> bool:
        """Whether float16 has overflowed as a GradScaler expects. The scaler skips that step, and lowers its scale."""
        halves = [each for each in gradients if each is not None and each.dtype is torch.float16]
        return self._reader.is_loss_scaled and any(map(_has_infinity, halves))

    def unpacked(self, packed: Packed, tensor: Tensor, given: Tensor) -> None:
        """Check what the program's hooks have handed to backward: the original tensor, or a recomputed one."""
        if (node := unpacking_node()) is not None:
            self._silent.note_given(node, tensor, given)
            self._silent.unpacked(node, packed, tensor)

    def read_copy(self, kept: Kept, given: Tensor) -> None:
        """Check the version in torch's place, as backward reads the copy that `--keep-going` made."""
        current, node = version_or_none(kept.alias), unpacking_node()
        if node is None:
            return
        self._silent.note_given(node, kept.alias, given)
        if current is None or current == kept.saved.version:
            return
        stale = StaleTensor(
            node=self.graph.index.get(node),
            slot=slot_of(node, kept.made_by),
            saved=kept.saved,
            root=revive(kept.root),
            versions=Versions(saved=kept.saved.version, current=current),
        )
        blame(self._reader, stale, self.graph)
        if self._is_new(moment_of(node), stale.write):
            self.found.append((stale, "raised"))

    def ended(self, error: BaseException | None, failed_at: Moment | None) -> Exception | None:
        """Take the hooks off and pass on what they found. Returns an error for the backward call to raise."""
        while self._hooks:
            self._hooks.pop().remove()
        if silent := vars(self).pop("_silent", None):
            self.found += [(stale, "silent") for stale in silent.finish()]
        for stale, _ in self.found:
            self._reported.add(_repeat_key(stale.saved_at(self.graph), stale.write))
        try:
            return self._on_end(self, error, failed_at)
        finally:  # a traceback may keep this object, which must then hold no tensor
            self.found = []
            self.outputs = self._inputs = ()
            vars(self).pop("graph", None)

    def _is_new(self, saved_at: Moment | None, write: Write | None) -> bool:
        return _repeat_key(saved_at, write) not in self._reported


def _has_infinity(gradient: Tensor | None) -> bool:
    return gradient is not None and bool(gradient.isinf().any())


def _repeat_key(saved_at: Moment | None, write: Write | None) -> object:
    """A key that is equal for the same mistake in the next pass of a loop, which then costs no second diagnosis."""
    saving_place = saved_at.stack if saved_at else None
    writing_place = write.moment.stack if write else None
    return saving_place, writing_place
