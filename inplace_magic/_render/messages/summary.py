"""The lines that sum up a diagnosis."""

from __future__ import annotations

from ..._facts import Caveat, Diagnosis
from .phrases import count, near
from .training import what_trained

_WHERE_IT_WAS_RAISED = {
    "worker": (
        "the error comes from a worker process, which this check cannot see. "
        "To find the lines, put the body of the worker's function under `with inplace_magic.check():`."
    ),
    "compiler": (
        "`torch.compile` raised the error while compiling, so no line was observed. "
        'To find the lines, run `torch.compiler.set_stance("force_eager")`, and check again. '
        'Afterwards, `torch.compiler.set_stance("default")` turns compiling back on.'
    ),
    "unknown": (
        "the error was raised in code that this check could not see, such as an older thread. "
        "To find the lines, put the forward pass and its `backward()` under `with inplace_magic.check():`."
    ),
}
_LOST = "A worker process ended without handing in its report, so what it found is unknown."


def summary(diagnosis: Diagnosis) -> str | None:
    """The line above the findings, or in place of them. None where a lone finding says it all."""
    sentences = []
    if outcome := _outcome(diagnosis):
        sentences.append(outcome)
    if diagnosis.is_lost:
        sentences.append(_LOST)
    if diagnosis.kept_going:
        sentences.append(_kept_going(diagnosis))
    if diagnosis.incomplete:
        sentences.append("A bug in inplace_magic stopped the check early, so the report may be incomplete.")

    if diagnosis.label:
        return " ".join([f"autograd_check ({diagnosis.label}):", *sentences])
    if sentences:
        return " ".join(["autograd_check:", *sentences])
    return None


def _outcome(diagnosis: Diagnosis) -> str | None:
    """How the run ended, where the findings do not show it."""
    tally = diagnosis.tally
    checked = "cell" if diagnosis.in_notebook else "code"
    if diagnosis.raised_in:
        return _WHERE_IT_WAS_RAISED[diagnosis.raised_in]
    if diagnosis.outcome == "clean" and diagnosis.notes:
        return None  # the line below would read as all clear
    if diagnosis.outcome == "clean":
        backwards = count(tally.backwards, "backward pass", "backward passes")
        caveats = map(_caveat, diagnosis.caveats)
        return " ".join([f"OK, no overwritten values in {backwards}.", *what_trained(diagnosis), *caveats])
    if diagnosis.outcome == "unchecked" and diagnosis.ended_by and diagnosis.notes:
        return f"the {checked} ended in {diagnosis.ended_by}. The note below may explain why."
    if diagnosis.outcome == "unchecked" and diagnosis.notes:
        return None
    if diagnosis.outcome == "unchecked" and diagnosis.ended_by:
        so_far = "No problem was found up to that point" if tally.backwards else "No backward pass had finished"
        return f"the {checked} ended in {diagnosis.ended_by}, and no in-place error was seen. {so_far}."
    if diagnosis.outcome == "unchecked" and (program := diagnosis.other_process):
        return f"`!python` starts another process, which a cell's check cannot see. Run `!inplace-magic {program}`."
    if diagnosis.outcome == "unchecked" and not (diagnosis.incomplete or diagnosis.is_lost):
        return f"no backward pass ran, so nothing was checked. Check the {checked} that calls `backward()`."
    if len(diagnosis.findings) > 1:
        return f"{len(diagnosis.findings)} separate problems."
    return None


def _caveat(caveat: Caveat) -> str:
    """What the all-clear does not cover in this run."""
    if caveat.reason == "unwatched_hooks":
        return (
            "Not checked: tensors that were saved before the check began, under checkpointing, `save_on_cpu` or "
            "similar hooks. To check those tensors, run the forward pass inside the check."
        )
    line = f"{near(caveat.site, None)} (`{caveat.site.code}`)" if caveat.site else "your code"
    if caveat.reason == "swapped_layer":
        return (
            f"Not checked: {line} ran one layer in the forward pass, and another layer when backward repeated the "
            "checkpoint. So the gradients can be wrong. If a `lambda` uses a loop's variable, pass that variable to "
            "`checkpoint` as an argument."
        )
    return (
        f"Not checked: {line} changes a result through `.data`. The backward pass ignores that change, so the "
        "gradients can be wrong. If you did not intend that, make the change without `.data`."
    )


def _kept_going(diagnosis: Diagnosis) -> str:
    unchecked = "uses the overwritten values" if diagnosis.outcome == "silent" else "stops at the first error"
    return (
        "With `--keep-going`, the backward pass used the old values of overwritten tensors. Your code is not fixed: "
        f"without the check, it {unchecked}."
    )
