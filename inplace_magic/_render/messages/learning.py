"""The words in which the explorer says what learned. They are plain text, without `backticks`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from ..._facts.training import TrainingRow, TrainingStatus
from .captions import Facts, known, more
from .phrases import count, joined, line_of, listing

# "waiting" is for a layer whose turn had not come when the run ended.
Look = Literal["learns", "frozen", "stuck", "waiting"]

LAYER = "Layer"
STATUS = "Training"
NORM = "Gradient norm"
AXIS = "Gradient size (log scale)"
SKIPPED = "○ left out by inputs="

_MOST_NAMES = 4
_MOST_LISTED = 12
_SIGNS: dict[Look, str] = {"learns": "●", "frozen": "■", "stuck": "○", "waiting": "·"}
_MARKS: dict[TrainingStatus, str] = {
    "learned": "learns",
    "updated": "updated by code",
    "zero_gradient": "zero gradient",
    "zero_rate": "learning rate 0",
    "frozen": "frozen",
    "grad_off": "gradients off",
    "cut": "cut off",
    "no_gradient": "no gradient",
    "no_optimizer": "no optimizer",
    "not_stepped": "not stepped",
}
_EXPLANATIONS: dict[TrainingStatus, str] = {
    "learned": "learns",
    "updated": "changed by your code, not by an optimizer",
    "zero_gradient": "stepped, but each measured gradient was zero",
    "zero_rate": "stepped, but with a learning rate of zero",
    "frozen": "frozen",
    "grad_off": "ran only with gradients switched off",
    "cut": "cut off from the loss",
    "no_gradient": "got no gradient from any backward pass",
    "no_optimizer": "got gradients, but is in no optimizer that the check saw",
    "not_stepped": "got gradients, but no step used them",
}


def mark(status: TrainingStatus, look: Look) -> str:
    """A status in a word or two, after a sign that tells the looks apart without colour."""
    text = "no update yet" if look == "waiting" else _MARKS[status]
    return f"{_SIGNS[look]} {text}"


def odd_gradient(size: float) -> str:
    """The mark for a gradient that an optimizer uses, but from which little can be learned."""
    if not math.isfinite(size):
        return "✕ gradient not finite"
    return "▽ tiny gradient" if size else mark("zero_gradient", "stuck")


def explanation(row: TrainingRow, look: Look) -> str:
    if look == "waiting":
        return "the run ended before any update"
    text = _EXPLANATIONS[row.status]
    return f"{text} ({line_of(row.site)})" if row.site else text


def norm(size: float | None) -> str:
    if size is None:
        return ""
    return f"{size:,.0f}" if 10 <= size < 10_000 else f"{size:.2g}"


def power_of_ten(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -3 <= exponent <= 3 else f"1e{exponent}"


def tiny_fact(ratio: int) -> tuple[str, str]:
    return "tiny gradient", f"over {ratio:,} times smaller than the largest in this model"


def training_facts(by_status: Mapping[str, Sequence[str]], rows: Sequence[TrainingRow], size: float | None) -> Facts:
    """The card of some parameters. `by_status` has their names for each explanation."""
    statuses = []
    for text, names in by_status.items():
        which = listing(names, most=_MOST_NAMES) if len(by_status) > 1 else None
        statuses.append(("training", joined(text, which, by=": ")))
    optimizers = dict.fromkeys(row.optimizer for row in rows if row.optimizer)
    updates = max(row.updates for row in rows)
    return known(
        *statuses,
        ("gradient norm", norm(size)),
        *(("loss", loss) for loss in _losses(rows)[:_MOST_LISTED]),
        ("optimizer", ", ".join(optimizers)),
        ("updates", count(updates, "step") if updates else None),
    )


def parameter_facts(norms: Mapping[str, float | None]) -> Facts:
    """A row for each parameter, with the norm of its gradient."""
    texts = [joined(name, norm(size)) for name, size in norms.items()]
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED:] = [more(len(texts) - _MOST_LISTED)]
    return tuple(("parameter", text) for text in texts)


def _losses(rows: Sequence[TrainingRow]) -> list[str]:
    losses = []
    for row in rows:
        names = dict(zip(row.losses, row.loss_names, strict=False))
        losses += [f"{names.get(site) or site.expression} ({line_of(site)})" for site in row.losses]
    return list(dict.fromkeys(losses))
