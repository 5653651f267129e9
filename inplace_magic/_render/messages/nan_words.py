"""What to do about the op that made a NaN or an infinity."""

from __future__ import annotations

from ..._facts import NonFinite

_DIVISIONS = ("div", "divide", "true_divide", "truediv", "rdiv", "rtruediv", "itruediv", "reciprocal")
_LOGARITHMS = ("log", "log2", "log10")
# The ops that turn scores into weights. A score of `-inf` is how a program masks one out.
_SOFTMAX_OPS = (
    "softmax",
    "log_softmax",
    "logsumexp",
    "gumbel_softmax",
    "cross_entropy",
    "scaled_dot_product_attention",
    "multi_head_attention_forward",
)


def advice_for_op(op: str, values: NonFinite) -> str:
    op = op.strip("_")
    smallest, largest = values.smallest or 0, values.largest or 0
    if op in _SOFTMAX_OPS and values.is_masked:
        return (
            "This usually means that the mask hides a whole row, as for a sequence that is all padding. "
            "Mask with `-1e4` in place of `-inf`, or drop such sequences from the data."
        )
    if values.is_masked:
        return "This op is given the `-inf` of a mask. Mask with `-1e4` in place of `-inf`."
    if "empty" in op:
        return f"`{op}` gives whatever was in memory. Fill the tensor before it is used, or start from `torch.zeros`."
    if values.is_literal:
        return f"This line puts {bad_value(values)} into a tensor. Replace or drop those values before they are used."
    if values.fewest == 0:
        return "This op was given an empty tensor. Skip this term when there is nothing in it."
    if values.is_huge:
        return (
            f"This op was given a value as large as {values.magnitude:.1e}. Scale the data to about 1. "
            "If the loss grew from step to step, lower the learning rate too, and start again with new weights."
        )
    if op in _DIVISIONS:
        return (
            "The divisor is 0 in some places, or too close to 0. Add a small number, as in `a / (b + 1e-6)`. "
            "If the line adds such a number already, print that number: it may be 0, or too small."
        )
    if op in (*_LOGARITHMS, "sqrt", "rsqrt") and smallest < 0:
        return f"`{op}` is not defined below 0, and was given {smallest:.3g}. Make its input positive."
    if op in _LOGARITHMS:
        return "The logarithm of 0 is `-inf`. For probabilities, use `log_softmax` or `logsigmoid` of the raw scores."
    if op in ("acos", "asin", "arccos", "arcsin", "atanh"):
        return f"`{op}` needs values between -1 and 1. It was given values from {smallest:.7g} to {largest:.7g}."
    if op in ("pow", "ipow") and values.is_nan and smallest < 0:
        return f"A negative number has no fractional power, and this op was given {smallest:.3g}."
    if op in ("std", "var"):
        return f"`{op}` needs at least two values. Skip the case of one value, or pass `correction=0`."
    if op == "exp":
        return f"`exp({largest:.3g})` is too large for {values.dtype}. Make the input of `exp` smaller."
    if op in ("cross_entropy", "nll_loss") and values.is_nan:
        return "If every label of a batch is ignored, as `-100` is, the mean divides 0 by 0. Skip such a batch."
    if "attention" in op:
        return "Check whether a mask hides a whole row, as it does for a sequence that is all padding."
    if not values.is_nan and values.dtype == "float16":
        return "float16 holds no number above 65,504. Compute this in float32, or use bfloat16."
    return "Print the inputs of this op just before this line, to see which values it cannot handle."


def bad_value(values: NonFinite) -> str:
    return "NaN" if values.is_nan else "an infinity"


def is_often_masked(op: str, values: NonFinite) -> bool:
    """Whether programs tend to hide this op's bad results, and not to prevent them."""
    return op.strip("_") in (*_DIVISIONS, *_LOGARITHMS, "sqrt", "pow") and not values.is_huge
