"""The neighbouring errors that a forward op raises: writes that autograd forbids outright."""

from __future__ import annotations

import re
import traceback

from torch import Tensor
from torch.nn import Parameter

from .._facts import Consumer, Finding, Kind, Mutation, TensorFacts
from .._record.reader import (
    CallStack,
    Reader,
    Write,
)
from .._util.tensors import is_broken_view, parameters_of, root_of, shape_of, version_or_none
from .._util.tracebacks import entries_of
from .graph_snapshot import module_path
from .live_graph import LiveGraph, moment_of
from .names import Names
from .sites import Sources
from .tensor_facts import written_name
from .torch_messages import text_of

# The first pattern that torch's message matches gives the kind, and the detail that its story needs.
_ERRORS: list[tuple[str, Kind, str | None]] = [
    (r"a view of a leaf Variable that requires grad is being used in an in-place", "leaf_inplace", "view"),
    (r"a leaf Variable that requires grad (is being|has been) used in an in-place", "leaf_inplace", None),
    (r"of BackwardHookFunction\w* is a view", "view_inplace", "hook"),
    (r"This view was created inside a custom Function", "view_inplace", "function"),
    (r"output of a function that returns multiple views", "view_inplace", "multiple"),
    (r"A view was created in (no_grad|inference) mode", "view_inplace", "no_grad"),
    (r"more than one element of the written-to tensor refers to a single memory", "overlap", None),
    (r"some elements of the input tensor and the written-to tensor refer to a single", "overlap", "partial"),
    (r"Inplace update to inference tensor outside InferenceMode", "inference_tensor", None),
    (r"Inference tensors cannot be saved for backward", "inference_tensor", "saved"),
]
_NOTICED_LATER = "has been modified inplace"


def forward_error(error: BaseException, reader: Reader, sources: Sources) -> Finding | None:
    """Reads the traceback, so call it before our frames are taken out of that."""
    text = text_of(error)
    known = next(((kind, detail) for pattern, kind, detail in _ERRORS if re.search(pattern, text)), None)
    if known is None or error.__traceback__ is None:
        return None
    kind, detail = known
    frames = [entry.tb_frame for entry in reversed(entries_of(error))]
    callers = [frame for frame, _ in traceback.walk_stack(frames[-1])]  # `check()` may be inside a helper
    stack, names = reader.stack_of(error), Names.in_frames([*frames[:-1], *callers])
    failed_op = reader.failed_op(error)
    arguments = failed_op.tensors() if failed_op else []
    op = failed_op.name if failed_op else None
    tensor, noticed = next(iter(arguments), None), None
    if detail == "saved":
        tensor = next((argument for argument in arguments if argument.is_inference()), None)
    if kind == "leaf_inplace" and tensor is not None and _collects_results(root_of(tensor), arguments[1:], names):
        detail = "collector"
    if _NOTICED_LATER in text:
        tensor, noticed = next(filter(is_broken_view, arguments), None), sources.of(stack)
        write = _last_write(tensor, reader)
        mutation = _mutation(write.op, write.moment.stack, names, sources) if write else Mutation()
    else:
        mutation = _mutation(op, stack, names, sources)
    written = written_name(stack) if noticed is None and detail != "saved" else None
    return Finding(
        kind,
        tensor=TensorFacts(written) if tensor is None else _describe(tensor, names, written, kind),
        consumer=_maker_of_view(tensor, sources) if kind == "view_inplace" and noticed is None else Consumer(),
        mutation=mutation,
        message=text,
        detail=detail,
        noticed=noticed,
    )


def _collects_results(leaf: Tensor, values: list[Tensor], names: Names) -> bool:
    """Whether nothing trains this leaf, and what was to be written into it depends on other leaves."""
    is_optimized = any(leaf is each for optimizer in names.optimizers for each in parameters_of(optimizer))
    if isinstance(leaf, Parameter) or is_optimized or not leaf.is_leaf or leaf.grad is not None:
        return False
    sources = [*LiveGraph(values, ()).leaves.values(), *(value for value in values if value.is_leaf)]
    return any(source is not leaf and source.requires_grad for source in sources)


def _mutation(op: str | None, stack: CallStack, names: Names, sources: Sources) -> Mutation:
    return Mutation(op, None, module_path(stack, names), stack.module_type, sources.of(stack))


def _describe(tensor: Tensor, names: Names, written: str | None, kind: Kind) -> TensorFacts:
    subject = root_of(tensor) if kind == "leaf_inplace" else tensor
    label = names.best(subject) if names.is_registered(subject) else written or names.best(subject)
    if subject is not tensor:
        label = names.best(subject) or label
    return TensorFacts(label, tuple(names.paths(subject)), shape_of(subject), current_version=version_or_none(subject))


def _last_write(view: Tensor | None, reader: Reader) -> Write | None:
    """Any write since the view was made breaks it, and the last one certainly came after that."""
    history = None if view is None else reader.history_of(view)
    if view is None or history is None or not history.recent:
        return None
    return history.recent[-1] if history.recent[-1].after == version_or_none(view) else None


def _maker_of_view(view: Tensor | None, sources: Sources) -> Consumer:
    node = None if view is None or is_broken_view(view) else view.grad_fn
    return Consumer() if node is None else Consumer(node.name(), site=sources.at(moment_of(node)))
