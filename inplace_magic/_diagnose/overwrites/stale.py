"""After torch's in-place error: finds every stale save in the graph."""

from __future__ import annotations

from collections import Counter

from ..._compat import torch_nodes
from ..._compat.torch_private import run_on_ones, sequence_number, unobserved
from ..._record.reader import CallStack, Moment, Operand, Reader, probing
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import StaleTensor, stale_saves
from ..graph.torch_messages import StaleMessage, read_stale
from ..names.names import Names
from .blame import blame
from .broken_views import broken_saves

_MOST_PROBES = 3  # for each line, since a probe runs the node


def find_stale(
    reader: Reader, graph: LiveGraph, raised: StaleMessage | None, failed_at: Moment | None, names: Names
) -> list[StaleTensor]:
    """The stale saves with their writes: the one that torch raised for, then the rest as backward would meet them."""
    found = []
    with probing():
        for number in graph.running:
            for save in stale_saves(graph.nodes[number]):
                found.append(StaleTensor.of(reader, graph, number, save))
        found = _without_unidentified_repeats(found, graph)
        found += _hidden_by_view_writes(graph)
    found.sort(key=lambda stale: -sequence_number(graph.nodes[stale.node or 0]))

    if raised:
        first = _raised_for(found, graph, raised, failed_at)
        found = [first, *(stale for stale in found if stale is not first)]
    for stale in found:
        blame(reader, stale, graph, names)
    return found


def find_broken(reader: Reader, graph: LiveGraph, names: Names) -> list[StaleTensor]:
    """The stale saves, where backward has stopped at one of a view that torch forbids writing to; else none."""
    with probing():
        broken = broken_saves(reader, graph)
    if not broken:
        return []
    for stale in broken:
        blame(reader, stale, graph, names)
    broken.sort(key=lambda stale: -sequence_number(graph.nodes[stale.node or 0]))
    return broken + find_stale(reader, graph, None, None, names)


def _raised_for(
    found: list[StaleTensor], graph: LiveGraph, raised: StaleMessage, failed_at: Moment | None
) -> StaleTensor:
    """The save that torch's error is about. It is not among those found if its node hides its saves."""
    for stale in found:
        if stale.message == raised and (failed_at is None or stale.saved_at(graph) is failed_at):
            return stale
    for stale in found if failed_at is None else ():
        if _is_written_again(stale, raised):
            return stale
    return _hidden_save(_failing_node(graph, failed_at), raised, failed_at)


def _is_written_again(stale: StaleTensor, raised: StaleMessage) -> bool:
    """Whether a save fits a message but for later writes, which cells may have made since an unchecked error."""
    saved, current = raised.versions
    return stale.shape == raised.shape and stale.versions.saved == saved and stale.versions.current > current


def _without_unidentified_repeats(found: list[StaleTensor], graph: LiveGraph) -> list[StaleTensor]:
    """The saves, less those of unknown tensors for which another pass through the same line can speak.

    Before torch 2.10, a save cannot be reached once its tensor has stopped being a leaf.
    """

    def likeness(stale: StaleTensor) -> object:
        moment = stale.saved_at(graph)
        place = moment.stack if moment else None
        return place, stale.slot, stale.versions.current

    identified = {likeness(stale) for stale in found if stale.saved}
    return [stale for stale in found if stale.saved or likeness(stale) not in identified]


def _failing_node(graph: LiveGraph, failed_at: Moment | None) -> int | None:
    """Of the nodes that one call made, the one that hides its saves; failing that, the first to run."""
    if failed_at is None:
        return None
    made = graph.made_at(failed_at)
    for number in made:
        if torch_nodes.hides_its_saves(name_of(graph.nodes[number])):
            return number
    return made[0] if made else None


def _hidden_by_view_writes(graph: LiveGraph) -> list[StaleTensor]:
    """The stale saves inside CopySlices, which wraps the node of a write to a view. Only running it shows them."""
    view_writes = {}
    for number in graph.running:
        moment = graph.moments[number]
        if moment and moment.operands and name_of(graph.nodes[number]) == torch_nodes.VIEW_WRITE:
            view_writes[number] = moment

    found = []
    probes: Counter[CallStack] = Counter()
    for number in graph.in_running_order(view_writes):
        moment = view_writes[number]
        if not _is_any_written_since(moment.operands) or probes[moment.stack] >= _MOST_PROBES:
            continue
        probes[moment.stack] += 1
        try:
            with unobserved():
                run_on_ones(graph.nodes[number])
        except Exception as error:
            if message := read_stale(error):
                found.append(_hidden_save(number, message, moment))
    return found


def _is_any_written_since(operands: tuple[Operand, ...]) -> bool:
    """Whether an argument of an in-place op has been written to since, not counting that op's own write."""
    target, *others = operands
    if target.history.leaving(target.version + 1):
        return True
    return any(operand.history.leaving(operand.version) for operand in others)


def _hidden_save(number: int | None, message: StaleMessage, moment: Moment | None) -> StaleTensor:
    """A save that only torch's message describes."""
    saved = _described_operand(message, moment) if moment else None
    return StaleTensor(node=number, saved=saved, versions=message.versions, message=message)


def _described_operand(message: StaleMessage, moment: Moment) -> Operand | None:
    """The argument of an op that fits the message, if all that do are in one storage."""
    fitting = {}
    for position, operand in enumerate(moment.operands):
        if operand.layout is None or operand.layout.shape != message.shape:
            continue
        is_saved_after_write = position == 0 and not moment.is_script
        saved_version = operand.version + 1 if is_saved_after_write else operand.version
        if saved_version == message.versions.saved and operand.history.ends_at(message.versions.current):
            fitting[id(operand.history)] = operand
    return next(iter(fitting.values())) if len(fitting) == 1 else None
