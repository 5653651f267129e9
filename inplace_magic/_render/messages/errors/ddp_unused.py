"""The message for parameters whose gradients DistributedDataParallel is still waiting for."""

from __future__ import annotations

from dataclasses import replace

from ...._facts import Cut, Finding, Parameters
from ..cut_words import advice_for, cut_excerpts, listed, quoted, reason_for
from ..ddp_words import way_on
from ..message import Excerpt, Message
from ..parts import error_message, excerpt
from ..phrases import layer_list

_WHY = (
    "DistributedDataParallel (DDP) waits in each step for a gradient of every parameter that had "
    "`requires_grad=True` when the model was wrapped. Torch notices a missing one only at the next forward pass."
)
_FREEZE = "If {} is not meant to learn, add `.requires_grad_(False)` to the end of the line that builds it."
_SEARCH = "If only some steps train {}, pass `find_unused_parameters=True` to DDP."
# In place of that, by the finding's detail.
_OBSTACLES = {
    "static_graph": "If only some steps train {}, replace `static_graph=True` with `find_unused_parameters=True`.",
    "searches_already": "DDP has `find_unused_parameters=True` already, and that did not cover {}.",
    "has_checkpoints": f"{_SEARCH} Your checkpoints then need `use_reentrant=False`.",
    "has_outside_use": f"{_SEARCH} The loss may then use parameters only through what `forward` returns.",
}
# The whole advice, by the finding's detail.
_ADVICE = {
    "before_check": "That step was not observed. To see the reason, check the first steps of a new wrapper.",
    "replaced": "Replace layers before you wrap the model in DDP. DDP does not share the gradients of a later layer.",
    "has_inputs": (
        "With `inputs=`, `backward()` gives gradients only to those tensors. Remove `inputs=`. "
        "Or give each part that learns by itself a DDP wrapper of its own."
    ),
}
_BECAUSE = {
    "never_ran": "the forward pass did not use {it}",
    "skipped": "the last forward pass skipped {it}",
    "not_in_loss": "the loss does not use {its} result",
    "frozen": "the program froze {it} after wrapping the model in DDP",
    "grad_off": "the forward pass ran {it} with gradients switched off",
}


def message_for(finding: Finding) -> Message:
    excerpts = [each for cut in finding.cuts for each in _reason_excerpts(cut)]
    if finding.backward.site:
        excerpts.append(excerpt("needed", "backward", finding.backward.site, "this leaves DDP waiting"))
    excerpts.append(excerpt("needed", "noticed", finding.noticed, "the next forward pass raises the error"))
    message = error_message(finding, headline=_headline(finding), excerpts=excerpts, why=_WHY, advice=_advice(finding))
    message = replace(message, outlook=way_on(finding))
    if finding.cuts and finding.unexplained.count:
        return replace(message, notes=(*message.notes, f"No gradient reached {_layers(finding.unexplained)} either."))
    return message


def _layers(parameters: Parameters) -> str:
    if not parameters.count:
        return "some parameters"
    return layer_list(parameters.layers) if parameters.layers else listed(parameters)


def _headline(finding: Finding) -> str:
    if finding.detail == "replaced":
        new = f". The model now has {_layers(finding.unexplained)}" if finding.unexplained.count else ""
        return f"DDP is waiting for the gradient of a layer that was replaced after the model was wrapped{new}"
    if not finding.cuts:
        when = "a step before this check" if finding.detail == "before_check" else "the last step"
        return f"DDP is still waiting for the gradient of {_layers(finding.unexplained)} from {when}"
    cut = finding.cuts[0]
    it, its = ("it", "its") if len(cut.behind.layers) == 1 else ("them", "their")
    because = _BECAUSE.get(cut.kind, "").format(it=it, its=its) or reason_for(cut) or f"{quoted(cut)} cut the graph"
    return f"DDP got no gradient for {_layers(cut.behind)}, because {because}"


def _reason_excerpts(cut: Cut) -> list[Excerpt]:
    layers = _layers(cut.behind)
    match cut.kind:
        case "never_ran":
            return [
                Excerpt("overwritten", "unused", None, "no line to show", (f"`forward` was not seen to use {layers}",))
            ]
        case "skipped":
            return [excerpt("overwritten", "skipped", cut.site, f"this used {layers}, but not in the last step")]
        case "not_in_loss":
            return [excerpt("overwritten", "unused", cut.site, f"this uses {layers}; the loss ignores the result")]
        case "frozen":
            return [excerpt("overwritten", "frozen", cut.site, f"`requires_grad` of {layers} is set to False")]
    return cut_excerpts((cut,))


def _advice(finding: Finding) -> str:
    if finding.detail in _ADVICE:
        return _ADVICE[finding.detail]
    cut = next(iter(finding.cuts), None)
    layers = _layers(cut.behind if cut else finding.unexplained)
    subject = layers if cut and len(cut.behind.layers) == 1 else "such a layer"
    freeze, search = _FREEZE.format(subject), _OBSTACLES.get(finding.detail or "", _SEARCH).format(subject)
    if cut is None:
        return f"The reason was not observed. {freeze} {search}"
    match cut.kind:
        case "never_ran":
            return f"If {subject} should learn, use it in `forward`. {freeze} {search}"
        case "skipped":
            return search
        case "not_in_loss":
            return f"If {subject} should learn, add a term for its result to the loss. {freeze} {search}"
        case "frozen":
            return f"Freeze layers before you wrap the model in DDP. {search}"
        case "checkpoint":
            return advice_for(cut)
        case "grad_off" | "inference":
            return f"If {subject} should learn, run it with gradients on. {freeze} {search}"
    return f"{freeze} {search} If every step should train {subject}, the cut is the mistake. {advice_for(cut)}"
