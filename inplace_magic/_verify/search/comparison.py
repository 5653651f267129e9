"""Decides whether a fix gave the gradients of the reference run.

Rounding is told from a real change by how the difference arrives. A change appears in one jump. Rounding starts
within the dtype's tolerance and grows from step to step, as the optimizer carries it into the weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..gradients import Digest, Key, Measurement, TrialGradients

_NOISE_MARGIN = 10  # times the difference between two runs of the reference
_ROUNDING_MARGIN = 30  # times the rounding that was seen in earlier steps, or in the step's other parameters
_MOST_UNCERTAINTY = 0.1  # beyond this, a comparison could miss a real change


@dataclass(frozen=True)
class GradientComparison:
    verdict: Literal["same", "different", "unknown"]
    size: float = 0.0  # the largest relative difference
    parameter: str | None = None  # where it is
    stopped: tuple[str, ...] = ()  # parameters that no gradient reaches any more
    is_used: bool = True  # False where only gradients that no step used differ
    backwards: int | None = None  # how far it could compare, where noise ended that early
    is_noisy: bool = False  # two runs of the reference disagree


class _Difference(NamedTuple):
    size: float
    parameter: str | None = None


def compare(
    ours: TrialGradients, reference: TrialGradients, repeat: TrialGradients | None, failing_call: int
) -> GradientComparison:
    """`repeat` is a second run of the reference, which shows how much it differs from itself."""
    tolerance = max(ours.tolerance, reference.tolerance)
    steps = [each for each in reference.measurements if each.is_step]
    others = [each for each in reference.measurements if not each.is_step]
    judge = _Judge(_Run(ours), _Run(repeat) if repeat else None, tolerance, failing_call)
    comparison = judge.compare(steps or others)
    if comparison.verdict != "same" or comparison.backwards:
        return comparison
    if steps and (unused := judge.compare(others)).verdict == "different":
        return GradientComparison("different", unused.size, unused.parameter, is_used=False)
    if not (ours.is_whole and reference.is_whole):
        return comparison
    if extra := ours.steps - reference.steps:
        return GradientComparison("different", 1.0, next(iter(extra)))
    if not judge.saw_rounding and (values := _final_difference(ours, reference, repeat)).size > tolerance:
        return GradientComparison("different", values.size, values.parameter)
    return comparison


class _Run:
    """One run's digests, to look up by the keys of another's."""

    def __init__(self, gradients: TrialGradients) -> None:
        self._gradients = gradients
        self._digests = {
            (each.is_step, key): digest for each in gradients.measurements for key, digest in each.digests.items()
        }

    def pairs(self, wanted: Measurement) -> dict[Key, tuple[Digest, Digest]]:
        """This run's digest beside each of the measurement's, where this run got that far and measured it."""
        run = self._gradients
        has_passed = run.is_whole or run.backwards > wanted.backwards + 1
        pairs = {}
        for key, digest in wanted.digests.items():
            name, number = key
            if (wanted.is_step, key) in self._digests:
                pairs[key] = (self._digests[True, key] if wanted.is_step else self._closest(key, digest), digest)
            elif has_passed and run.steps[name] < number:
                pairs[key] = ((), digest)
        return pairs

    def _closest(self, key: Key, wanted: Digest) -> Digest:
        """With no step to go by, a leaf's gradients may come in another order, since a fix can swap two calls."""
        name, number = key
        near = [(False, (name, other)) for other in range(number - 2, number + 3)]
        digests = [self._digests[each] for each in near if each in self._digests]
        return min(digests, key=lambda digest: _distance(digest, wanted).absolute)


