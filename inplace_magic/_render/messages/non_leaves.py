"""The note on a tensor that gets no `.grad` because an op has computed it."""

from __future__ import annotations

from ..._facts import Note
from .cut_words import listed
from .message import Excerpt, Message
from .parts import excerpt, note_message
from .phrases import named

_WHY = (
    "Torch fills in `.grad` only for a leaf: a tensor that you created, not one that an op computed. "
    "Even `.to(...)`, `.view(...)` and `* 0.1` are ops."
)


def message_for(note: Note) -> Message:
    tensor = named(note.variable or (note.site.expression if note.site else None), "a tensor")
    if note.read:
        headline = f"the `.grad` of {tensor} is None, because {tensor} is the result of an op"
    else:
        headline = f"{tensor} cannot learn, because it is the result of an op"
    says = f"this computes {tensor} from another tensor" if note.site else f"no line was found that computes {tensor}"
    excerpts = [excerpt("overwritten", "computed", note.site, says), _consequence(note, tensor)]
    return note_message(note, headline=headline, excerpts=excerpts, advice=_advice(note, tensor), why=(_WHY,))


def _consequence(note: Note, tensor: str) -> Excerpt:
    if note.read:
        return excerpt("needed", "read", note.read, "this gets None")
    if note.step:
        return excerpt("needed", "refused", note.step, f"the optimizer refuses {tensor}")
    return excerpt("needed", "backward", note.backward, "the gradient goes to that other tensor, which is not trained")


def _advice(note: Note, tensor: str) -> str:
    name = note.variable or "x"
    if note.cause == "rebound":
        return (
            f"Update {tensor} in place: write `{name} -= ...` inside `with torch.no_grad():`. "
            f"Then clear its gradient with `{name}.grad.zero_()`."
        )
    if note.step and note.parameters.names:
        return f"Give the optimizer {listed(note.parameters)}, and compute {tensor} from it in each step."
    if note.variable is None and note.parameters.names:
        return f"Read the `.grad` of {listed(note.parameters)} first, and then index or convert that gradient."
    if note.op:
        return (
            f"Keep the tensor from before `{note.op}` under a name of its own, and train that tensor. "
            f"Compute {tensor} from it in each forward pass."
        )
    if note.cause == "intermediate" and note.read:
        retain = f"Call `{name}.retain_grad()` before `backward()`."
        return f"{retain} Or read the `.grad` of {listed(note.parameters)}." if note.parameters.names else retain
    if note.is_parameter:
        return "Do the op inside `nn.Parameter(...)`, as in `nn.Parameter(x * 0.1)`. Then create the optimizer again."
    return f"Make {tensor} a leaf after the last op on it: `{name} = {name}.detach().requires_grad_()`."
