"""What a trial learned, as digests that are small whatever the size of the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

Digest: TypeAlias = Sequence[float]  # a linear sketch of a tensor; empty where there was no gradient
Key: TypeAlias = tuple[str, int]  # the name of a parameter, and which of its gradients this is


@dataclass(frozen=True)
class Measurement:
    """The gradients that one optimizer step used, or that one backward gave to leaves which no optimizer steps."""

    backwards: int  # how many backward calls had ended by then
    digests: dict[Key, Digest]
    is_step: bool


@dataclass
class TrialGradients:
    measurements: list[Measurement] = field(default_factory=list)
    steps: Counter[str] = field(default_factory=Counter)  # of each parameter, measured or not
    final_values: dict[str, Digest] = field(default_factory=dict)  # of leaves and buffers, if the run finished
    tolerance: float = 0.0  # the relative difference that rounding explains, in the coarsest dtype that was in use
    backwards: int = 0
    is_whole: bool = False  # the code ran to its end

    def repeats_after(self, call: int) -> bool:
        """Whether some parameter has had two gradients since this backward call began, as in a loop's next step."""
        later = [each for each in self.measurements if each.backwards > call]
        counts = Counter(name for each in later for name, _ in each.digests)
        return any(number > 1 for number in counts.values())
