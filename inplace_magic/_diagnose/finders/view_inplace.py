"""Explains a write to a view that torch forbids writing to."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..._facts import Consumer, Finding, Mutation
from ..._record.reader import Reader, Write, moment_of
from ..._util.tensors import is_broken_view, version_or_none
from ..errors.failures import FailedForward
from ..errors.refused_ops import RefusedOp
from ..graph.torch_messages import met_broken_view
from ..sites.sites import Sources


def find(failure: FailedForward) -> Finding:
    op = RefusedOp(failure)
    if met_broken_view(failure.error):
        return _use_of_broken_view(op, failure.reader)
    finding = op.finding(op.describe_target())
    if op.target is None:
        return finding
    return replace(finding, consumer=_maker_of(op.target, failure.sources))


def _use_of_broken_view(op: RefusedOp, reader: Reader) -> Finding:
    """The finding for an op that met a view whose base had been written to."""
    view = next(filter(is_broken_view, op.arguments), None)
    write = None if view is None else _last_write(view, reader)
    mutation = op.mutation(write.op, write.moment.stack) if write else Mutation()
    return replace(op.finding(op.describe(view)), mutation=mutation, noticed=op.site())


def _last_write(view: Tensor, reader: Reader) -> Write | None:
    """A write that broke a view. Any since the view was made does, and the last certainly came after that."""
    history, version = reader.history_of(view), version_or_none(view)
    if history is None or version is None or not history.ends_at(version):
        return None
    return history.recent[-1]


def _maker_of(view: Tensor, sources: Sources) -> Consumer:
    if is_broken_view(view) or view.grad_fn is None:
        return Consumer()
    return Consumer(node=view.grad_fn.name(), site=sources.at(moment_of(view.grad_fn)))
