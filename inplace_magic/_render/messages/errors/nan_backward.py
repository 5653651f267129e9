"""The message for a NaN: the op that made it, or the tensor that brought it."""

from __future__ import annotations

from ...._facts import Finding, NonFinite
from ..message import Excerpt, Message
from ..parts import culprit, error_message, excerpt
from ..phrases import named

_SPREADS = 'NaN means "not a number". Whatever is computed from a NaN is NaN too, gradients included.'
_MASKING_AFTERWARDS = "Hiding the result afterwards, as with `torch.where`, leaves the gradient NaN. Change the input."
_REBUILD = "Build the model and its optimizer again, or load weights that you saved earlier."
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
_HUGE = 1e12  # no sound training reaches such a value


def message_for(finding: Finding) -> Message:
    values = finding.non_finite
    if values is None or finding.detail == "gradient":
        return _in_gradient(finding)
    if finding.detail == "parameter":
        return _in_parameter(finding, values)
    if finding.detail == "input":
        return _in_input(finding, values)
    return _in_forward(finding, values)


def _in_gradient(finding: Finding) -> Message:
    infinite = finding.infinite_at
    site = infinite or finding.mutation.site
    op = named(site.expression if site else None, named(finding.consumer.node, "an op"))
    if infinite:
        headline = f"the gradient of {op} is infinite, and then becomes NaN"
        excerpts = [
            excerpt("overwritten", "infinite", infinite, "the gradient becomes infinite here"),
            excerpt("needed", "NaN", finding.consumer.site, "the infinite gradient becomes NaN here"),
        ]
    else:
        headline = f"the gradient of {op} is NaN"
        excerpts = [culprit(finding, "the gradient becomes NaN here", title="computed")]

    if finding.detail != "gradient":
        why = "The values of the forward pass were not observed, so the NaN may have begun earlier."
        advice = "Check the forward pass and its `backward()` together with `--nan`, to find the first NaN."
    elif finding.non_finite:
        excerpts += _mask_excerpts(finding.non_finite)
        why = "This op is given the `-inf` of a mask. In its gradient, zero times infinity is NaN."
        advice = "Apply the mask after this op, or mask with a large finite number such as `-1e4`."
    else:
        why = "This op's result is finite, but its gradient is not. For example, `sqrt` is infinitely steep at 0."
        advice = "Keep this op's input away from the point where its gradient is not finite, which is usually 0."
    excerpts.append(_where_torch_stopped(finding))
    return error_message(
        finding, headline=headline, excerpts=excerpts, why=why, advice=advice, warning=_MASKING_AFTERWARDS
    )


def _in_forward(finding: Finding, values: NonFinite) -> Message:
    site = finding.mutation.site
    op = named(site.expression if site else None, named(finding.mutation.op, "an op"))
    name = (finding.mutation.op or "").strip("_")
    result = named(finding.tensor.label, "its result")
    made = culprit(finding, f"{_share(values)} of {result} {_is_or_are(values)}", title="computed")
    return error_message(
        finding,
        headline=f"{op} made the first {'NaN' if values.is_nan else 'infinity'}, in the forward pass",
        excerpts=[made, *_mask_excerpts(values), *_became_nan(finding), _where_torch_stopped(finding)],
        why=_SPREADS,
        advice=_advice_for_op(name, values),
        warning=_MASKING_AFTERWARDS if name in (*_DIVISIONS, *_LOGARITHMS, "sqrt", "pow") else None,
    )


def _in_input(finding: Finding, values: NonFinite) -> Message:
    label = finding.tensor.label
    tensor = named(label, "an input")
    says = f"{_share(values)} that this line gets from {tensor} {_is_or_are(values)}"
    excerpts = [culprit(finding, says, title="used"), *_became_nan(finding)]
    return error_message(
        finding,
        headline=f"{tensor} already held {_value(values)} when it was first used",
        excerpts=[*excerpts, _where_torch_stopped(finding)],
        why=f"The check did not see how the value got into {tensor}. {_SPREADS}",
        advice=(
            f"Look at the bad values with `(~{label or 'x'}.isfinite()).nonzero()`. "
            "Correct the code that prepares them, or fill in or drop those rows before training."
        ),
    )


