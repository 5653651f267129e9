"""Looks for the reason why some of an optimizer's parameters have had no gradient at its steps."""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor, distributions
from torch.nn import Module

from ..._compat.torch_private import identity_of, own_parameters, version_of
from ..._facts import DELIBERATE, Note
from ..._record.reader import CallStack, CutPlace, Leaf, OptimizerStep, Passage, Reader, merged
from ..._source.control_flow import is_whole_branch
from ..._util.tensors import parameters_of
from ..cuts.cut_facts import (
    among,
    describe_cuts,
    describe_parameters,
    leaves_behind,
    likeliest_first,
    listed_parameters,
)
from ..cuts.exported_values import exported_origins
from ..names.names import Names
from ..sites.calls import is_in_layer, users_expression
from ..sites.sites import Sources
from .histories import Loss, ParameterHistory
from .record import TrainingRecord

_SAMPLING = os.path.dirname(distributions.__file__)
_UNTRAINED_VERSION = 4  # at most: initialising a parameter, loading it and a try that fails each write to it


@dataclass(frozen=True)
class Suspicion:
    """A note that holds unless the rest of the check proves it wrong."""

    note: Note
    all_idle: Sequence[ParameterHistory] = ()  # it holds if none of these ever learns
    any_idle: dict[ParameterHistory, str | None] | None = None  # or for those of these that do not, with their names
    nothing_learns: bool = False  # it holds only if no optimizer ever has a gradient
    loss: Loss | None = None  # it holds only if no step that learns ever follows this one

    def look_for_changes(self, record: TrainingRecord) -> None:
        """Ask after the parameters now, since their model may be gone by the end of the check."""
        for history in self.any_idle or ():
            owner = history.owner() if history.owner else None
            is_replaced = owner is not None and history.leaf.identity not in _identities(own_parameters(owner))
            history.changes += is_replaced and not history.changes
            record.look_for_change(history)

    def standing_note(self, record: TrainingRecord, leading_to_learning: Container[Loss]) -> Note | None:
        if self.loss is not None and self.loss in leading_to_learning:
            return None
        if (self.nothing_learns and record.has_learned) or any(map(self._learns, self.all_idle)):
            return None
        if self.any_idle is None:
            return self.note
        names = [name for history, name in self.any_idle.items() if not self._learns(history)]
        return replace(self.note, parameters=listed_parameters(names)) if names else None

    def _learns(self, history: ParameterHistory) -> bool:
        """A gradient that has arrived since the last step shows that a cut is over."""
        is_about_to_learn = bool(history.gradients and history.optimizer) and self.note.cause != "cleared"
        return history.may_be_trained or is_about_to_learn


class _Culprit(NamedTuple):
    """A cut that keeps a backward from some idle parameters."""

    cut: CutPlace
    passage: Passage
    place: Loss
    behind: list[Tensor]
    is_often_meant: bool  # it then counts only if the optimizer has nothing that learns


