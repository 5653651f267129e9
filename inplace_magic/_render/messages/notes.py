"""The messages for training that raises nothing and cannot be working."""

from __future__ import annotations

from ..._facts import DELIBERATE, Note, Site
from .cuts import HIDES_IT, advice_for, cut_excerpts, listed, quoted
from .message import Excerpt, Message, Role
from .phrases import code_of, count, named, place

_IF_MEANT = (
    "If they are not meant to learn, freeze them with `requires_grad_(False)`, or leave them out of the optimizer."
)


def message_for_note(note: Note) -> Message:
    if note.kind == "nan_parameters":
        return _nan(note)
    if note.cause == "cut" and note.cuts:
        return _cut(note)
    if note.cause == "cleared":
        return _cleared(note)
    return _other_parameters(note)


def _message(note: Note, *, headline: str, excerpts: list[Excerpt], advice: str, why: tuple[str, ...] = ()) -> Message:
    return Message("note", code_of(note.kind), headline, tuple(excerpts), notes=why, advice=(advice,))


def _excerpt(role: Role, title: str, site: Site | None, says: str) -> Excerpt:
    return Excerpt(role, title, site, place(site), (says,))


def _optimizer(note: Note) -> str:
    return named(note.optimizer, "the optimizer")


def _cut(note: Note) -> Message:
    cut = note.cuts[0]
    because = "the loss has no graph that leads to them" if cut.kind in DELIBERATE else f"{quoted(cut)} cuts the graph"
    afterword = HIDES_IT if note.reaches_nothing else _IF_MEANT
    several = ("All these lines cut them off. The gradient needs a way through one of them.",)
    return _message(
        note,
        headline=f"{listed(note.parameters)} cannot learn, because {because}",
        excerpts=[
            *cut_excerpts(note.cuts),
            _excerpt("needed", "stepped", note.step, "the optimizer never had a gradient for them"),
        ],
        advice=f"{advice_for(cut)} {afterword}",
        why=several if len(note.cuts) > 1 else (),
    )


def _cleared(note: Note) -> Message:
    return _message(
        note,
        headline=f"{_optimizer(note)} never had a gradient, because `zero_grad()` comes between backward and its step",
        excerpts=[
            _excerpt("saved", "computed", note.backward, f"this gives gradients to {listed(note.parameters)}"),
            _excerpt("overwritten", "cleared", note.site, "this throws them away"),
            _excerpt("needed", "stepped", note.step, "this has none to use"),
        ],
        advice="Keep the order `zero_grad()`, `backward()`, `step()`.",
    )


def _other_parameters(note: Note) -> Message:
    optimizer, getting = _optimizer(note), listed(note.parameters)
    if note.cause == "replaced":
        headline = f"{getting} cannot learn, because {optimizer} has the parameters of an earlier layer in their place"
        holds = "some of its parameters are no longer in the model, and never had a gradient"
        advice = "Create the optimizer after you have replaced the layer."
    else:
        headline = f"{optimizer} never had a gradient, because it has none of the parameters that get one"
        holds = "its own parameters are not in the graph"
        advice = "Create the optimizer again, from the model as it is now. It keeps the parameters that it was given."
    return _message(
        note,
        headline=headline,
        excerpts=[
            _excerpt("saved", "computed", note.backward, f"this gives gradients to {getting}"),
            _excerpt("overwritten", "stepped", note.step, holds),
        ],
        advice=advice,
    )


def _nan(note: Note) -> Message:
    excerpts = [_excerpt("overwritten", "stepped", note.step, "this updates them")] if note.step else []
    return _message(
        note,
        headline=f"training ended with NaN in at least {count(note.parameters.count, 'parameter')}",
        excerpts=excerpts,
        advice="Build the model again, since NaN stays in it. Then `--nan` names the op at which it starts.",
        why=("The usual causes are too high a learning rate, NaN in the data, and `log` or `sqrt` of zero.",),
    )
