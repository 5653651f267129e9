"""After torch's in-place error: finds every stale save in the graph, and the write that made each one stale."""

from __future__ import annotations

import torch

from .._compat.torch_private import identity_of, run_on_ones, sequence_number, unobserved
from .._record.reader import (
    History,
    Moment,
    Operand,
    Reader,
    Write,
    probing,
)
from .._util.tensors import Layout, is_broken_view
from .live_graph import LiveGraph, moment_of, name_of
from .names import Names
from .saved_tensors import StaleTensor, stale_saves
from .torch_messages import StaleMessage, read_stale

_MOST_PROBES = 3  # for each line, since a probe runs the node


def find_stale(
    reader: Reader, graph: LiveGraph, raised: StaleMessage, failed_at: Moment | None, names: Names
) -> list[StaleTensor]:
    """The save that torch raised for, then the rest in the order that backward would reach them."""
    with probing():
        found = [StaleTensor.of(reader, graph, n, save) for n in graph.running for save in stale_saves(graph.nodes[n])]
        found = _without_unidentified_repeats(found, graph) + _hidden_by_view_writes(graph)
    found.sort(key=lambda stale_tensor: -sequence_number(graph.nodes[stale_tensor.node or 0]))
    same = [s for s in found if s.message == raised and (failed_at is None or graph.moments[s.node or 0] is failed_at)]
    first = same[0] if same else _hidden(_failing_node(graph, failed_at), raised, failed_at)
    found = [first, *(stale_tensor for stale_tensor in found if stale_tensor is not first)]
    for stale_tensor in found:
        blame(reader, stale_tensor, graph, names)
    return found


def _without_unidentified_repeats(found: list[StaleTensor], graph: LiveGraph) -> list[StaleTensor]:
    """Before 2.10, a save cannot be reached once its tensor has stopped being a leaf. A later pass speaks for it."""

    def likeness(stale_tensor: StaleTensor) -> object:
        moment = graph.moments[stale_tensor.node or 0]
        return moment and moment.stack, stale_tensor.slot, stale_tensor.versions and stale_tensor.versions[1]

    identified = {likeness(stale_tensor) for stale_tensor in found if stale_tensor.saved}
    return [stale_tensor for stale_tensor in found if stale_tensor.saved or likeness(stale_tensor) not in identified]


def blame(reader: Reader, stale_tensor: StaleTensor, graph: LiveGraph, names: Names | None = None) -> None:
    """Find the write that took the tensor past its saved version."""
    if stale_tensor.versions is None:
        return
    moment = None if stale_tensor.node is None else graph.moments[stale_tensor.node]
    writes = stale_tensor.saved.history.leaving(stale_tensor.versions[0]) if stale_tensor.saved else []
    if not writes and stale_tensor.message and not (stale_tensor.saved and _has_plain_storage(stale_tensor)):
        writes = _matching_in_log(reader, stale_tensor, stale_tensor.message, moment)
    if len(writes) > 1:  # aliases with version counters of their own
        owner = None if stale_tensor.root is None else identity_of(stale_tensor.root)
        after_save = [write for write in writes if moment is None or write.moment.tick >= moment.tick or write.recalled]
        writes = [write for write in writes if write.owner == owner] or after_save
    stale_tensor.write = writes[0] if writes else _unlogged_write(stale_tensor, moment, names)


def _has_plain_storage(stale_tensor: StaleTensor) -> bool:
    """Then all its aliases share its history, and a write that is not in there was not logged."""
    root = stale_tensor.root
    return root is None or (root.layout is torch.strided and type(root) in (torch.Tensor, torch.nn.Parameter))


def _failing_node(graph: LiveGraph, failed_at: Moment | None) -> int | None:
    """Of the nodes that one call made, the one that hides its saves."""
    made = graph.made_at(failed_at) if failed_at else []
    opaque = [n for n in made if name_of(graph.nodes[n]) == "CopySlices" or "Graph" in name_of(graph.nodes[n])]
    return next(iter(opaque or made), None)


