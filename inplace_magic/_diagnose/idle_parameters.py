"""Looks for the reason why some of an optimizer's parameters have had no gradient at its steps."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn import Module

from .._compat.torch_private import identity_of
from .._facts import DELIBERATE, Note
from .._record.reader import CallStack, CutPlace, Leaf, OptimizerStep, Origins, Reader, running_frames
from .._util.tensors import parameters_of
from .cut_facts import among, describe_cut, describe_parameters, leaves_behind, listed_parameters
from .exported_values import exported_origins
from .names import Names
from .sites import Sources


@dataclass(frozen=True)
class BackwardPlace:
    """A place that calls backward, as it was on its first pass."""

    stack: CallStack
    tick: int
    leaves: list[Leaf]
    origins: Origins  # of the cut values in its graph


@dataclass(frozen=True)
class Suspicion:
    """A note that holds unless the rest of the check proves it wrong. Parameters go by their identities."""

    note: Note
    all_idle: Sequence[int] = ()  # it holds if none of these ever learns
    any_idle: dict[int, str | None] | None = None  # or for those of these that do not, each with its name
    nothing_learns: bool = False  # it holds only if no optimizer ever has a gradient

    def note_given(self, trained: set[int]) -> Note | None:
        if (self.nothing_learns and trained) or not trained.isdisjoint(self.all_idle):
            return None
        if self.any_idle is None:
            return self.note
        names = [name for identity, name in self.any_idle.items() if identity not in trained]
        return replace(self.note, parameters=listed_parameters(names)) if names else None


@dataclass
class IdleParameters:
    """One step of an optimizer with idle parameters. It holds the user's objects, so it must not outlive the step."""

    reader: Reader
    sources: Sources
    step: OptimizerStep
    held: list[Tensor]  # all the optimizer's parameters
    idle: list[Tensor]  # those that require a gradient, and have had none
    trained: Container[int]
    places: list[BackwardPlace]
    latest: list[BackwardPlace]  # those that led up to this step, oldest first

    def suspicions(self, clearings: list[tuple[CallStack, list[Tensor]]]) -> list[Suspicion]:
        """`clearings` are the calls of `zero_grad` since the last backward, each with what it cleared."""
        return self._cleared(clearings) or self._cut() or self._holds_others()

    @functools.cached_property
    def _names(self) -> Names:
        return Names.in_frames(running_frames())

    @functools.cached_property
    def _reached(self) -> list[Leaf]:
        return [leaf for place in self.places for leaf in place.leaves]

    @functools.cached_property
    def _has_learned(self) -> bool:
        return any(identity_of(parameter) in self.trained for parameter in self.held)

    def _cleared(self, clearings: list[tuple[CallStack, list[Tensor]]]) -> list[Suspicion]:
        """The backward gave it gradients, and `zero_grad` came before the step."""
        for place in () if self._has_learned else reversed(self.latest):
            given = among(place.leaves, self.idle)
            for stack, cleared in clearings:
                if given and _identities(given) <= _identities(cleared):
                    note = self._note(given, place, cause="cleared", site=self.sources.of(stack))
                    return [Suspicion(note, all_idle=list(_identities(self.held)))]
        return []

    def _cut(self) -> list[Suspicion]:
        """The values that some parameters gave have reached the loss, but through a cut."""
        reached = _identities(among(self._reached, self.idle))
        unreached = [parameter for parameter in self.idle if identity_of(parameter) not in reached]
        found: list[tuple[CutPlace, BackwardPlace, list[Tensor]]] = []
        for place in reversed(self.latest) if unreached else ():
            origins = {**exported_origins(self.reader, place.stack), **place.origins}
            for cut in sorted(origins, key=lambda cut: (-origins[cut], cut.kind == "no_derivative")):
                if cut.kind not in DELIBERATE and (behind := among(leaves_behind(cut), unreached)):
                    found.append((cut, place, behind))

        suspicions = []
        explained: set[int] = set()
        for _, place, behind in found:
            if _identities(behind) <= explained:
                continue
            fresh = [parameter for parameter in behind if identity_of(parameter) not in explained]
            explained |= _identities(behind)
            places = dict.fromkeys(cut for cut, _, others in found if _identities(fresh) <= _identities(others))
            cuts = tuple(describe_cut(cut, self._names, self.sources) for cut in places)
            note = self._note(fresh, place, cause="cut", site=cuts[0].site, cuts=cuts)
            suspicions.append(Suspicion(note, any_idle={identity_of(each): self._names.best(each) for each in fresh}))
        return suspicions

    def _holds_others(self) -> list[Suspicion]:
        """Parameters that no optimizer has get the gradients, while this one has some that the model has lost."""
        held = _identities(self.held)
        outside = [leaf for leaf in self._reached if leaf.is_parameter and leaf.identity not in held]
        outside = [leaf for leaf in outside if leaf.identity not in self.trained and leaf.memory() is not None]
        if not outside or among(self._reached, self.idle):
            return []
        getting = among(outside, self._names.tensors())
        claimed = _identities([each for optimizer in self._names.optimizers for each in parameters_of(optimizer)])
        unclaimed = [parameter for parameter in getting if identity_of(parameter) not in claimed]
        orphans = [parameter for parameter in self.idle if self._is_orphan(parameter)]
        step = self.sources.of(self.step.moment.stack)

        if self._has_learned:
            replacements = self._in_same_model(unclaimed) if orphans else []
            if not replacements:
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


def _identities(tensors: Sequence[Tensor]) -> set[int]:
    return set(map(identity_of, tensors))
