"""The note on parameters that never had a gradient to learn from."""

from __future__ import annotations

from ...._facts import DELIBERATE, Note
from .. import non_leaves
from ..cut_words import advice_for, cut_excerpts, hides_the_error, listed, quoted, reason_for
from ..message import Message
from ..parts import excerpt, layers_in, note_message, optimizer_of

_IF_MEANT = "If these parameters should not learn, freeze them with `requires_grad_(False)`."


def message_for(note: Note) -> Message:
    if note.cause in ("not_leaf", "rebound", "intermediate"):
        return non_leaves.message_for(note)
    if note.cause == "zero":
        return _zero(note)
    if note.cause == "cut" and note.cuts:
        return _cut(note)
    if note.cause == "cleared":
        return _cleared(note)
    return _other_parameters(note)


def _cut(note: Note) -> Message:
    cut = note.cuts[0]
    because = (
        "no gradient flows back to them from the loss" if cut.kind in DELIBERATE else f"{quoted(cut)} cuts the graph"
    )
    if cut.kind == "checkpoint":
        because = reason_for(cut) or because
    afterword = hides_the_error() if note.reaches_nothing else _IF_MEANT
    several = ("Each of these lines stops the gradient. At least one must change.",)
    return note_message(
        note,
        headline=f"{listed(note.parameters)} cannot learn, because {because}",
        excerpts=[
            *cut_excerpts(note.cuts),
            excerpt("needed", "stepped", note.step, "the optimizer never had a gradient for these parameters"),
        ],
        advice=f"{advice_for(cut)} {afterword}",
        why=several if len(note.cuts) > 1 else (),
    )


def _cleared(note: Note) -> Message:
    optimizer = optimizer_of(note)
    return note_message(
        note,
        headline=f"{optimizer} trained nothing, because `zero_grad()` runs between `backward()` and `step()`",
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this call gives gradients to {listed(note.parameters)}"),
            excerpt("overwritten", "cleared", note.site, "this call clears the gradients"),
            excerpt("needed", "stepped", note.step, "this step has no gradients to use"),
        ],
        advice="Move `zero_grad()` before `backward()`. The order is `zero_grad()`, `backward()`, `step()`.",
    )


def _other_parameters(note: Note) -> Message:
    optimizer, getting = optimizer_of(note), listed(note.parameters)
    if note.cause == "replaced":
        headline = f"{getting} cannot learn, because {optimizer} was created before their layer was replaced"
        holds = f"{optimizer} still holds the parameters of the old layer"
        advice = "Create the optimizer after you have replaced the layer."
    else:
        headline = f"{optimizer} trained nothing, because it holds none of the parameters that the loss depends on"
        holds = f"{optimizer} holds other parameters, such as those of an earlier model"
        advice = "Create the optimizer again, after the line that builds the model."
    return note_message(
        note,
        headline=headline,
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this call gives gradients to {getting}"),
            excerpt("overwritten", "stepped", note.step, holds),
        ],
        advice=advice,
    )


def _zero(note: Note) -> Message:
    layers, op = layers_in(note), note.op
    operand, call = (note.operand, note.site.expression) if note.operand and note.site else ("x", f"x.{op}()")
    legend = "" if note.operand else f", where `x` is the input of `{op}`"
    return note_message(
        note,
        headline=f"{layers} cannot learn, because the gradient of `{op}` is always zero",
        excerpts=[
            excerpt(
                "overwritten", "blocked", note.site, f"a small change to the input of `{op}` does not change its output"
            ),
            excerpt("needed", "backward", note.backward, f"this call gives {layers} a gradient of exactly zero"),
        ],
        advice=(
            f"Replace `{call}` with `({operand} + ({call} - {operand}).detach())`{legend}. "
            f"The result stays the same, but `backward()` acts as if there were no `{op}`."
        ),
    )