@dataclass
class IdleParameters:
    """One step of an optimizer with idle parameters. It holds the user's objects, so it must not outlive the step."""

    record: TrainingRecord
    reader: Reader
    sources: Sources
    names: Names
    step: OptimizerStep
    held: list[Tensor]  # all the optimizer's parameters
    idle: list[Tensor]  # those that require a gradient, and have had none
    has_learned: bool  # whether any of its parameters has
    latest: list[Loss]  # those that led up to this step, oldest first

    def suspicions(self, clearings: Container[CallStack]) -> list[Suspicion]:
        """`clearings` are the places that have cleared gradients since the last backward."""
        if cleared := self._cleared(clearings):
            return cleared
        culprits = self._culprits()
        if all(_is_deliberate(each.cut) and each.passage is Passage.AS_TARGET for each in culprits):
            return self._holds_others() or self._cut(culprits)  # the optimizer may have the target network
        return self._cut(culprits)

    def _histories(self, parameters: list[Tensor]) -> list[ParameterHistory]:
        return [history for history, _ in self.record.parameters.with_histories(parameters)]

    @functools.cached_property
    def _losses(self) -> list[Loss]:
        return [loss for loss in self.record.losses if not loss.has_inputs]

    @functools.cached_property
    def _reached(self) -> list[Leaf]:
        return [leaf for loss in self._losses for leaf in _leaves(loss)]

    @functools.cached_property
    def _is_bare(self) -> bool:
        return not any(leaf.is_parameter for leaf in self._reached)

    @functools.cached_property
    def _suspects_deliberate_cuts(self) -> bool:
        """Only where the optimizer has nothing that learns, and has not simply lost a layer."""
        return self._is_bare or not (self.has_learned or any(map(self._is_orphan, self.idle)))

    def _cleared(self, clearings: Container[CallStack]) -> list[Suspicion]:
        """The backward gave it gradients, and `zero_grad` came before the step."""
        for loss in () if self.has_learned else reversed(self.latest):
            given = among(_leaves(loss), self.idle)
            places = [history.cleared_at for history in self._histories(given)]
            if places and places[0] and all(place in clearings for place in places):
                note = self._note(given, loss, cause="cleared", site=self.sources.of(places[0]))
                return [Suspicion(note, all_idle=self._histories(self.held))]
        return []

    def _cut(self, culprits: list[_Culprit]) -> list[Suspicion]:
        """The values that some parameters gave have reached the loss, but through a cut."""
        suspicions = []
        explained: set[int] = set()
        for culprit in culprits:
            fresh = [parameter for parameter in culprit.behind if identity_of(parameter) not in explained]
            if not fresh:
                continue
            explained |= _identities(fresh)
            alike = {each.cut: each.passage for each in culprits if _identities(fresh) <= _identities(each.behind)}
            alike = {culprit.cut: culprit.passage, **alike}
            first, *others = describe_cuts(alike, self.names, self.sources).values()
            cuts = (replace(first, behind=describe_parameters(fresh, self.names)), *others)
            suspicion = Suspicion(
                self._note(
                    fresh, culprit.place, cause="cut", site=first.site, cuts=cuts, reaches_nothing=self._is_bare
                ),
                all_idle=self._histories(self.held) if culprit.is_often_meant else (),
                any_idle={self.record.parameters.of(each): self.names.best(each) for each in fresh},
                loss=culprit.place if _is_deliberate(culprit.cut) else None,
            )
            suspicions.append(suspicion)
        return suspicions

    def _culprits(self) -> list[_Culprit]:
        """The likeliest first."""
        candidates = self.held if self._is_bare and not self.record.has_learned else self.idle
        reached = _identities(among(self._reached, candidates))
        unreached = [parameter for parameter in candidates if identity_of(parameter) not in reached]
        optimizer = id(self.step.optimizer())
        places = sorted(self.latest, key=lambda place: optimizer in place.cleared_before)[::-1]

        culprits = []
        for place in places if unreached else ():
            origins = merged(place.origins, exported_origins(self.reader, place.stack))
            for cut, passage in likeliest_first(origins).items():
                is_suspect = self._suspects_deliberate_cuts if _is_deliberate(cut) else not _is_optional(cut)
                behind = among(leaves_behind(cut), unreached) if is_suspect else []
                if behind := [parameter for parameter in behind if self.names.best(parameter)]:  # or no model has it
                    culprits.append(_Culprit(cut, passage, place, behind, self._is_often_meant(cut, passage, behind)))
        return sorted(culprits, key=lambda culprit: (culprit.is_often_meant, _is_deliberate(culprit.cut)))

    def _is_often_meant(self, cut: CutPlace, passage: Passage, behind: list[Tensor]) -> bool:
        """A fixed teacher, a gate, or a part that an earlier stage trained may share an optimizer with what learns."""
        if _is_deliberate(cut) or passage is Passage.AS_TARGET:
            return True
        if cut.kind == "checkpoint":  # nobody checkpoints a layer to keep it from learning
            return False
        if cut.gives_mask and not self._is_input_of_layer(cut):
            return True
        if all(version_of(parameter) > _UNTRAINED_VERSION for parameter in behind):
            return True
        in_eval_mode = [module for module in self.names.modules() if vars(module).get("training") is False]
        return _identities(behind) <= _identities(
            [each for module in in_eval_mode for each in Module.parameters(module)]
        )

    def _is_input_of_layer(self, cut: CutPlace) -> bool:
        """Whether a layer with weights takes the cut's values, as it does spikes. A mask only multiplies results."""
        places = [stack for stack, origins in self.reader.origins_entering().items() if cut in origins]
        layers = [stack.live_module() for stack in places if is_in_layer(stack)]
        return any(layer is not None and own_parameters(layer) for layer in layers)

    def _holds_others(self) -> list[Suspicion]:
        """Parameters that no optimizer has get the gradients, while this one has some that the model has lost."""
        held = _identities(self.held)
        untrained = [each for loss in self._losses for each in loss.graph.leaves.values() if not each.has_learned]
        outside = [each.leaf for each in untrained if each.leaf.is_parameter and each.leaf.identity not in held]
        outside = [leaf for leaf in outside if leaf.memory() is not None]
        is_dummy = sum(map(Tensor.numel, self.held)) == 1  # as one that only drives a schedule
        if not outside or is_dummy or among(self._reached, self.idle):
            return []
        getting = among(outside, self.names.tensors())
        claimed = _identities([each for optimizer in self.names.optimizers for each in parameters_of(optimizer)])
        unclaimed = [parameter for parameter in getting if identity_of(parameter) not in claimed]
        orphans = [parameter for parameter in self.idle if self._is_orphan(parameter)]
        step = self.sources.of(self.step.moment.stack)

        if self.has_learned:
            replacements = self._in_same_model(unclaimed) if orphans else []
            if not replacements or max(map(Tensor.dim, replacements)) != max(map(Tensor.dim, orphans)):
                return []
            note = self._note(replacements, self._losses[-1], cause="replaced", site=step)
            return [Suspicion(note, all_idle=self._histories([*orphans, *replacements]))]

        has_lost_its_model = bool(unclaimed) and len(orphans) == len(self.held)
        note = self._note(unclaimed or getting, self._losses[-1], cause="other_parameters", site=step)
        all_idle = self._histories([*self.held, *unclaimed])
        return [Suspicion(note, all_idle=all_idle, nothing_learns=not has_lost_its_model)]

    def _is_orphan(self, parameter: Tensor) -> bool:
        """Whether no module and no variable has it. The list that the optimizer was built from may."""
        names = self.names
        return not names.is_registered(parameter) and all(path.endswith("]") for path in names.paths(parameter))

    def _in_same_model(self, parameters: list[Tensor]) -> list[Tensor]:
        """Those that share a module with some of the optimizer's."""
        held = _identities(self.held)
        shared: set[int] = set()
        for module in self.names.modules() if parameters else ():
            members = _identities(list(Module.parameters(module)))
            if members & held:
                shared |= members
        return [parameter for parameter in parameters if identity_of(parameter) in shared]

    def _note(self, parameters: list[Tensor], place: Loss, **facts: Any) -> Note:
        return Note(
            kind="no_gradient",
            parameters=describe_parameters(parameters, self.names),
            optimizer=self.names.of_optimizer(self.step),
            step=self.sources.of(self.step.moment.stack),
            backward=self.sources.of(place.stack),
            **facts,
        )


def _leaves(loss: Loss) -> list[Leaf]:
    return [history.leaf for history in loss.graph.leaves.values()]


def _is_optional(cut: CutPlace) -> bool:
    """Whether a detach is all that a branch does, as for a warm-up. Only the source shows a branch not taken."""
    node = users_expression(cut.stack) if cut.kind == "detach" else None
    return node is not None and is_whole_branch(node)


def _is_deliberate(cut: CutPlace) -> bool:
    """A distribution's `sample` turns gradients off by itself, so that says nothing of what the program wants."""
    calls = cut.switch.calls if cut.switch else ()
    return cut.kind in DELIBERATE and not any(call.code.co_filename.startswith(_SAMPLING) for call in calls)


def _identities(tensors: Sequence[Tensor]) -> set[int]:
    return set(map(identity_of, tensors))