def _in_parameter(finding: Finding, values: NonFinite) -> Message:
    parameter = named(finding.tensor.label, "a parameter")
    headline = f"{parameter} already held {_value(values)} when the forward pass used it"
    says = f"{_share(values)} of {parameter} {_is_or_are(values)}"
    excerpts = [culprit(finding, says, title="used")]
    if infinite := finding.infinite_at:
        headline = f"the gradient of `{infinite.expression}` was infinite, and then {parameter} held {_value(values)}"
        excerpts = [
            excerpt("overwritten", "infinite", infinite, "an earlier backward got an infinite gradient here"),
            excerpt("needed", "used", finding.noticed, says),
        ]
        advice = f"Keep the gradient of this op finite. {_REBUILD}"
    elif values.steps:
        advice = f"An optimizer step may have done this. Try a lower learning rate. {_REBUILD}"
    else:
        advice = (
            "If earlier training did this, build the model again, and check it from its first step with `--nan`. "
            f"If {parameter} was made with `torch.empty` or `torch.Tensor(...)`, give it initial values."
        )
    return error_message(
        finding, headline=headline, excerpts=[*excerpts, _where_torch_stopped(finding)], why=_SPREADS, advice=advice
    )


def _advice_for_op(op: str, values: NonFinite) -> str:
    smallest, largest = values.smallest or 0, values.largest or 0
    if op in _SOFTMAX_OPS and values.is_masked:
        return (
            "This usually means that the mask hides a whole row, as for a sequence that is all padding. "
            "Leave one position of each row unmasked, or mask with a large finite number such as `-1e4`."
        )
    if values.is_masked:
        return "This op is given the `-inf` of a mask. Mask with a large finite number such as `-1e4`."
    if "empty" in op:
        return f"`{op}` gives whatever was in memory. Fill the tensor before it is used, or start from `torch.zeros`."
    if values.is_literal:
        return f"This line puts {_value(values)} into a tensor. Replace or drop those values before they are used."
    if values.fewest == 0:
        return "This op was given an empty tensor. Skip this term when there is nothing in it."
    if max(-smallest, largest) > _HUGE:
        start = "Try a lower learning rate, and scale" if values.steps else "Scale"
        return f"This op was given a value as large as {max(-smallest, largest):.1e}. {start} the data to about 1."
    if op in _DIVISIONS:
        return "This divides by zero, or by nearly zero. Keep the divisor away from 0, as in `a / (b + 1e-6)`."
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
    if "attention" in op:
        return "Check whether a mask hides a whole row, as it does for a sequence that is all padding."
    if not values.is_nan and values.dtype == "float16":
        return "float16 holds no number above 65,504. Compute this in float32, or use bfloat16."
    return "Print the inputs of this op just before this line, to see which values it cannot handle."


def _mask_excerpts(values: NonFinite) -> list[Excerpt]:
    return [excerpt("needed", "masked", values.mask, "this puts in the infinity")] if values.mask else []


def _became_nan(finding: Finding) -> list[Excerpt]:
    return [excerpt("needed", "NaN", finding.noticed, "the infinity becomes NaN here")] if finding.noticed else []


def _where_torch_stopped(finding: Finding) -> Excerpt:
    if finding.consumer.node is None:
        return excerpt("needed", "refused", finding.consumer.site, "torch refuses the NaN here")
    return excerpt("needed", "backward", finding.backward.site, "torch stops here, at the first gradient that is NaN")


def _value(values: NonFinite) -> str:
    return "NaN" if values.is_nan else "an infinity"


def _share(values: NonFinite) -> str:
    return "the value" if values.size == 1 else f"{values.count:,} of the {values.size:,} values"


def _is_or_are(values: NonFinite) -> str:
    return f"{'is' if values.count == 1 else 'are'} {'NaN' if values.is_nan else 'infinite'}"
