"""Follows one backward call, collecting the stale saves that it meets without failing."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..._compat.torch_private import Node, is_custom, revive, sequence_number, unobserved, without_torch_function
from ..._facts import Status
from ..._record.reader import BackwardCall, History, Kept, Moment, Opaque, Packed, Reader, Write, moment_of, probing
from ..._util.deep_graphs import unpacking_node
from ..._util.tensors import version_or_none
from ..graph.live_graph import LiveGraph
from ..graph.saved_tensors import Save, StaleTensor, read_saves
from ..graph.torch_messages import Versions, read_stale
from ..overwrites.blame import blame
from ..overwrites.gradient_effect import effect_on_gradient, memory_states
from ..overwrites.silent import Change, find_change
from .graph_snapshot import SoundSaves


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

    def look_for_silent_writes(self) -> None:
        """Hook each node that holds a changed save. It is a finding only if the node runs and its gradient differs."""
        graph = self.graph
        safe_after = self._reader.safe_after()
        with probing():
            for number in graph.running:
                made = graph.moments[number]
                saved_at = made.tick if made else self._reader.started
                if saved_at <= safe_after or (made and made.reads_numpy):
                    self._hook_changed_saves(number, saved_at)

    def _hook_changed_saves(self, number: int, saved_at: int) -> None:
        node, made = self.graph.nodes[number], self.graph.moments[number]
        for save in read_saves(node):
            assert save.tensor is not None
            change = find_change(self._reader, save.tensor, node, made=made, saved_at=saved_at, now=self.call.moment)
            if change and self._is_new(made, change.write):
                judge = functools.partial(self._judge, number, save, change)
                self._hooks.append(node.register_prehook(judge))

    def _judge(self, number: int, save: Save, change: Change, gradients: Sequence[Tensor | None]) -> None:
        """Report a changed save, unless the node that is about to run gives the same gradient either way."""
        with self._reader.internal_errors.contained(), without_torch_function():
            try:
                error = effect_on_gradient(self.graph.nodes[number], gradients, change)
            except Opaque:  # as below, but under `--keep-going`
                return
            except RuntimeError as failure:
                if read_stale(failure):  # another of the node's saves is stale, and torch is about to say so
                    return
                error = None
            if error == 0:
                return
            stale = StaleTensor.of(self._reader, self.graph, number, save)
            stale.write = change.write
            if change.old_values is not None and error is not None and math.isfinite(error):
                stale.gradient_error = error
            self.found.append((stale, "silent"))
            if is_custom(self.graph.nodes[number]):
                self._withdraw_if_passed_through(stale, number, gradients)

    def _withdraw_if_passed_through(self, stale: StaleTensor, number: int, gradients: Sequence[Tensor | None]) -> None:
        """A straight-through Function hands on the very gradient that it gets, whatever it has saved."""
        given = memory_states(gradients)

        def withdraw(results: Sequence[Tensor | None], _: object) -> None:
            with self._reader.internal_errors.contained(), without_torch_function():
                if memory_states(results) <= given:
                    self.found = [each for each in self.found if each[0] is not stale]

        self._hooks.append(self.graph.nodes[number].register_hook(withdraw))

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
            only_passes_it_on = any(map(_has_infinity, given))
            source = self.infinity_from.get(number) if only_passes_it_on else number
            if source is None:
                return
            for result, (following, _) in zip(results, self.graph.nodes[number].next_functions, strict=False):
                if following is not None and _has_infinity(result):
                    self.infinity_from.setdefault(self.graph.index[following], source)

    def unpacked(self, packed: Packed, tensor: Tensor) -> None:
        """Check what the program's hooks have handed to backward: the original tensor, or a recomputed one."""
        history = self._reader.history_of(tensor)
        if history is None or (node := unpacking_node()) is None:
            return
        saved_at = _packed_at(packed, history)
        if saved_at is None:
            return
        change = find_change(self._reader, tensor, node, made=None, saved_at=saved_at, now=self.call.moment)
        if change is None or not self._is_new(moment_of(node), change.write):
            return
        write, version = change.write, packed.saved.version
        stale = StaleTensor(
            node=self.graph.index.get(node),
            slot=_slot(node, packed.made_by),
            saved=replace(packed.saved, history=history),
            versions=Versions(saved=version, current=version if write.route else max(version, write.after)),
            write=write,
        )
        self.found.append((stale, "silent"))

    def read_copy(self, kept: Kept) -> None:
        """Check the version in torch's place, as backward reads the copy that `--keep-going` made."""
        current, node = version_or_none(kept.alias), unpacking_node()
        if current is None or current == kept.saved.version or node is None:
            return
        stale = StaleTensor(
            node=self.graph.index.get(node),
            slot=_slot(node, kept.made_by),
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


def _packed_at(packed: Packed, history: History) -> int | None:
    """The tick at which hooks packed the tensor with this history. A recomputed one has been packed anew."""
    if history is packed.saved.history:
        return packed.tick
    if history.packed_at is None:
        return None
    return history.packed_at.get(packed.saved.version)


def _slot(node: Node, made_by: int | None) -> str | None:
    """Which of a node's saves a hook is handling. Hooks are not told, so only a node's own result can be known."""
    return "result" if made_by == sequence_number(node) else None


def _has_infinity(gradient: Tensor | None) -> bool:
    return gradient is not None and bool(gradient.isinf().any())


def _repeat_key(saved_at: Moment | None, write: Write | None) -> object:
    """A key that is equal for the same mistake in the next pass of a loop, which then costs no second diagnosis."""
    saving_place = saved_at.stack if saved_at else None
    writing_place = write.moment.stack if write else None
    return saving_place, writing_place
