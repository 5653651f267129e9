"""Turns the record into the rows of a report."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from typing import NamedTuple

from ..._facts import Site, TrainingRow, TrainingStatus
from ..._record.reader import CutPlace, Leaf
from ..cuts.cut_facts import leaves_behind
from ..sites.sites import Sources
from .histories import Loss, ParameterHistory
from .losses import name_of_loss


class _Story(NamedTuple):
    """What the parameters of one row have in common."""

    status: TrainingStatus
    site: Site | None
    optimizer: str | None
    losses: tuple[Loss, ...]
    updates: int
    other_optimizers: tuple[str, ...]


def training_rows(
    histories: list[ParameterHistory], used: list[Leaf], cuts: list[CutPlace], sources: Sources
) -> tuple[TrainingRow, ...]:
    """A row for each story. `used` are the parameters that ops have taken."""
    have_run = set(map(_key, used))
    cut_of = functools.cache(functools.partial(_cut_of_each_leaf, cuts))
    # In a loop over models, one name stands for several parameters in turn. The last one counts.
    by_name: dict[object, tuple[ParameterHistory, _Story]] = {}
    for history in histories:
        cut = None if history.has_had_gradient or history.updates else cut_of().get(_key(history.leaf))
        if _belongs_in_report(history, has_run=cut is not None or _key(history.leaf) in have_run):
            by_name[history.label or history] = history, _story(history, cut, sources)

    by_story: defaultdict[_Story, list[ParameterHistory]] = defaultdict(list)
    for history, story in by_name.values():
        by_story[story].append(history)
    return tuple(_row(story, members, sources) for story, members in by_story.items())


def _key(leaf: Leaf) -> tuple[int, int]:
    """Python has one plain weak reference for each object, so this holds once the tensor is gone."""
    return leaf.identity, id(leaf.memory)


def _cut_of_each_leaf(cuts: list[CutPlace]) -> dict[tuple[int, int], CutPlace]:
    """The cuts in forward passes, as opposed to a copy or a `state_dict`. One on the way to a loss counts first."""
    found: dict[tuple[int, int], CutPlace] = {}
    for cut in sorted(cuts, key=lambda cut: not cut.entered_graph):
        is_whole_forward = cut.kind in ("grad_off", "inference", "frozen") and cut.stack.module is not None
        if cut.entered_graph or is_whole_forward:
            for leaf in leaves_behind(cut):
                found.setdefault(_key(leaf), cut)
    return found


def _belongs_in_report(history: ParameterHistory, has_run: bool) -> bool:
    """A leaf that is no `Parameter` may be a mere input, unless something updates it."""
    if history.updates or (history.optimizer and history.optimizer.steps):
        return True
    is_meant_to_learn = history.leaf.is_parameter or history.optimizer is not None
    return is_meant_to_learn and (has_run or history.has_had_gradient)


def _story(history: ParameterHistory, cut: CutPlace | None, sources: Sources) -> _Story:
    status = _status(history, cut)
    place = None
    if cut and status in ("grad_off", "cut"):
        place = cut.switch or cut.stack
    elif cut and status == "frozen" and cut.kind == "frozen":
        place = cut.switch
    return _Story(
        status=status,
        site=sources.of(place) if place else None,
        optimizer=history.optimizer.label if history.optimizer else None,
        losses=tuple(sorted(history.losses, key=lambda loss: loss.tick)),
        updates=history.updates,
        other_optimizers=tuple(dict.fromkeys(each.label for each in history.stepped_by))[1:],
    )


def _status(history: ParameterHistory, cut: CutPlace | None) -> TrainingStatus:
    if history.last_step and history.updates:
        if history.has_only_zeros:
            return "zero_gradient"
        return "learned" if history.has_had_learning_rate else "zero_rate"
    if history.is_updated_by_hand:
        return "updated"
    if history.has_had_gradient:
        return "not_stepped" if history.optimizer else "no_optimizer"
    if not history.requires_grad or (cut and cut.kind == "frozen"):
        return "frozen"
    if cut is None:
        return "no_gradient"
    return "grad_off" if cut.kind in ("grad_off", "inference") else "cut"


def _row(story: _Story, members: list[ParameterHistory], sources: Sources) -> TrainingRow:
    named = {label: history for history in members if (label := history.label)}
    norms = [norm for norm in map(_recent_norm, members) if norm is not None]
    losses = {site: name_of_loss(loss) for loss in story.losses if (site := sources.of(loss.stack))}
    return TrainingRow(
        parameters=tuple(named),
        optimizer=story.optimizer,
        losses=tuple(losses),
        updates=story.updates,
        gradient_norm=math.hypot(*norms) if norms else None,
        status=story.status,
        site=story.site,
        loss_names=tuple(losses.values()),
        gradient_norms=tuple(map(_recent_norm, named.values())),
        other_optimizers=story.other_optimizers,
        unnamed=len(members) - len(named),
    )


def _recent_norm(history: ParameterHistory) -> float | None:
    return history.norm if history.updates else None
