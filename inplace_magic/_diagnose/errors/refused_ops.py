"""An op that autograd has refused to run, with the variables around it."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..._facts import Finding, Mutation, Site, TensorFacts
from ..._record.reader import CallStack
from ..._source.documents import where_is
from ..._util.ownership import is_users, is_users_file
from ..._util.tensors import shape_of, version_or_none
from ..._util.tracebacks import frames_around
from ..graph.torch_messages import frames_in_replica
from ..names.names import Names
from ..names.source_names import written_name
from ..sites.scopes import locals_of
from .failures import FailedForward


class RefusedOp:
    """Fills in a finding from the op that raised."""

    def __init__(self, failure: FailedForward) -> None:
        self._failure = failure
        self._sources = failure.sources
        self._stack = failure.reader.stack_of(failure.error)
        frames = [frame for frame in frames_around(failure.error) if is_users(frame.f_code)]
        self._failing_locals = locals_of(frames[0]) if frames else {}
        self.names = Names.in_frames(frames)
        failed_op = failure.reader.failed_op(failure.error)
        self._op = failed_op.name if failed_op else None
        self.arguments = failed_op.tensors() if failed_op else []

    @property
    def target(self) -> Tensor | None:
        """The tensor that the op was to write to."""
        return self.arguments[0] if self.arguments else None

    def finding(self, tensor: TensorFacts) -> Finding:
        """The finding that blames the op's own line."""
        in_replica = _site_in_replica(self._failure.error)
        mutation = Mutation(site=in_replica) if in_replica else self.mutation(self._op, self._stack)
        known = self._failure.known
        return Finding(known.kind, message=known.text, detail=known.detail, tensor=tensor, mutation=mutation)

    def site(self) -> Site | None:
        """The line that raised."""
        return _site_in_replica(self._failure.error) or self._sources.of(self._stack)

    def mutation(self, op: str | None, stack: CallStack) -> Mutation:
        return Mutation(
            op=op,
            module=self.names.of_module(stack),
            module_type=stack.module_type,
            site=self._sources.of(stack),
        )

    def describe_target(self) -> TensorFacts:
        """The facts of the target, under the name that the failing line has for it."""
        return self.describe(self.target, written=written_name(self._stack))

    def describe_base(self, base: Tensor) -> TensorFacts:
        """The facts of the tensor that the target is a view of. The failing line names only the view."""
        facts = self.describe(base)
        if facts.label or self.names.is_registered(base):
            return facts
        return replace(facts, label=written_name(self._stack))

    def describe(self, tensor: Tensor | None, written: str | None = None) -> TensorFacts:
        """The facts of a tensor. `written` is what the failing line calls it."""
        if tensor is None:
            return TensorFacts(label=written)
        return TensorFacts(
            label=self._label(tensor, written),
            names=tuple(self.names.paths(tensor)),
            shape=shape_of(tensor),
            current_version=version_or_none(tensor),
        )

    def _label(self, tensor: Tensor, written: str | None) -> str | None:
        if self.names.is_registered(tensor):
            return self.names.best(tensor)
        if written:
            return written
        # The failing function may have another tensor under a name that its caller has for this one.
        for path in self.names.paths(tensor):
            if self._failing_locals.get(path, tensor) is tensor:
                return path
        return None


def _site_in_replica(error: BaseException) -> Site | None:
    """The user's line at which one of DataParallel's replicas failed."""
    for frame in reversed(frames_in_replica(error)):
        if is_users_file(frame.filename):
            return Site(where_is(frame.filename), frame.lineno or 0, frame.line or "", function=frame.name)
    return None
