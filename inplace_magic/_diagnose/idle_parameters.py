"""Looks for the reason why some of an optimizer's parameters have had no gradient at its steps."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor, distributions
from torch.nn import Module

from .._compat.torch_private import identity_of, version_of
from .._facts import DELIBERATE, Note
from .._record.reader import CallStack, CutPlace, Leaf, OptimizerStep, Origins, Passage, Reader, merged, running_frames
from .._util.tensors import parameters_of
from .cut_facts import among, describe_cuts, describe_parameters, leaves_behind, likeliest_first, listed_parameters
from .exported_values import exported_origins
from .names import Names
from .sites import Sources

_SAMPLING = os.path.dirname(distributions.__file__)
_UNTRAINED_VERSION = 4  # at most: initialising a parameter, loading it and a try that fails each write to it


@dataclass(frozen=True)
class BackwardPlace:
    """A place that calls backward, as it was on its first pass."""

    stack: CallStack
    tick: int
    leaves: list[Leaf]
    origins: Origins  # of the cut values in its graph
    cleared_before: frozenset[int]  # the ids of the optimizers whose `zero_grad` led up to it


@dataclass(frozen=True)
class Suspicion:
    """A note that holds unless the rest of the check proves it wrong. Parameters go by their identities."""

    note: Note
    all_idle: Sequence[int] = ()  # it holds if none of these ever learns
    any_idle: dict[int, str | None] | None = None  # or for those of these that do not, each with its name
    nothing_learns: bool = False  # it holds only if no optimizer ever has a gradient
    backward: CallStack | None = None  # it holds only if no step ever makes use of this one

    def note_given(self, trained: set[int], used: Container[CallStack]) -> Note | None:
        if self.backward is not None and self.backward in used:
            return None
        if (self.nothing_learns and trained) or not trained.isdisjoint(self.all_idle):
            return None
        if self.any_idle is None:
            return self.note
        names = [name for identity, name in self.any_idle.items() if identity not in trained]
        return replace(self.note, parameters=listed_parameters(names)) if names else None


class _Culprit(NamedTuple):
    """A cut that keeps a backward from some idle parameters."""

    cut: CutPlace
    passage: Passage
    place: BackwardPlace
    behind: list[Tensor]
    is_often_meant: bool  # it then counts only if the optimizer has nothing that learns


@dataclass
class IdleParameters:
    """One step of an optimizer with idle parameters. It holds the user's objects, so it must not outlive the step."""

    reader: Reader
    sources: Sources
    step: OptimizerStep
    held: list[Tensor]  # all the optimizer's parameters
    idle: list[Tensor]  # those that require a gradient, and have had none
    has_learned: bool  # whether any of its parameters is among the trained
    trained: Container[int]
    places: list[BackwardPlace]
    latest: list[BackwardPlace]  # those that led up to this step, oldest first

    def suspicions(self, clearings: list[tuple[CallStack, list[Tensor]]]) -> list[Suspicion]:
        """`clearings` are the calls of `zero_grad` since the last backward, each with what it cleared."""
        return self._cleared(clearings) or self._cut() or self._holds_others()

    def owners(self) -> dict[int, weakref.ref[Module]]:
        """The module that has each idle parameter, by its identity."""
        idle = _identities(self.idle)
        return {
            identity: weakref.ref(module)
            for module in self._names.modules()
            for identity in idle & own_parameters(module)
        }

    @functools.cached_property
    def _names(self) -> Names:
        return Names.in_frames(running_frames())

    @functools.cached_property
    def _reached(self) -> list[Leaf]:
        return [leaf for place in self.places for leaf in place.leaves]

    @functools.cached_property
    def _is_bare(self) -> bool:
        return not any(leaf.is_parameter for leaf in self._reached)

    @functools.cached_property
    def _suspects_deliberate_cuts(self) -> bool:
        """Only where the optimizer has nothing that learns, and has not simply lost a layer."""
        return self._is_bare or not (self.has_learned or any(map(self._is_orphan, self.idle)))

    def _cleared(self, clearings: list[tuple[CallStack, list[Tensor]]]) -> list[Suspicion]:
        """The backward gave it gradients, and `zero_grad` came before the step."""
        for place in () if self.has_learned else reversed(self.latest):
            given = among(place.leaves, self.idle)
            for stack, cleared in clearings:
                if given and _identities(given) <= _identities(cleared):
                    note = self._note(given, place, cause="cleared", site=self.sources.of(stack))
                    return [Suspicion(note, all_idle=list(_identities(self.held)))]
        return []

    def _cut(self) -> list[Suspicion]:
        """The values that some parameters gave have reached the loss, but through a cut."""
        culprits = self._culprits()
        suspicions = []
        explained: set[int] = set()
        for culprit in culprits:
            fresh = [parameter for parameter in culprit.behind if identity_of(parameter) not in explained]
            if not fresh:
                continue
            explained |= _identities(fresh)
            alike = {each.cut: each.passage for each in culprits if _identities(fresh) <= _identities(each.behind)}
            alike = {culprit.cut: culprit.passage, **alike}
            first, *others = describe_cuts(alike, self._names, self.sources).values()
            cuts = (replace(first, behind=describe_parameters(fresh, self._names)), *others)
            suspicion = Suspicion(
                self._note(
                    fresh, culprit.place, cause="cut", site=first.site, cuts=cuts, reaches_nothing=self._is_bare
                ),
                all_idle=list(_identities(self.held)) if culprit.is_often_meant else (),
                any_idle={identity_of(each): self._names.best(each) for each in fresh},
                backward=culprit.place.stack if _is_deliberate(culprit.cut) else None,
            )
            suspicions.append(suspicion)
        return suspicions

    def _culprits(self) -> list[_Culprit]:
        """The likeliest first."""
        candidates = self.held if self._is_bare and not self.trained else self.idle
        reached = _identities(among(self._reached, candidates))
        unreached = [parameter for parameter in candidates if identity_of(parameter) not in reached]
        optimizer = id(self.step.optimizer())
        places = sorted(self.latest, key=lambda place: optimizer in place.cleared_before)[::-1]

        culprits = []
        for place in places if unreached else ():
            origins = merged(place.origins, exported_origins(self.reader, place.stack))
            for cut, passage in likeliest_first(origins).items():
                is_suspect = not _is_deliberate(cut) or self._suspects_deliberate_cuts
                behind = among(leaves_behind(cut), unreached) if is_suspect else []
                if behind := [parameter for parameter in behind if self._names.best(parameter)]:  # or no model has it
                    culprits.append(_Culprit(cut, passage, place, behind, self._is_often_meant(cut, passage, behind)))
        return sorted(culprits, key=lambda culprit: (culprit.is_often_meant, _is_deliberate(culprit.cut)))

    def _is_often_meant(self, cut: CutPlace, passage: Passage, behind: list[Tensor]) -> bool:
        """A fixed teacher, a gate, or a part that an earlier stage trained may share an optimizer with what learns."""
        if _is_deliberate(cut) or passage is Passage.AS_TARGET or cut.gives_mask:
            return True
        if all(version_of(parameter) > _UNTRAINED_VERSION for parameter in behind):
            return True
        in_eval_mode = [module for module in self._names.modules() if vars(module).get("training") is False]
        return _identities(behind) <= _identities(
            [each for module in in_eval_mode for each in Module.parameters(module)]
        )

    def _holds_others(self) -> list[Suspicion]:
        """Parameters that no optimizer has get the gradients, while this one has some that the model has lost."""
        held = _identities(self.held)
        outside = [leaf for leaf in self._reached if leaf.is_parameter and leaf.identity not in held]
        outside = [leaf for leaf in outside if leaf.identity not in self.trained and leaf.memory() is not None]
        is_dummy = sum(map(Tensor.numel, self.held)) == 1  # as one that only drives a schedule
        if not outside or is_dummy or among(self._reached, self.idle):
            return []
        getting = among(outside, self._names.tensors())
        claimed = _identities([each for optimizer in self._names.optimizers for each in parameters_of(optimizer)])
        unclaimed = [parameter for parameter in getting if identity_of(parameter) not in claimed]
        orphans = [parameter for parameter in self.idle if self._is_orphan(parameter)]
        step = self.sources.of(self.step.moment.stack)

        if self.has_learned:
            replacements = self._in_same_model(unclaimed) if orphans else []
            if not replacements or max(map(Tensor.dim, replacements)) != max(map(Tensor.dim, orphans)):
                return []
            note = self._note(replacements, self.places[-1], cause="replaced", site=step)
            return [Suspicion(note, all_idle=list(_identities([*orphans, *replacements])))]

        has_lost_its_model = bool(unclaimed) and len(orphans) == len(self.held)
        note = self._note(unclaimed or getting, self.places[-1], cause="other_parameters", site=step)
        all_idle = list(held | _identities(unclaimed))
        return [Suspicion(note, all_idle=all_idle, nothing_learns=not has_lost_its_model)]

    def _is_orphan(self, parameter: Tensor) -> bool:
        """Whether no module and no variable has it. The list that the optimizer was built from may."""
        names = self._names
        return not names.is_registered(parameter) and all(path.endswith("]") for path in names.paths(parameter))

    def _in_same_model(self, parameters: list[Tensor]) -> list[Tensor]:
        """Those that share a module with some of the optimizer's."""
        held = _identities(self.held)
        shared: set[int] = set()
        for module in self._names.modules() if parameters else ():
            members = _identities(list(Module.parameters(module)))
            if members & held:
                shared |= members
        return [parameter for parameter in parameters if identity_of(parameter) in shared]

    def _note(self, parameters: list[Tensor], place: BackwardPlace, **facts: Any) -> Note:
        return Note(
            kind="no_gradient",
            parameters=describe_parameters(parameters, self._names),
            optimizer=self._names.of_optimizer(self.step),
            step=self.sources.of(self.step.moment.stack),
            backward=self.sources.of(place.stack),
            **facts,
        )


def own_parameters(module: Module) -> set[int]:
    """The identities of a module's parameters, without those of its layers."""
    return _identities(list(Module.parameters(module, recurse=False)))


def _is_deliberate(cut: CutPlace) -> bool:
    """A distribution's `sample` turns gradients off by itself, so that says nothing of what the program wants."""
    calls = cut.switch.calls if cut.switch else ()
    return cut.kind in DELIBERATE and not any(call.code.co_filename.startswith(_SAMPLING) for call in calls)


def _identities(tensors: Sequence[Tensor]) -> set[int]:
    return set(map(identity_of, tensors))
