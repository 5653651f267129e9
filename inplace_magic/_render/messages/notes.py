"""The messages for training that raises nothing and cannot be working."""

from __future__ import annotations

from ..._facts import DELIBERATE, Note, Site
from .message import Excerpt, Message, Role
from .no_gradient import HIDES_IT, advice_for, cut_excerpts, listed, quoted
from .phrases import code_of, count, layer_list, named, place

_IF_MEANT = (
    "If they are not meant to learn, freeze them with `requires_grad_(False)`, or leave them out of the optimizer."
)


def message_for_note(note: Note) -> Message:
    if note.kind == "nan_parameters":
        return _nan(note)
    if note.kind == "not_optimized":
        return _not_optimized(note)
    if note.kind == "discarded_gradient":
        return _discarded(note)
    if note.kind == "changed_training":
        return _gained(note) if note.cause == "gained" else _lost(note)
    if note.cause == "zero":
        return _zero(note)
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


def _layers(note: Note) -> str:
    return layer_list(note.parameters.layers) if note.parameters.layers else listed(note.parameters)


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


def _zero(note: Note) -> Message:
    layers, op = _layers(note), note.op
    return _message(
        note,
        headline=f"{layers} cannot learn, because the gradient of `{op}` is always zero",
        excerpts=[
            _excerpt("overwritten", "blocked", note.site, f"a small change to the input of `{op}` changes nothing"),
            _excerpt("needed", "backward", note.backward, f"this gives {layers} a gradient of exactly zero"),
        ],
        advice=(
            f"Let the gradient pass straight through: write `x + (x.{op}() - x).detach()` in place of `x.{op}()`. "
            "The values stay the same."
        ),
    )


def _not_optimized(note: Note) -> Message:
    layers, optimizer = _layers(note), _optimizer(note)
    if note.cause == "unregistered":
        because = "`parameters()` does not look inside a plain list or dict"
        advice = "Keep the layers in an `nn.ModuleList` or an `nn.ModuleDict`. Then create the optimizer again."
    else:
        because = f"{optimizer} was created without those parameters"
        advice = f"Give the parameters of {layers} to the optimizer too."
    return _message(
        note,
        headline=f"{layers} cannot learn, because {because}",
        excerpts=[
            _excerpt("saved", "computed", note.backward, f"this gives gradients to {layers}"),
            _excerpt("overwritten", "stepped", note.step, f"this does not update {layers}, and nothing else does"),
        ],
        advice=f"{advice} If {layers} should stay fixed, say so with `requires_grad_(False)`.",
    )


def _discarded(note: Note) -> Message:
    layers, optimizer, loss = _layers(note), note.optimizer or "optimizer", named(note.loss, "the loss")
    excerpts = [
        _excerpt("saved", "computed", note.backward, f"this gives gradients to {layers}"),
        _excerpt("overwritten", "cleared", note.cleared, "this throws the gradients away before a step has used them"),
    ]
    if note.step is None:
        headline = f"{layers} did not learn, because `{optimizer}.step()` never ran"
        advice = f"Call `{optimizer}.step()`, with its brackets, after `backward()`."
        return _message(note, headline=headline, excerpts=excerpts, advice=advice)
    used = note.calls - note.discarded
    excerpts.append(_excerpt("needed", "stepped", note.step, f"this used {used:,} of the {note.calls:,}"))
    return _message(
        note,
        headline=f"the gradients of {loss} were thrown away unused {note.discarded:,} times out of {note.calls:,}",
        excerpts=excerpts,
        advice=(
            f"Call `{optimizer}.step()` after each backward of {loss}. "
            "To add up several gradients for one step, call `zero_grad()` only after that step."
        ),
    )


def _gained(note: Note) -> Message:
    layers, loss = _layers(note), named(note.loss, "another loss")
    return _message(
        note,
        headline=f"the error is gone, but {loss} now also trains {layers}",
        excerpts=[
            _excerpt("saved", "computed", note.backward, f"this adds to the gradients of {layers}"),
            _excerpt("overwritten", "stepped", note.step, f"in the check that failed, this step did not use {loss}"),
        ],
        advice=(
            f"If that is not meant, limit the backward of {loss} to the model that it should train: "
            "`backward(inputs=list(that_model.parameters()))`."
        ),
    )


def _lost(note: Note) -> Message:
    layers, loss = _layers(note), named(note.loss, "the loss")
    excerpts = []
    if note.backward:
        excerpts.append(_excerpt("saved", "computed", note.backward, f"before the fix, this reached {layers}"))
    if note.step:
        excerpts.append(_excerpt("needed", "stepped", note.step, f"this now updates {layers} without {loss}"))
    if note.cuts:
        excerpts = [*cut_excerpts(note.cuts), *excerpts[:1]]
    return _message(
        note,
        headline=f"the error is gone, but {loss} no longer trains {layers}",
        excerpts=excerpts,
        advice="If that is not meant, undo the edit. A new `.detach()`, `.data` or `zero_grad()` is the usual cause.",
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
