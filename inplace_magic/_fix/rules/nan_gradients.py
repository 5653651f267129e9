"""The fix for an op whose derivative is not finite at its input."""

from __future__ import annotations

import ast

from ..._facts import NonFinite
from ..._source.calls import called, receiver
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NotApplicable
from . import Example, rule

_POSITIVE = "min=1e-12"
_ROUNDING = 1e-3

# What keeps the derivative of each op finite.
_SAFE_RANGES = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "pow"), _POSITIVE),
    **dict.fromkeys(("acos", "asin", "arccos", "arcsin", "atanh"), "-1 + 1e-6, 1 - 1e-6"),
}


@rule(
    Example(
        """
      - y = (w * 0).sqrt()
      + y = (w * 0).clamp(min=1e-12).sqrt()
        (y * 0).sum().backward()
        """,
        flags="--nan",
    ),
)
def clamp_input(request: FixRequest) -> Candidate:
    finding = request.finding
    site, values = finding.mutation.site, finding.non_finite
    if finding.detail not in ("gradient", "forward") and not finding.infinite_at:
        raise NotApplicable("no op was seen to make the NaN")
    if finding.detail == "parameter":
        raise NotApplicable("an edit cannot take the NaN out of a parameter")
    if site is None or site.in_layer or site.library:
        raise NotApplicable("the op is not on a line of yours")
    name, operand, exponent = _parts_of(request.workspace.chain(site)[0])
    if operand is None or name not in _SAFE_RANGES or (name == "pow" and not _is_root(exponent)):
        raise NotApplicable("no range is known in which this op's derivative is finite")
    if values and not _is_just_out_of_range(values, is_positive=_SAFE_RANGES[name] == _POSITIVE):
        raise NotApplicable("a clamp would hide values that are plainly wrong")
    change = splices.call_method(operand, f"clamp({_SAFE_RANGES[name]})")
    summary = f"Clamp the input of `{name}`, so that its result and its gradient stay finite."
    return Candidate(summary, [change], effect="Values at the limit get a gradient of zero.", changes_training=True)


def _is_just_out_of_range(values: NonFinite, is_positive: bool) -> bool:
    """Whether the op's input left its range by no more than rounding can explain. In float16, the limit rounds to 0."""
    if values.smallest is None or values.largest is None or values.is_masked or values.dtype == "float16":
        return False
    if is_positive:
        return -_ROUNDING < values.smallest <= 0
    return max(-values.smallest, values.largest) < 1 + _ROUNDING


def _parts_of(op: ast.AST) -> tuple[str, ast.expr | None, ast.expr | None]:
    """The op's name, its input, and its last argument, which for a power is the exponent."""
    if isinstance(op, ast.BinOp) and isinstance(op.op, ast.Pow):
        return "pow", op.left, op.right
    if not isinstance(op, ast.Call):
        return "", None, None
    if not op.args:
        return called(op), receiver(op), None
    return called(op), receiver(op) or op.args[0], op.args[-1]


def _is_root(exponent: ast.expr | None) -> bool:
    return isinstance(exponent, ast.Constant) and isinstance(exponent.value, float) and 0 < exponent.value < 1
