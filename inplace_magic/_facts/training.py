"""What learned from what. As in `findings.py`, field names are the keys of a saved report."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from .site import Site

TrainingStatus = Literal[
    "learned",  # an optimizer's step used its gradient
    "updated",  # other code changed it, as hand-written SGD or a moving average does
    "zero_gradient",  # it was stepped, but with a gradient of exactly zero each time that was measured
    "zero_rate",  # it was stepped, but its learning rate was zero each time
    "frozen",  # `requires_grad` is False
    "grad_off",  # it ran only with gradients switched off
    "cut",  # its results reached a loss only through a cut, such as `.detach()`
    "no_gradient",  # no backward gave it a gradient, and no cut was seen
    "no_optimizer",  # it got gradients, and no optimizer was seen to hold it
    "not_stepped",  # it got gradients, and no step of its optimizer used them
]

LEARNING: tuple[TrainingStatus, ...] = ("learned", "updated")

_START_OF_PART = re.compile(r"\[[^\]]*\]|\.")


@dataclass(frozen=True)
class TrainingRow:
    """Parameters with the same story."""

    parameters: tuple[str, ...]
    optimizer: str | None = None
    losses: tuple[Site, ...] = ()  # the backward calls whose gradients its updates used
    updates: int = 0  # steps at which these parameters had a gradient
    gradient_norm: float | None = None  # of them all, at a recent one of those steps
    status: TrainingStatus = "learned"
    site: Site | None = None  # the line that froze them, switched gradients off, or cut the graph
    loss_names: tuple[str, ...] = ()  # one for each of `losses`
    gradient_norms: tuple[float | None, ...] = ()  # one for each of `parameters`
    other_optimizers: tuple[str, ...] = ()  # that have stepped them too
    unnamed: int = 0  # further parameters, which no variable of the user's leads to


def prefixes_of(path: str) -> Iterator[str]:
    """The paths that lead to this one, outermost first: `a`, `a.b`, `a.b[0]` and `a.b[0].weight`."""
    for part in _START_OF_PART.finditer(path):
        yield path[: part.start()]
    yield path


def layers_of(parameters: Collection[str], rows: Iterable[TrainingRow]) -> list[str]:
    """The fewest paths that cover these parameters and no other of the rows: `model.head` for its weight and bias."""
    chosen = set(parameters)
    others = [name for row in rows for name in row.parameters if name not in chosen]
    shared = {prefix for name in others for prefix in prefixes_of(name)}
    layers = (next((prefix for prefix in prefixes_of(name) if prefix not in shared), name) for name in parameters)
    return list(dict.fromkeys(layers))
