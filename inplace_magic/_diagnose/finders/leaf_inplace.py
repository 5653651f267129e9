"""Explains a write to a leaf that requires a gradient, or to a view of one."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor
from torch.nn import Parameter

from ..._facts import Finding
from ..._util.tensors import parameters_of, root_of
from ..errors.failures import FailedForward
from ..errors.refused_ops import RefusedOp
from ..graph.live_graph import LiveGraph


def find(failure: FailedForward) -> Finding:
    op = RefusedOp(failure)
    if op.target is None:
        return op.finding(op.describe_target())
    leaf = root_of(op.target)
    finding = op.finding(op.describe_target() if leaf is op.target else op.describe_base(leaf))
    if _collects_results(op, leaf):
        return replace(finding, detail="collector")
    return finding


def _collects_results(op: RefusedOp, leaf: Tensor) -> bool:
    """Whether nothing trains this leaf, and what was to be written into it depends on other leaves."""
    if isinstance(leaf, Parameter) or not leaf.is_leaf or leaf.grad is not None:
        return False
    for optimizer in op.names.optimizers:
        if any(parameter is leaf for parameter in parameters_of(optimizer)):
            return False
    values = op.arguments[1:]
    origins = list(LiveGraph(values, ()).leaves.values())
    origins += [value for value in values if value.is_leaf]
    return any(origin is not leaf and origin.requires_grad for origin in origins)
