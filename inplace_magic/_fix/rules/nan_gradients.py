"""The fix for an op whose derivative is not finite at its input."""

from __future__ import annotations

import ast

from ..._source.calls import called, receiver
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit
from . import Example, rule

# What keeps the derivative of each op finite.
_SAFE_RANGES = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "pow"), "min=1e-12"),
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
    site = finding.infinite_at
    if site is None or site.in_layer:
        site = finding.mutation.site
    if site is None or site.in_layer or site.library:
        raise NoEdit("the op is not on a line of yours")
    name, operand, exponent = _parts_of(request.workspace.chain(site)[0])
    if operand is None or name not in _SAFE_RANGES or (name == "pow" and not _is_root(exponent)):
        raise NoEdit("no range is known in which this op's derivative is finite")
    change = splices.call_method(operand, f"clamp({_SAFE_RANGES[name]})")
    summary = f"Keep the input of `{name}` where its derivative is finite."
    return Candidate(summary, [change], effect="Values at the limit get a gradient of zero.", changes_training=True)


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
