"""Rounding is not a change, and no change is too small to be one."""

from collections import Counter

import pytest

from inplace_magic._verify.gradients import Measurement, TrialGradients
from inplace_magic._verify.search.comparison import compare


def run(*steps):
    """Each step gives a gradient of one number for each parameter."""
    measurements = [
        Measurement(number, {(name, number): [value] for name, value in step.items()}, is_step=True)
        for number, step in enumerate(steps, 1)
    ]
    counts = Counter(name for step in steps for name in step)
    return TrialGradients(measurements, counts, tolerance=5e-5, backwards=len(steps), is_whole=True)


def verdict(ours, reference, repeat=None, failing_call=0):
    return compare(ours, reference, repeat, failing_call).verdict


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_size_of_the_loss_does_not_matter(scale):
    assert verdict(run({"w": 1.01 * scale}), run({"w": scale})) == "different"
    assert verdict(run({"w": 1.000001 * scale}), run({"w": scale})) == "same"


def test_a_small_gradient_is_excused_only_where_there_is_rounding():
    reference = run({"weight": 1.0, "bias": 1e-8})
    assert verdict(run({"weight": 1.0000001, "bias": -1e-8}), reference) == "same"
    assert verdict(run({"weight": 1.0, "bias": -1e-8}), reference) == "different"


def test_rounding_may_grow_but_not_jump():
    reference = run(*[{"w": 1.0}] * 3)
    assert verdict(run({"w": 1.00001}, {"w": 1.0002}, {"w": 1.003}), reference) == "same"
    assert verdict(run({"w": 1.00001}, {"w": 1.00001}, {"w": 1.003}), reference) == "different"


def test_a_reference_that_differs_from_itself_proves_nothing():
    comparison = compare(run({"w": 2.0}), run({"w": 1.0}), run({"w": 1.5}), failing_call=0)
    assert (comparison.verdict, comparison.is_noisy) == ("unknown", True)


def test_steps_before_the_failure_prove_nothing():
    assert verdict(run({"w": 1.0}), run({"w": 1.0}), failing_call=1) == "unknown"


def test_a_missing_or_an_extra_step_is_a_change():
    one, two = run({"w": 1.0}), run({"w": 1.0}, {"w": 1.0})
    assert verdict(one, two) == verdict(two, one) == "different"


def test_a_parameter_that_stops_learning_is_named():
    assert compare(run({"w": 0.0, "v": 2.0}), run({"w": 1.0, "v": 1.0}), None, 0).stopped == ("w",)
