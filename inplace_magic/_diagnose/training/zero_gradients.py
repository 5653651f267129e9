"""The note for parameters whose only way to the loss is through an op such as `round`, whose gradient is zero."""

from __future__ import annotations

from ..._compat import torch_nodes
from ..._facts import Note, Site
from ..._record.reader import CallStack
from ..._source.calls import repeatable_input
from ..._util.graphs import reachable
from ..sites.sites import Sources
from ..sites.user_lines import lines_of
from .histories import LossGraph, ParameterHistory
from .layers import describe_layers
from .record import TrainingRecord


def zero_gradient_notes(record: TrainingRecord, sources: Sources) -> list[Note]:
    if not any(history.has_only_zeros for history in record.parameters.all()):
        return []
    losses = record.losses
    flat = {loss: _flat_nodes(loss.graph) for loss in losses}
    reached = {loss: reachable(loss.graph.roots, loss.graph.inputs, stops=flat[loss]) for loss in losses}
    settled: set[ParameterHistory] = set()  # those with another way to a loss, or with a note already
    for loss in losses:
        settled.update(history for number, history in loss.graph.leaves.items() if number in reached[loss])

    notes = []
    for loss in losses:
        graph = loss.graph
        by_place = {stack: op for number, (op, stack) in flat[loss].items() if number in reached[loss]}
        for stack, op in by_place.items():
            behind = reachable((number for number, (_, at) in flat[loss].items() if at is stack), graph.inputs)
            leaves = [history for number, history in reversed(graph.leaves.items()) if number in behind]
            idle = [history for history in leaves if history not in settled and history.has_only_zeros]
            if not any(history.label for history in idle):
                continue
            settled.update(idle)
            note = Note(
                kind="no_gradient",
                site=sources.of(stack),
                cause="zero",
                parameters=describe_layers(idle, record),
                backward=sources.of(loss.stack),
                op=op,
                operand=_operand(op, stack, sources.of(stack)),
            )
            notes.append(note)
    return notes


def _operand(op: str, stack: CallStack, site: Site | None) -> str | None:
    """The source of the op's input, if the user's own line calls the op, and the input is safe to evaluate again."""
    line = next(iter(lines_of(stack, tick=0)), None)
    if line is None or site is None or site.library or site.in_layer:
        return None
    return repeatable_input(line.expression, op)


def _flat_nodes(graph: LossGraph) -> dict[int, tuple[str, CallStack]]:
    """The nodes whose gradient is always zero, each with its op and its place."""
    return {
        number: (torch_nodes.FLAT_OPS[name], moment.stack)
        for number, (name, _) in enumerate(graph.outlines)
        if name in torch_nodes.FLAT_OPS and (moment := graph.moments[number])
    }
