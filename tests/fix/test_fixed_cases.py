"""On every faulty program, the first fixes lead to a clean one that learns what a correct program learns."""

import os
import random

import case_files
import cures
import pytest
from case_files import FIXABLE, MESSY

VERIFIED = FIXABLE if os.environ.get("ALL_CASES") else random.Random(0).sample(FIXABLE, 12)


def programs(name):
    """The faulty program and the correct one."""
    return [cures.Program.of(case_files.load(each)) for each in (name, f"{name}.fixed")]


@pytest.mark.parametrize("name", FIXABLE + MESSY)
def test_the_default_first_fixes(shell, name):
    original, known_good = programs(name)
    fixed, fixes = cures.cured(shell, original)
    cures.assert_sound(shell, fixed, original, known_good)
    if {fix["grade"] for fix in fixes} == {"keeps"}:
        assert cures.verdict(shell, fixed, original) != "different"


@pytest.mark.parametrize("name", VERIFIED)
@pytest.mark.usefixtures("warm_workers")
def test_the_verified_first_fixes(shell, name):
    original, known_good = programs(name)
    fixed, fixes = cures.cured(shell, original, "--verify")
    cures.assert_sound(shell, fixed, original, known_good)
    assert all(fix["trial"] for fix in fixes), [fix["unverified"] for fix in fixes]
    # A verdict is for a fix together with the later ones, so the first is for them all.
    is_copyable = "earlier_cell" not in name  # a graph from before the check does not travel
    assert fixes[0]["gradients"] == (cures.verdict(shell, fixed, original) if is_copyable else None)


@pytest.mark.parametrize("name", FIXABLE + MESSY if os.environ.get("ALL_CASES") else MESSY)
def test_no_later_fix_does_harm(shell, name):
    """It may leave the next bug, but it makes no error of its own, and it keeps the training if it says so."""
    original, _ = programs(name)
    report = cures.report_of(shell, original)
    choices = [(fix, cures.with_fix(shell, original, fix)) for fix in report["findings"][0]["fixes"][1:]]
    for fix, fixed in choices:
        after = cures.report_of(shell, fixed)
        assert after["outcome"] != "unchecked", fix
        if after["outcome"] == "clean" and fix["grade"] == "keeps":
            assert cures.verdict(shell, fixed, original) != "different", fix