def _hidden_by_view_writes(graph: LiveGraph) -> list[StaleTensor]:
    """CopySlices wraps the node of a write to a view. Only running it shows whether that node's saves are stale."""
    suspects = [
        number
        for number in graph.running
        if (moment := graph.moments[number]) and moment.operands and name_of(graph.nodes[number]) == "CopySlices"
    ]
    found = []
    probes: dict[object, int] = {}
    for number in graph.in_running_order(suspects):
        moment = graph.moments[number]
        assert moment is not None
        target, *others = moment.operands
        written = target.history.leaving(target.version + 1) or any(o.history.leaving(o.version) for o in others)
        if not written or probes.get(moment.stack, 0) >= _MOST_PROBES:
            continue
        probes[moment.stack] = probes.get(moment.stack, 0) + 1
        try:
            with unobserved():
                run_on_ones(graph.nodes[number])
        except Exception as error:
            found += [_hidden(number, message, moment)] if (message := read_stale(error)) else []
    return found


def _hidden(number: int | None, message: StaleMessage, moment: Moment | None) -> StaleTensor:
    """A save that only torch's message describes. It may be one of the op's arguments."""
    operands = moment.operands if moment else ()
    written = operands[0] if operands and moment and not moment.is_script else None  # saved only after the write
    fitting = {
        id(operand.history): operand
        for operand in operands
        if operand.layout
        and operand.layout.shape == message.shape
        and message.saved_version == operand.version + (operand is written)
        and operand.history.ends_at(message.current_version)
    }
    saved = next(iter(fitting.values())) if len(fitting) == 1 else None
    return StaleTensor(number, None, saved, versions=(message.saved_version, message.current_version), message=message)


def _matching_in_log(
    reader: Reader, stale_tensor: StaleTensor, message: StaleMessage, moment: Moment | None
) -> list[Write]:
    """The one logged write that fits everything in the message. With several, we cannot tell."""
    matches = [
        (history, write)
        for history in reader.histories()
        if history.ends_at(message.current_version)
        for write in history.leaving(message.saved_version)
        if (moment is None or write.moment.tick >= moment.tick) and _fits(history, write, message)
    ]
    if len({write.moment.stack for _, write in matches}) != 1:
        return []
    history, write = matches[0]
    if len(matches) == 1 and stale_tensor.saved is None:
        is_parameter = write.step is not None
        layout = write.layout if write.layout and write.layout.shape == message.shape else None
        stale_tensor.saved = Operand(history, message.saved_version, layout, is_parameter, bool(message.producer))
    return [write]


def _fits(history: History, write: Write, message: StaleMessage) -> bool:
    if message.shape is None:
        return False
    if write.layout is not None and sorted(write.layout.shape) == sorted(message.shape):
        return True
    memory = history.memory()
    if isinstance(memory, torch.Tensor):
        return memory.shape == message.shape
    return memory is not None and memory.nbytes() == Layout(0, message.shape, ()).size * write.dtype.itemsize


def _unlogged_write(stale_tensor: StaleTensor, moment: Moment | None, names: Names | None) -> Write | None:
    if moment is None or stale_tensor.versions is None:
        return None
    saved_version, current_version = stale_tensor.versions
    writer = _tracked_writer(stale_tensor, moment, names, current_version - saved_version)
    if writer is None and _never_left_script(stale_tensor, moment):
        writer = ("TorchScript", moment)
    if writer is None:
        return None
    op, when = writer
    return Write(when.tick, when, op, saved_version, current_version, 0, torch.float32, None)


def _tracked_writer(
    stale_tensor: StaleTensor, moment: Moment, names: Names | None, writes: int
) -> tuple[str, Moment] | None:
    """A write that autograd tracked became the tensor's node. Trust that only if it accounts for every version."""
    aliases = names.sharing(stale_tensor.saved.history.key) if names and stale_tensor.saved else []
    for tensor in [stale_tensor.root, *aliases]:
        node, writers = None if tensor is None or is_broken_view(tensor) else tensor.grad_fn, []
        while node is not None and (made := moment_of(node)) and made.tick > moment.tick:
            writers.append((name_of(node), made))
            node = node.next_functions[0][0] if node.next_functions else None
        if len(writers) == writes:
            return writers[-1]
    return None


def _never_left_script(stale_tensor: StaleTensor, moment: Moment) -> bool:
    """An intermediate result that a script neither took nor returned can only have been written inside it."""
    if not (moment.is_script and stale_tensor.saved and stale_tensor.message and stale_tensor.message.producer):
        return False
    return not stale_tensor.saved.is_parameter and all(
        o.history is not stale_tensor.saved.history for o in moment.operands
    )
