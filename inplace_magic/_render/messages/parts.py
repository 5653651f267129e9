"""What the messages for errors and for notes are put together from."""

from __future__ import annotations

from ..._facts import Finding, Note, Site, code_of
from .cut_words import listed
from .message import Excerpt, Message, Role
from .phrases import layer_list, module, named, place


def error_message(
    finding: Finding, *, headline: str, excerpts: list[Excerpt], why: str, advice: str, warning: str | None = None
) -> Message:
    return Message(
        severity="error",
        code=code_of(finding.kind),
        headline=headline,
        excerpts=tuple(excerpts),
        notes=(why,),
        advice=(advice,),
        warnings=(warning,) if warning else (),
    )


def note_message(
    note: Note, *, headline: str, excerpts: list[Excerpt], advice: str, why: tuple[str, ...] = ()
) -> Message:
    return Message("note", code_of(note.kind), headline, tuple(excerpts), notes=why, advice=(advice,))


def excerpt(role: Role, title: str, site: Site | None, says: str, layer: str | None = None) -> Excerpt:
    return Excerpt(role=role, title=title, site=site, place=place(site, layer), notes=(says,))


def culprit(finding: Finding, says: str, title: str = "changed") -> Excerpt:
    """The excerpt of the line that the finding blames."""
    mutation = finding.mutation
    return excerpt("overwritten", title, mutation.site, says, layer=module(mutation.module, mutation.module_type))


def tensor_of(finding: Finding) -> str:
    return named(finding.tensor.label, "a tensor")


def optimizer_of(note: Note) -> str:
    return named(note.optimizer, "the optimizer")


def layers_in(note: Note) -> str:
    return layer_list(note.parameters.layers) if note.parameters.layers else listed(note.parameters)