class _Judge:
    def __init__(self, ours: _Run, repeat: _Run | None, tolerance: float, failing_call: int) -> None:
        self._ours, self._repeat = ours, repeat
        self._tolerance, self._failing_call = tolerance, failing_call
        self.saw_rounding = False

    def compare(self, measurements: list[Measurement]) -> GradientComparison:
        drift = 0.0  # the largest difference so far that rounding explains
        reached = 0
        for position, measurement in enumerate(measurements):
            if not self._ours.pairs(measurement):
                continue
            difference = self._difference(self._ours, measurement).size
            noise = self._noise(measurement)
            if drift and measurement.backwards > reached + 1:  # it may have grown in the steps that were left out
                drift = max(drift, difference)
            limit = max(self._tolerance, _NOISE_MARGIN * noise, _ROUNDING_MARGIN * drift)
            if limit > _MOST_UNCERTAINTY:
                return self._same_so_far(reached, is_noisy=_NOISE_MARGIN * noise > self._tolerance)
            if difference > limit:
                return self._different(measurements[position:])
            drift, reached = max(drift, difference), measurement.backwards
        return GradientComparison("same" if reached > self._failing_call else "unknown")

    def _same_so_far(self, reached: int, is_noisy: bool) -> GradientComparison:
        if reached > self._failing_call:
            return GradientComparison("same", backwards=reached)
        return GradientComparison("unknown", is_noisy=is_noisy)

    def _different(self, measurements: list[Measurement]) -> GradientComparison:
        differences = [(self._difference(self._ours, each), self._noise(each)) for each in measurements]
        clear = [difference for difference, noise in differences if difference.size > _NOISE_MARGIN * noise]
        worst = max(clear, key=lambda difference: difference.size)
        pairs = [(name, pair) for each in measurements for (name, _), pair in self._ours.pairs(each).items()]
        still_learning = {name for name, (got, _) in pairs if any(got)}
        stopped = dict.fromkeys(name for name, (_, wanted) in pairs if any(wanted) and name not in still_learning)
        return GradientComparison("different", worst.size, worst.parameter, tuple(stopped))

    def _noise(self, measurement: Measurement) -> float:
        return self._difference(self._repeat, measurement).size if self._repeat else 0.0

    def _difference(self, run: _Run, measurement: Measurement) -> _Difference:
        """The largest relative difference among the measurement's parameters.

        A gradient whose true value is zero, such as that of a bias before BatchNorm, is nothing but rounding. So a
        parameter is excused if it moves no more than rounding has moved the others.
        """
        distances = {name: _distance(*pair) for (name, _), pair in run.pairs(measurement).items()}
        self.saw_rounding |= any(each.absolute for each in distances.values())
        rounding = max((each.absolute for each in distances.values() if each.relative <= self._tolerance), default=0.0)
        counted = [
            _Difference(each.relative, name)
            for name, each in distances.items()
            if each.relative <= self._tolerance or each.absolute > _ROUNDING_MARGIN * rounding
        ]
        return max(counted, default=_Difference(0.0))


class _Distance(NamedTuple):
    absolute: float
    relative: float


def _distance(got: Digest, wanted: Digest) -> _Distance:
    got, wanted = got or [0.0] * len(wanted), wanted or [0.0] * len(got)
    if len(got) != len(wanted):
        return _Distance(math.inf, 1.0)
    absolute = math.dist(got, wanted)
    if not math.isfinite(absolute):  # NaN is equal to nothing, so go by the text
        return _Distance(0.0, 0.0) if str([*got]) == str([*wanted]) else _Distance(math.inf, 1.0)
    return _Distance(absolute, absolute and absolute / (math.hypot(*wanted) or math.hypot(*got)))


def _final_difference(ours: TrialGradients, reference: TrialGradients, repeat: TrialGradients | None) -> _Difference:
    """Only for runs whose gradients were identical, so that no optimizer had any rounding to amplify.

    It shows an edit that loses a write to a weight or a buffer after the last gradient.
    """
    differences = []
    for name in reference.final_values.keys() & ours.final_values.keys():
        wanted = reference.final_values[name]
        if repeat is None or not _distance(repeat.final_values.get(name, ()), wanted).absolute:
            differences.append(_Difference(_distance(ours.final_values[name], wanted).relative, name))
    return max(differences, default=_Difference(0.0))
