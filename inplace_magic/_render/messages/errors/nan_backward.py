"""The message for a NaN: the op that made it, or the tensor that brought it."""

from __future__ import annotations

from ...._facts import Finding, NonFinite
from ..message import Excerpt, Message
from ..nan_words import advice_for_op, bad_value, is_often_masked
from ..parts import culprit, error_message, excerpt
from ..phrases import named

_SPREADS = 'NaN means "not a number". Whatever is computed from a NaN is NaN too, gradients included.'
_MASKING_AFTERWARDS = "Do not replace the bad values afterwards, as with `torch.where`: the gradient stays NaN."
_KEEP_FINITE = (
    "Keep this op's input away from the point where its gradient is not finite, which is usually 0. "
    "If the loss grew from step to step, lower the learning rate instead."
)
_REBUILD = "Build the model and its optimizer again, or load weights that you saved earlier."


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
        advice = "Apply the mask after this op, or mask with `-1e4` in place of `-inf`."
    else:
        why = f"The result of {op} is finite, but its gradient is not. For example, `sqrt` is infinitely steep at 0."
        advice = _KEEP_FINITE
    excerpts.append(_where_torch_stopped(finding))
    return error_message(
        finding, headline=headline, excerpts=excerpts, why=why, advice=advice, warning=_MASKING_AFTERWARDS
    )


def _in_forward(finding: Finding, values: NonFinite) -> Message:
    site = finding.mutation.site
    op = named(site.expression if site else None, named(finding.mutation.op, "an op"))
    name = finding.mutation.op or ""
    result = named(finding.tensor.label, "its result")
    made = culprit(finding, f"{_share(values)} of {result} {_is_or_are(values)}", title="computed")
    return error_message(
        finding,
        headline=f"{op} made the first {'NaN' if values.is_nan else 'infinity'}, in the forward pass",
        excerpts=[made, *_mask_excerpts(values), *_became_nan(finding), _where_torch_stopped(finding)],
        why=_SPREADS,
        advice=advice_for_op(name, values),
        warning=_MASKING_AFTERWARDS if is_often_masked(name, values) else None,
    )


def _in_input(finding: Finding, values: NonFinite) -> Message:
    label = finding.tensor.label
    tensor = named(label, "an input")
    says = f"{_share(values)} that this line gets from {tensor} {_is_or_are(values)}"
    excerpts = [culprit(finding, says, title="used"), *_became_nan(finding)]
    return error_message(
        finding,
        headline=f"{tensor} already held {bad_value(values)} when it was first used",
        excerpts=[*excerpts, _where_torch_stopped(finding)],
        why=f"The check did not see how the value got into {tensor}. {_SPREADS}",
        advice=(
            f"To see the rows and columns of the bad values, run `(~{label or 'tensor'}.isfinite()).nonzero()`. "
            "Correct the code that prepares them, or fill in or drop those rows before training."
        ),
        warning="Do not just skip the NaN in the loss, as with `nanmean`: the gradient can stay NaN.",
    )


def _in_parameter(finding: Finding, values: NonFinite) -> Message:
    parameter = named(finding.tensor.label, "a parameter")
    headline = f"{parameter} already held {bad_value(values)} when the forward pass used it"
    says = f"{_share(values)} of {parameter} {_is_or_are(values)}"
    excerpts = [culprit(finding, says, title="used")]
    if infinite := finding.infinite_at:
        headline = (
            f"the gradient of `{infinite.expression}` was infinite, and then {parameter} held {bad_value(values)}"
        )
        excerpts = [
            excerpt("overwritten", "infinite", infinite, "an earlier backward got an infinite gradient here"),
            excerpt("needed", "used", finding.noticed, says),
        ]
        advice = f"{_KEEP_FINITE} {_REBUILD}"
    elif values.steps and values.dtype == "float16":
        advice = (
            "An optimizer step may have done this: Adam's `eps` rounds to 0 in float16. "
            f"Keep the weights in float32, and use `torch.autocast` in place of `.half()`. {_REBUILD}"
        )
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


def _mask_excerpts(values: NonFinite) -> list[Excerpt]:
    return (
        [excerpt("needed", "masked", values.mask, "this earlier line puts in the mask's infinity")]
        if values.mask
        else []
    )


def _became_nan(finding: Finding) -> list[Excerpt]:
    return [excerpt("needed", "NaN", finding.noticed, "the infinity becomes NaN here")] if finding.noticed else []


def _where_torch_stopped(finding: Finding) -> Excerpt:
    if finding.consumer.node is None:
        return excerpt("needed", "refused", finding.consumer.site, "torch refuses the NaN here")
    return excerpt("needed", "backward", finding.backward.site, "torch stops here, at the first gradient that is NaN")


def _share(values: NonFinite) -> str:
    return "the value" if values.size == 1 else f"{values.count:,} of the {values.size:,} values"


def _is_or_are(values: NonFinite) -> str:
    return f"{'is' if values.count == 1 else 'are'} {'NaN' if values.is_nan else 'infinite'}"
