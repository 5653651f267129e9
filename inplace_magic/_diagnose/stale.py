"""After torch's in-place error: finds every stale save in the graph, and the write that made each one stale."""

from __future__ import annotations

import torch

from .._compat.torch_private import identity_of, run_on_ones, sequence_number, unobserved
from .._record.log import LOG, History, Operand, Write
from .._record.memory import Layout, is_broken_view
from .._record.stacks import Moment
from .live_graph import LiveGraph, moment_of, name_of
from .messages import StaleMessage, read_stale
from .names import Names
from .saves import Spoiled, probing, stale_saves

_MOST_PROBES = 3  # for each line, since a probe runs the node


def find_stale(graph: LiveGraph, raised: StaleMessage, failed_at: Moment | None, names: Names) -> list[Spoiled]:
    """The save that torch raised for, then the rest in the order that backward would reach them."""
    with probing():
        found = [Spoiled.of(graph, n, save) for n in graph.running for save in stale_saves(graph.nodes[n])]
        found = _without_unidentified_repeats(found, graph) + _hidden_by_view_writes(graph)
    found.sort(key=lambda spoiled: -sequence_number(graph.nodes[spoiled.node or 0]))
    same = [s for s in found if s.message == raised and (failed_at is None or graph.moments[s.node or 0] is failed_at)]
    first = same[0] if same else _hidden(_failing_node(graph, failed_at), raised, failed_at)
    found = [first, *(spoiled for spoiled in found if spoiled is not first)]
    for spoiled in found:
        blame(spoiled, graph, names)
    return found


def _without_unidentified_repeats(found: list[Spoiled], graph: LiveGraph) -> list[Spoiled]:
    """Before 2.10, a save cannot be reached once its tensor has stopped being a leaf. A later pass speaks for it."""

    def likeness(spoiled: Spoiled) -> object:
        moment = graph.moments[spoiled.node or 0]
        return moment and moment.stack, spoiled.slot, spoiled.versions and spoiled.versions[1]

    identified = {likeness(spoiled) for spoiled in found if spoiled.saved}
    return [spoiled for spoiled in found if spoiled.saved or likeness(spoiled) not in identified]


def blame(spoiled: Spoiled, graph: LiveGraph, names: Names | None = None) -> None:
    """Find the write that took the tensor past its saved version."""
    if spoiled.versions is None:
        return
    moment = None if spoiled.node is None else graph.moments[spoiled.node]
    writes = spoiled.saved.history.leaving(spoiled.versions[0]) if spoiled.saved else []
    if not writes and spoiled.message and not (spoiled.saved and _has_plain_storage(spoiled)):
        writes = _matching_in_log(spoiled, spoiled.message, moment)
    if len(writes) > 1:  # aliases with version counters of their own
        owner = None if spoiled.root is None else identity_of(spoiled.root)
        after_save = [write for write in writes if moment is None or write.moment.tick >= moment.tick or write.recalled]
        writes = [write for write in writes if write.owner == owner] or after_save
    spoiled.write = writes[0] if writes else _unlogged_write(spoiled, moment, names)


def _has_plain_storage(spoiled: Spoiled) -> bool:
    """Then all its aliases share its history, and a write that is not in there was not logged."""
    root = spoiled.root
    return root is None or (root.layout is torch.strided and type(root) in (torch.Tensor, torch.nn.Parameter))


def _failing_node(graph: LiveGraph, failed_at: Moment | None) -> int | None:
    """Of the nodes that one call made, the one that hides its saves."""
    made = graph.made_at(failed_at) if failed_at else []
    opaque = [n for n in made if name_of(graph.nodes[n]) == "CopySlices" or "Graph" in name_of(graph.nodes[n])]
    return next(iter(opaque or made), None)


def _hidden_by_view_writes(graph: LiveGraph) -> list[Spoiled]:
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


def _hidden(number: int | None, message: StaleMessage, moment: Moment | None) -> Spoiled:
    """A save that only torch's message describes. It may be one of the op's arguments."""
    operands = moment.operands if moment else ()
    written = operands[0] if operands and moment and not moment.is_script else None  # saved only after the write
    fitting = {
        id(operand.history): operand
        for operand in operands
        if operand.layout
        and operand.layout.shape == message.shape
        and message.saved_version == operand.version + (operand is written)
        and _ends_at(operand.history, message.current_version)
    }
    saved = next(iter(fitting.values())) if len(fitting) == 1 else None
    return Spoiled(number, None, saved, versions=(message.saved_version, message.current_version), message=message)


def _ends_at(history: History, version: int) -> bool:
    return bool(history.recent) and history.recent[-1].after == version


def _matching_in_log(spoiled: Spoiled, message: StaleMessage, moment: Moment | None) -> list[Write]:
    """The one logged write that fits everything in the message. With several, we cannot tell."""
    matches = [
        (history, write)
        for history in LOG
        if _ends_at(history, message.current_version)
        for write in history.leaving(message.saved_version)
        if (moment is None or write.moment.tick >= moment.tick) and _fits(history, write, message)
    ]
    if len({write.moment.stack for _, write in matches}) != 1:
        return []
    history, write = matches[0]
    if len(matches) == 1 and spoiled.saved is None:
        is_parameter = write.step is not None
        layout = write.layout if write.layout and write.layout.shape == message.shape else None
        spoiled.saved = Operand(history, message.saved_version, layout, is_parameter, bool(message.producer))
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


def _unlogged_write(spoiled: Spoiled, moment: Moment | None, names: Names | None) -> Write | None:
    if moment is None or spoiled.versions is None:
        return None
    saved_version, current_version = spoiled.versions
    writer = _tracked_writer(spoiled, moment, names, current_version - saved_version)
    if writer is None and _never_left_script(spoiled, moment):
        writer = ("TorchScript", moment)
    if writer is None:
        return None
    op, when = writer
    return Write(when.tick, when, op, saved_version, current_version, 0, torch.float32, None)


def _tracked_writer(spoiled: Spoiled, moment: Moment, names: Names | None, writes: int) -> tuple[str, Moment] | None:
    """A write that autograd tracked became the tensor's node. Trust that only if it accounts for every version."""
    aliases = names.sharing(spoiled.saved.history.key) if names and spoiled.saved else []
    for tensor in [spoiled.root, *aliases]:
        node, writers = None if tensor is None or is_broken_view(tensor) else tensor.grad_fn, []
        while node is not None and (made := moment_of(node)) and made.tick > moment.tick:
            writers.append((name_of(node), made))
            node = node.next_functions[0][0] if node.next_functions else None
        if len(writers) == writes:
            return writers[-1]
    return None


def _never_left_script(spoiled: Spoiled, moment: Moment) -> bool:
    """An intermediate result that a script neither took nor returned can only have been written inside it."""
    if not (moment.is_script and spoiled.saved and spoiled.message and spoiled.message.producer):
        return False
    return not spoiled.saved.is_parameter and all(o.history is not spoiled.saved.history for o in moment.operands)
