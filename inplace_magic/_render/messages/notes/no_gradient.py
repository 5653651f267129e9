"""The note on parameters that never had a gradient to learn from."""

from __future__ import annotations

from ...._facts import DELIBERATE, Note
from ..cut_words import advice_for, cut_excerpts, hides_the_error, listed, quoted
from ..message import Message
from ..parts import excerpt, layers_in, note_message, optimizer_of

_IF_MEANT = (
    "If they are not meant to learn, freeze them with `requires_grad_(False)`, or leave them out of the optimizer."
)


def message_for(note: Note) -> Message:
    if note.cause == "zero":
        return _zero(note)
    if note.cause == "cut" and note.cuts:
        return _cut(note)
    if note.cause == "cleared":
        return _cleared(note)
    return _other_parameters(note)


def _cut(note: Note) -> Message:
    cut = note.cuts[0]
    because = "the loss has no graph that leads to them" if cut.kind in DELIBERATE else f"{quoted(cut)} cuts the graph"
    afterword = hides_the_error() if note.reaches_nothing else _IF_MEANT
    several = ("All these lines cut them off. The gradient needs a way through one of them.",)
    return note_message(
        note,
        headline=f"{listed(note.parameters)} cannot learn, because {because}",
        excerpts=[
            *cut_excerpts(note.cuts),
            excerpt("needed", "stepped", note.step, "the optimizer never had a gradient for them"),
        ],
        advice=f"{advice_for(cut)} {afterword}",
        why=several if len(note.cuts) > 1 else (),
    )


def _cleared(note: Note) -> Message:
    optimizer = optimizer_of(note)
    return note_message(
        note,
        headline=f"{optimizer} never had a gradient, because `zero_grad()` comes between backward and its step",
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this gives gradients to {listed(note.parameters)}"),
            excerpt("overwritten", "cleared", note.site, "this throws them away"),
            excerpt("needed", "stepped", note.step, "this has none to use"),
        ],
        advice="Keep the order `zero_grad()`, `backward()`, `step()`.",
    )


def _other_parameters(note: Note) -> Message:
    optimizer, getting = optimizer_of(note), listed(note.parameters)
    if note.cause == "replaced":
        headline = f"{getting} cannot learn, because {optimizer} has the parameters of an earlier layer in their place"
        holds = "some of its parameters are no longer in the model, and never had a gradient"
        advice = "Create the optimizer after you have replaced the layer."
    else:
        headline = f"{optimizer} never had a gradient, because it has none of the parameters that get one"
        holds = "its own parameters are not in the graph"
        advice = "Create the optimizer again, from the model as it is now. It keeps the parameters that it was given."
    return note_message(
        note,
        headline=headline,
        excerpts=[
            excerpt("saved", "computed", note.backward, f"this gives gradients to {getting}"),
            excerpt("overwritten", "stepped", note.step, holds),
        ],
        advice=advice,
    )


def _zero(note: Note) -> Message:
    layers, op = layers_in(note), note.op
    return note_message(
        note,
        headline=f"{layers} cannot learn, because the gradient of `{op}` is always zero",
        excerpts=[
            excerpt("overwritten", "blocked", note.site, f"a small change to the input of `{op}` changes nothing"),
            excerpt("needed", "backward", note.backward, f"this gives {layers} a gradient of exactly zero"),
        ],
        advice=(
            f"Let the gradient pass straight through: write `x + (x.{op}() - x).detach()` in place of `x.{op}()`. "
            "The values stay the same."
        ),
    )
