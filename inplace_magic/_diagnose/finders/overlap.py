"""Explains a write to a tensor whose elements share memory."""

from __future__ import annotations

from ..._facts import Finding
from ..errors.failures import FailedForward
from ..errors.refused_ops import RefusedOp


def find(failure: FailedForward) -> Finding:
    op = RefusedOp(failure)
    return op.finding(op.describe_target())
