"""The sentences that say what trained and what did not. They are facts, and no alarm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._facts import LEARNING, Diagnosis, TrainingRow, TrainingStatus, layers_of
from .phrases import count, layer_list, listing, near

_MOST_GROUPS = 4

_REASONS: dict[TrainingStatus, str] = {
    "frozen": "frozen",
    "grad_off": "ran under `no_grad`",
    "cut": "cut off from the loss",
    "no_gradient": "got no gradient",
    "zero_gradient": "gradient of zero",
    "zero_rate": "learning rate of zero",
    "no_optimizer": "in no optimizer",
    "not_stepped": "no `step()` used the gradients",
}


def what_trained(diagnosis: Diagnosis) -> list[str]:
    """The sentences that follow the all-clear."""
    rows = _without_trifles(diagnosis.training)
    learning = [row for row in rows if row.status in LEARNING]
    idle = [row for row in rows if row.status not in LEARNING]
    if not learning and not diagnosis.tally.steps:
        return ["No optimizer stepped, so nothing was trained." if idle else "No optimizer stepped."]
    sentences = []
    if learning:
        sentences.append(f"Trained: {_groups(learning, rows, _how)}.")
    if idle:
        sentences.append(f"Not trained (fine if you meant that): {_groups(idle, rows, lambda row: _why(row, rows))}.")
    if diagnosis.trains_as_before:
        sentences.append("The same layers learn from the same losses as before the fix.")
    return sentences


def _without_trifles(rows: Sequence[TrainingRow]) -> list[TrainingRow]:
    """Leaves out a part of a learning layer that had a gradient of zero, as a critic's last bias does.

    Also parameters without a name, where others have one: those are the later folds of a long loop over models.
    """
    learning = {name.rpartition(".")[0] for row in rows if row.status in LEARNING for name in row.parameters}
    kept = []
    for row in rows:
        if row.status == "zero_gradient":
            stuck = [name for name in row.parameters if "." not in name or name.rpartition(".")[0] not in learning]
            row = replace(row, parameters=tuple(stuck))
        if row.parameters or (row.unnamed and not learning):
            kept.append(row)
    return kept


def _groups(chosen: list[TrainingRow], rows: Sequence[TrainingRow], describe: Callable[[TrainingRow], str]) -> str:
    """The layers of some rows, with one remark in brackets for all that share it."""
    by_remark: defaultdict[str, list[TrainingRow]] = defaultdict(list)
    for row in chosen:
        by_remark[describe(row)].append(row)
    parts = [f"{_layers(group, rows)} ({_with_steps(remark, group)})" for remark, group in by_remark.items()]
    if len(parts) > _MOST_GROUPS:
        parts[_MOST_GROUPS - 1 :] = [count(len(parts) - _MOST_GROUPS + 1, "more part")]
    return "; ".join(parts)


def _layers(group: list[TrainingRow], rows: Sequence[TrainingRow]) -> str:
    names = [name for row in group for name in row.parameters]
    if not names:
        return count(sum(row.unnamed for row in group), "parameter")
    return layer_list(layers_of(names, rows))


def _how(row: TrainingRow) -> str:
    if row.status == "updated":
        return f"updated, though no step of `{row.optimizer}` was seen" if row.optimizer else "updated by your own code"
    by = listing([f"`{name}`" for name in (row.optimizer, *row.other_optimizers)])
    losses = dict.fromkeys(row.loss_names)
    if not losses or any("(" in name for name in losses):  # a whole expression would be hard to read here
        return by
    return f"{by} on {listing([f'`{name}`' for name in losses], most=2)}"


def _with_steps(remark: str, group: list[TrainingRow]) -> str:
    if group[0].status != "learned":
        return remark
    fewest, most = min(row.updates for row in group), max(row.updates for row in group)
    steps = count(most, "step") if fewest == most else f"{fewest:,} to {most:,} steps"
    return f"{steps} of {remark}"


def _why(row: TrainingRow, rows: Sequence[TrainingRow]) -> str:
    reason = _REASONS[row.status]
    if row.site is None or row.status == "frozen":
        return reason
    backward = next((site for each in rows for site in each.losses), None)
    return f"{reason} on {near(row.site, backward)}"
