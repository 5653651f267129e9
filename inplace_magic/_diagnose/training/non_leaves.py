"""The note on a tensor that is expected to get a gradient, and gets none because an op has computed it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import FrameType

from torch import Tensor
from torch.nn import Parameter

from ..._compat import torch_nodes
from ..._compat.torch_private import Node, leaf_of
from ..._facts import Note, Parameters
from ..._record.reader import CallStack, Reader, moment_of, running_frames
from ..._source.spelling import compares_with_none, reads_a_gradient
from ..._util.tensors import is_leaf, parameters_of
from ..._util.tracebacks import entries_of
from ..backward.monitor import BackwardMonitor
from ..graph.live_graph import name_of
from ..names.assignments import assignment_of
from ..names.names import Names
from ..sites.scopes import locals_of
from ..sites.sites import Sources
from ..sites.user_lines import first_line
from .histories import ParameterHistory
from .record import TrainingRecord

_REFUSED = "can't optimize a non-leaf Tensor"
_MOST_OPS = 6  # between a leaf and the tensor that is kept in its place
_MOST_READS = 8


class NonLeaves:
    """Finds such tensors where their `.grad` is read, where an optimizer refuses one, and in the graph of a loss."""

    def __init__(self, record: TrainingRecord, sources: Sources) -> None:
        self._record = record
        self._sources = sources
        self._reads: set[object] = set()
        self._certain: list[Note] = []
        self._in_losses: list[tuple[ParameterHistory, Note]] = []  # each with the leaf that gets the gradient

    def gradient_read(self, tensor: Tensor, stack: CallStack) -> None:
        """After the program has read the `.grad` of a tensor that is no leaf."""
        made = moment_of(tensor.grad_fn) if tensor.grad_fn else None
        read = stack, made.stack if made else tuple(tensor.shape)  # a loop may read those of several tensors
        is_before_backward = made is not None and not self._record.losses
        if is_before_backward or read in self._reads or len(self._reads) >= _MOST_READS:
            return
        self._reads.add(read)
        note = self._note(tensor, Names.in_frames(running_frames()), stack)
        line = first_line(stack, tick=0)
        expects_none = note.cause == "intermediate" and line is not None and compares_with_none(line.statement)
        if not expects_none:
            self._certain.append(replace(note, read=self._sources.of(stack)))

    def look_at_error(self, error: BaseException, reader: Reader) -> None:
        """An optimizer refuses a tensor that is no leaf. Its innermost frame has that tensor in a variable."""
        if type(error) is not ValueError or error.args != (_REFUSED,) or error.__traceback__ is None:
            return
        frames = [entry.tb_frame for entry in reversed(entries_of(error))]
        refused = [each for each in locals_of(frames[0]).values() if isinstance(each, Tensor) and not is_leaf(each)]
        if refused:
            stack = reader.stack_of(error)
            note = self._note(refused[0], Names.in_frames(frames), stack, frames)
            self._certain.append(replace(note, step=self._sources.of(stack)))

    def look_at_loss(self, monitor: BackwardMonitor, names: Names) -> None:
        """Look for what a model keeps in place of a parameter, as after `nn.Parameter(...) * 0.1`."""
        live = monitor.graph
        for node, tensor in names.by_node.items() if not live.has_inputs else ():
            leaf = _only_leaf_behind(node) if node in live.index else None
            if isinstance(leaf, Parameter) and _is_lost(leaf, names) and names.holders_of(tensor):
                note = self._note(tensor, names, monitor.call.moment.stack)
                backward = self._sources.of(monitor.call.moment.stack)
                self._in_losses.append((self._record.parameters.of(leaf), replace(note, backward=backward)))

    def notes(self) -> list[Note]:
        """One for each variable."""
        notes = list(self._certain)
        if self._record.has_learned:
            notes += [note for leaf, note in self._in_losses if not (leaf.optimizer or leaf.was_ever_accessed)]
        first_of_each: dict[object, Note] = {}
        for note in notes:
            first_of_each.setdefault(note.variable, note)
        return list(first_of_each.values())

    def _note(self, tensor: Tensor, names: Names, stack: CallStack, frames: Sequence[FrameType] = ()) -> Note:
        node = tensor.grad_fn
        moment = moment_of(node) if node else None
        leaf = _only_leaf_behind(node) if node else None
        site = self._sources.of(moment.stack) if moment else None
        if moment is None and (assignment := assignment_of(tensor, names, stack, frames)):
            site = self._sources.of_syntax(assignment.syntax)
        note = Note("no_gradient", site=site, cause="intermediate", variable=_name_of(tensor, names))
        line = first_line(moment.stack, tick=0) if moment else None
        if leaf is not None and note.variable and line is not None and reads_a_gradient(line.statement):
            return replace(note, cause="rebound")
        if node and leaf is not None and _is_lost(leaf, names):
            is_parameter = isinstance(leaf, Parameter)
            return replace(note, cause="not_leaf", is_parameter=is_parameter, op=_constraining_op(node))
        source = names.best(leaf) if leaf is not None else None
        return replace(note, parameters=Parameters((source,), count=1)) if source else note


def _name_of(tensor: Tensor, names: Names) -> str | None:
    """The name by which the tensor was first found. A shorter one may be a loop's variable."""
    holder, suffix = next(iter(names.by_key.holders.get(id(tensor), ())), (None, None))
    if holder is None:
        return suffix
    return next((path for path in names.paths(tensor) if path.endswith(suffix or "")), None)


def _only_leaf_behind(node: Node) -> Tensor | None:
    """The leaf that a few ops have turned into this result, with no layer among them."""
    for _ in range(_MOST_OPS):
        sources = [source for source, _ in node.next_functions if source is not None]
        if len(sources) != 1 or torch_nodes.is_layer(name_of(node)):
            return None
        node = sources[0]
        if (leaf := leaf_of(node)) is not None:
            return leaf
    return None


def _constraining_op(node: Node) -> str | None:
    """The op between a result and its only leaf that keeps the result in a range, as `exp` keeps it positive."""
    while leaf_of(node) is None:
        if torch_nodes.limits_its_result(name_of(node)):
            return torch_nodes.op_of(name_of(node)).lower()
        node = next(source for source, _ in node.next_functions if source is not None)
    return None


def _is_lost(leaf: Tensor, names: Names) -> bool:
    """Whether no variable and no optimizer leads to a leaf."""
    is_held = any(leaf is each for optimizer in names.optimizers for each in parameters_of(optimizer))
    return not (is_held or names.paths(leaf))
