"""Looks for silent overwrites in one backward call. A save is judged when its node runs, by what it holds by then."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from ..._compat.torch_nodes import VIEW_WRITE
from ..._compat.torch_private import (
    Node,
    identity_of,
    is_custom,
    save_slots,
    sequence_number,
    without_dispatch_modes,
    without_torch_function,
)
from ..._record.reader import BackwardCall, History, Moment, Opaque, Packed, Reader, Write, moment_of, probing
from ..._util.snapshots import Elements
from ..._util.tensors import root_of
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import Save, StaleTensor, has_hooked_saves, read_saves
from ..graph.torch_messages import Versions, read_stale
from ..overwrites.gradient_effect import effect_on_gradient
from ..overwrites.recomputed import SteppedParameters, latest_step, leads_to_a_save
from ..overwrites.shadow_run import ShadowRun
from ..overwrites.silent import Change, find_change

_Gradients = Sequence[Tensor | None]


class _Candidate(NamedTuple):
    """Memory that a node may read, and the tick since which it must not have changed."""

    elements: Elements
    needed_since: int
    describe: Callable[[], StaleTensor]


@dataclass
class _Run:
    """What is known of a node between its start and its end."""

    shadow: ShadowRun | None  # for a custom Function
    unpacked: list[Packed] = field(default_factory=list)
    undecided: list[tuple[StaleTensor, Change]] = field(default_factory=list)


class SilentWatch:
    """The hooks on the nodes whose saves may have changed without torch noticing."""

    def __init__(
        self,
        reader: Reader,
        call: BackwardCall,
        walk: Callable[[], LiveGraph],
        is_new: Callable[[Moment | None, Write | None], bool],
    ) -> None:
        """`walk` gives the graph, which most calls go without. `is_new` is false for a mistake that is known."""
        self._reader = reader
        self._call = call
        self._walk = walk
        self._is_new = is_new
        self._found: list[StaleTensor] = []
        self._unsaved_parameters: list[StaleTensor] = []
        self._hooks: dict[int, tuple[Any, Any]] = {}  # by the number of a node
        self._runs: dict[Node, _Run] = {}
        self._watches_all = False

    @functools.cached_property
    def _graph(self) -> LiveGraph:
        return self._walk()

    @functools.cached_property
    def _latest_step(self) -> int:
        return latest_step(self._reader)

    @functools.cached_property
    def _stepped(self) -> SteppedParameters:
        return SteppedParameters(self._reader, self._graph)

    def watch_exposed_nodes(self) -> None:
        """Hook each node that holds a save which some write may have reached since."""
        moments, started = self._graph.moments, self._reader.started
        safe_after = math.inf if self._call.recomputes else self._reader.safe_after()
        with probing():
            for number in self._graph.running:
                made = moments[number]
                if made is not None and made.reads_numpy:
                    # No mode would see what a hook writes through NumPy.
                    is_exposed = self._reader.has_tensor_hooks or self._is_exposed(number)
                else:
                    is_exposed = (started if made is None else made.tick) <= safe_after and self._is_exposed(number)
                if is_exposed:
                    self._watch(number)
            if self._call.recomputes:
                self._compare_unsaved_parameters()

    def watch_all_nodes(self) -> None:
        """Hook every node with a save, since the backward itself is writing to saved memory."""
        if self._watches_all:
            return
        self._watches_all = True
        graph = self._graph
        for number in graph.running:
            if save_slots(graph.nodes[number]) or self._is_view_write(number):
                self._watch(number)

    def note_given(self, node: Node, saved: Tensor, given: Tensor) -> None:
        """Note what an unpack hook gives a node for a save."""
        run = self._runs.get(node)
        if run and run.shadow:
            run.shadow.add_save(saved, given)

    def unpacked(self, node: Node, packed: Packed, tensor: Tensor) -> None:
        """Check what the program's hooks have handed to a node: the original tensor, or a recomputed one."""
        run = self._runs.get(node)
        if run and not run.shadow:
            packed.unpacked = tensor
            run.unpacked.append(packed)

        history = self._reader.history_of(tensor)
        is_recomputed = history is not None and history is not packed.saved.history and history.packed_at
        if is_recomputed and self._latest_step > packed.tick:
            self._note_stepped_parameters(packed)
        if history is None or (saved_at := _packed_at(packed, history)) is None:
            return
        change = self._change(node, None, Elements.of(tensor), saved_at)
        if change is None:
            return
        write, version = change.write, packed.saved.version
        stale = StaleTensor(
            node=self._graph.index.get(node),
            slot=slot_of(node, packed.made_by),
            saved=replace(packed.saved, history=history),
            versions=Versions(saved=version, current=version if write.route else max(version, write.after)),
        )
        self._suspect(stale, change, run)

    def finish(self) -> list[StaleTensor]:
        """Take the hooks off, and return the saves that have been found overwritten."""
        for hooks in self._hooks.values():
            for hook in hooks:
                hook.remove()
        for run in self._runs.values():  # those that raised
            _let_go(run)
        if self._found:
            return sorted(self._found, key=lambda stale: stale.is_unconfirmed)
        return self._unsaved_parameters

    def _watch(self, number: int) -> None:
        if number not in self._hooks:
            node = self._graph.nodes[number]
            starts = node.register_prehook(functools.partial(self._node_starts, number))
            self._hooks[number] = starts, node.register_hook(functools.partial(self._node_ended, number))

    def _is_view_write(self, number: int) -> bool:
        return name_of(self._graph.nodes[number]) == VIEW_WRITE

    def _saved_at(self, number: int) -> int:
        return self._graph.tick(number) or self._reader.started

    def _is_exposed(self, number: int) -> bool:
        if has_hooked_saves(self._graph.nodes[number]):
            return True
        now = self._call.moment
        candidates = self._candidates(number)
        return any(self._reader.escapes_after(each.needed_since, each.elements, now) for each in candidates)

    def _candidates(self, number: int) -> Iterator[_Candidate]:
        """A node's saves. That of a write to a view hides them, so there the op's arguments stand in."""
        graph, saved_at = self._graph, self._saved_at(number)
        for save in read_saves(graph.nodes[number]):
            assert save.tensor is not None
            describe = functools.partial(StaleTensor.of, self._reader, graph, number, save)
            yield self._recomputed(save.tensor, describe) or _Candidate(Elements.of(save.tensor), saved_at, describe)

        made = graph.moments[number]
        if made is None or not made.operands or not self._is_view_write(number):
            return
        for argument in made.operands:
            operand = self._reader.followed(argument, saved_at)
            if elements := self._reader.written_elements(operand, saved_at, self._call.moment):
                versions = Versions(saved=operand.version, current=operand.version)
                describe = functools.partial(StaleTensor, node=number, saved=operand, versions=versions)
                yield _Candidate(elements, saved_at, describe)

    def _recomputed(self, tensor: Tensor, describe: Callable[[], StaleTensor]) -> _Candidate | None:
        """For a parameter in a recomputed graph. It must hold the values that the first forward read."""
        parameters = self._call.recomputes.parameters if self._call.recomputes else None
        if not parameters:
            return None
        leaf = self._graph.leaf_holding(tensor)  # under `--keep-going` a save has lost its base
        identity = identity_of(root_of(tensor) if leaf is None else leaf)
        if identity not in parameters:
            return None
        return _Candidate(Elements.of(tensor)._replace(identity=identity), parameters[identity].tick, describe)

    def _compare_unsaved_parameters(self) -> None:
        """Note each changed parameter, such as a bias, that went into values which the recomputed graph has saved."""
        graph = self._graph
        for number, leaf in graph.leaves.items():
            for user in graph.users[number][:1]:
                describe = functools.partial(StaleTensor.of, self._reader, graph, user, Save("parameter", leaf))
                candidate = self._recomputed(leaf, describe)
                change = candidate and self._change(graph.nodes[user], None, candidate.elements, candidate.needed_since)
                if change and leads_to_a_save(graph, user):
                    self._unsaved_parameters.append(_blamed(describe(), change.write))

    def _note_stepped_parameters(self, packed: Packed) -> None:
        """The same for a save that a non-reentrant checkpoint has recomputed."""
        for user, leaf, write in self._stepped.behind(packed):
            if self._is_new(self._graph.moments[user], write):
                stale = StaleTensor.of(self._reader, self._graph, user, Save("parameter", leaf))
                self._unsaved_parameters.append(_blamed(stale, write))

    def _change(self, node: Node, made: Moment | None, elements: Elements, since: int) -> Change | None:
        """How some memory has changed since a tick, unless that mistake is known."""
        now = self._call.moment
        if self._reader.has_tensor_hooks:  # NumPy's memory is compared once for each moment
            now = replace(now, tick=self._reader.now())
        change = find_change(self._reader, elements, node, made=made, saved_at=since, now=now)
        return change if change and self._is_new(moment_of(node), change.write) else None

    def _node_starts(self, number: int, gradients: _Gradients) -> None:
        with self._reader.internal_errors.contained(), without_torch_function(), without_dispatch_modes(), probing():
            node, made = self._graph.nodes[number], self._graph.moments[number]
            run = self._runs[node] = _Run(ShadowRun(node, gradients) if is_custom(node) else None)
            if run.shadow:
                run.shadow.add_inputs(save.tensor for save in read_saves(node))
            changed = [
                (candidate, change)
                for candidate in self._candidates(number)
                if (change := self._change(node, made, candidate.elements, candidate.needed_since))
            ]
            for candidate, change in changed:
                self._suspect(candidate.describe(), change, run)
            if not run.shadow:
                self._decide(node, gradients, run)

    def _node_ended(self, number: int, results: _Gradients, gradients: _Gradients) -> None:
        with self._reader.internal_errors.contained(), without_torch_function():
            node = self._graph.nodes[number]
            run = self._runs.pop(node, None)
            if run is None:  # it was hooked as it ran
                return
            try:
                if run.shadow is None:
                    self._decide(node, gradients, run)
                elif run.undecided:
                    error = run.shadow.finish(results)
                    for stale, change in run.undecided:
                        self._settle(stale, change, error)
            finally:
                _let_go(run)

    def _suspect(self, stale: StaleTensor, change: Change, run: _Run | None) -> None:
        """Keep a changed save as an unconfirmed finding, until its effect on the gradient is known."""
        self._found.append(_blamed(stale, change.write))
        if run:
            run.undecided.append((stale, change))
        if run and run.shadow:
            run.shadow.add_change(change)

    def _decide(self, node: Node, gradients: _Gradients, run: _Run) -> None:
        """Run one of torch's own nodes on the old values and on the new, for each of its changed saves."""
        while run.undecided:
            stale, change = run.undecided.pop(0)
            try:
                error = effect_on_gradient(node, gradients, change)
            except Opaque:  # another of its saves is stale, under `--keep-going`
                error = 0
            except RuntimeError as failure:
                error = 0 if read_stale(failure) else None  # torch is about to raise for another of its saves
            self._settle(stale, change, error)

    def _settle(self, stale: StaleTensor, change: Change, error: float | None) -> None:
        if error == 0:
            self._found = [each for each in self._found if each is not stale]
        elif error is not None:
            stale.is_unconfirmed = False
            if change.old_values is not None and math.isfinite(error):
                stale.gradient_error = error


def slot_of(node: Node, made_by: int | None) -> str | None:
    """Which of a node's saves a hook is handling. Hooks are not told, so only a node's own result can be known."""
    return "result" if made_by == sequence_number(node) else None


def _blamed(stale: StaleTensor, write: Write) -> StaleTensor:
    """The save, with the write that changed it, and as yet unconfirmed."""
    stale.write = write
    stale.is_unconfirmed = True
    if write.route is None and write.before < stale.versions.saved:  # it was saved again by a recomputation
        stale.versions = stale.versions._replace(saved=write.before)
    return stale


def _let_go(run: _Run) -> None:
    for packed in run.unpacked:
        packed.unpacked = None


def _packed_at(packed: Packed, history: History) -> int | None:
    """The tick at which hooks packed the tensor with this history. A recomputed one has been packed anew."""
    if history is packed.saved.history:
        return packed.tick
    if history.packed_at is None:
        return None
    return history.packed_at.get(packed.saved.version)
