"""Explains a write to a tensor whose elements share memory."""

from __future__ import annotations

from dataclasses import replace

from ..._compat import torch_nodes
from ..._facts import Consumer, Finding
from ..._record.reader import moment_of
from ..._util.tensors import is_broken_view
from ..errors.failures import FailedForward
from ..errors.refused_ops import RefusedOp


def find(failure: FailedForward) -> Finding:
    op = RefusedOp(failure)
    finding = op.finding(op.describe_target())
    node = None if op.target is None or is_broken_view(op.target) else op.target.grad_fn
    if node is None or node.name() != torch_nodes.EXPAND:
        return finding
    return replace(finding, consumer=Consumer(node=node.name(), site=failure.sources.at(moment_of(node))))
