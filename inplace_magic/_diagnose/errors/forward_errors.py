"""The related errors that a forward op raises: writes that autograd forbids outright."""

from __future__ import annotations

import traceback
from dataclasses import replace
from types import FrameType

from torch import Tensor
from torch.nn import Parameter

from ..._facts import Consumer, Finding, Kind, Mutation, Site, TensorFacts
from ..._record.reader import CallStack, Reader, Write, moment_of
from ..._util.ownership import is_users, is_users_file
from ..._util.tensors import is_broken_view, parameters_of, root_of, shape_of, version_or_none
from ..._util.tracebacks import entries_of
from ..graph.live_graph import LiveGraph
from ..graph.torch_messages import frames_in_replica, met_broken_view, read_refusal, text_of
from ..names.names import Names
from ..names.source_names import written_name
from ..sites.scopes import locals_of
from ..sites.sites import Sources, where_is


def forward_error(error: BaseException, reader: Reader, sources: Sources) -> Finding | None:
    """The finding for an error, if it is one of these. Call it before our frames are taken out of the traceback."""
    refusal = read_refusal(error)
    if refusal is None or error.__traceback__ is None:
        return None
    kind, detail = refusal
    text = text_of(error)
    explainer = _Explainer(error, reader, sources)
    finding = Finding(kind, message=text, detail=detail)
    in_replica = _site_in_replica(error)
    if met_broken_view(error):
        finding = explainer.use_of_broken_view(finding)
        return replace(finding, noticed=in_replica or finding.noticed)
    finding = explainer.refused_op(finding)
    return replace(finding, mutation=Mutation(site=in_replica)) if in_replica else finding


def _site_in_replica(error: BaseException) -> Site | None:
    """The user's line at which one of DataParallel's replicas failed."""
    for frame in reversed(frames_in_replica(error)):
        if is_users_file(frame.filename):
            return Site(where_is(frame.filename), frame.lineno or 0, frame.line or "", function=frame.name)
    return None


class _Explainer:
    """Fills in a finding from the op that raised and the variables around it."""

    def __init__(self, error: BaseException, reader: Reader, sources: Sources) -> None:
        self._reader = reader
        self._sources = sources
        self._stack = reader.stack_of(error)
        frames = [frame for frame in _frames_around(error) if is_users(frame.f_code)]
        self._names = Names.in_frames(frames)
        self._failing_locals = locals_of(frames[0]) if frames else {}
        failed_op = reader.failed_op(error)
        self._op = failed_op.name if failed_op else None
        self._arguments = failed_op.tensors() if failed_op else []

    def refused_op(self, finding: Finding) -> Finding:
        """The finding for an op that torch would not run."""
        if finding.detail == "saved":
            tensor = next((argument for argument in self._arguments if argument.is_inference()), None)
            written = None
        else:
            tensor = self._arguments[0] if self._arguments else None
            written = written_name(self._stack)
        finding = replace(
            finding,
            tensor=self._describe(tensor, finding.kind, written),
            mutation=self._mutation(self._op, self._stack),
        )
        if tensor is None:
            return finding
        if finding.kind == "leaf_inplace" and self._collects_results(root_of(tensor)):
            return replace(finding, detail="collector")
        if finding.kind == "view_inplace":
            return replace(finding, consumer=self._maker_of_view(tensor))
        return finding

    def use_of_broken_view(self, finding: Finding) -> Finding:
        """The finding for an op that met a view whose base had been written to."""
        view = next(filter(is_broken_view, self._arguments), None)
        write = None if view is None else self._last_write(view)
        return replace(
            finding,
            tensor=self._describe(view, finding.kind, written=None),
            mutation=self._mutation(write.op, write.moment.stack) if write else Mutation(),
            noticed=self._sources.of(self._stack),
        )

    def _mutation(self, op: str | None, stack: CallStack) -> Mutation:
        return Mutation(
            op=op,
            module=self._names.of_module(stack),
            module_type=stack.module_type,
            site=self._sources.of(stack),
        )

    def _describe(self, tensor: Tensor | None, kind: Kind, written: str | None) -> TensorFacts:
        """The facts of the tensor that the error is about. `written` is what the failing line calls it."""
        if tensor is None:
            return TensorFacts(label=written)
        subject = root_of(tensor) if kind == "leaf_inplace" else tensor
        # The failing function may have another tensor under a name that its caller has for this one.
        unshadowed = (path for path in self._names.paths(subject) if self._failing_locals.get(path, subject) is subject)
        variable = next(unshadowed, None)
        if self._names.is_registered(subject):
            label = self._names.best(subject)
        elif subject is tensor:
            label = written or variable
        else:  # the line names only a view of the leaf
            label = variable or written
        return TensorFacts(
            label=label,
            names=tuple(self._names.paths(subject)),
            shape=shape_of(subject),
            current_version=version_or_none(subject),
        )

    def _collects_results(self, leaf: Tensor) -> bool:
        """Whether nothing trains this leaf, and what was to be written into it depends on other leaves."""
        if isinstance(leaf, Parameter) or not leaf.is_leaf or leaf.grad is not None:
            return False
        for optimizer in self._names.optimizers:
            if any(parameter is leaf for parameter in parameters_of(optimizer)):
                return False
        values = self._arguments[1:]
        origins = list(LiveGraph(values, ()).leaves.values())
        origins += [value for value in values if value.is_leaf]
        return any(origin is not leaf and origin.requires_grad for origin in origins)

    def _last_write(self, view: Tensor) -> Write | None:
        """A write that broke a view. Any since the view was made does, and the last certainly came after that."""
        history, version = self._reader.history_of(view), version_or_none(view)
        if history is None or version is None or not history.ends_at(version):
            return None
        return history.recent[-1]

    def _maker_of_view(self, view: Tensor) -> Consumer:
        if is_broken_view(view) or view.grad_fn is None:
            return Consumer()
        return Consumer(node=view.grad_fn.name(), site=self._sources.at(moment_of(view.grad_fn)))


def _frames_around(error: BaseException) -> list[FrameType]:
    """An error's frames, innermost first, and those outside them, since `check()` may be inside a helper."""
    outermost, *inner = [entry.tb_frame for entry in entries_of(error)]
    callers = [frame for frame, _ in traceback.walk_stack(outermost)]
    return [*reversed(inner), *callers]
