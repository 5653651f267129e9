"""Explains a tensor from `torch.inference_mode()` that is written to, or saved, outside it."""

from __future__ import annotations

from ..._facts import Finding
from ..errors.failures import FailedForward
from ..errors.refused_ops import RefusedOp


def find(failure: FailedForward) -> Finding:
    op = RefusedOp(failure)
    if failure.known.detail == "saved":
        tensor = next((argument for argument in op.arguments if argument.is_inference()), None)
        return op.finding(op.describe(tensor))
    return op.finding(op.describe_target())
