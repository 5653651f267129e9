"""On every faulty program, the first fixes lead to a clean one that learns what a correct program learns."""

import os
import random
from pathlib import Path

import case_files
import cures
import pytest

FAULTY = [name for name in case_files.NAMES if case_files.load(name).header["expect"] != "clean"]
VERIFIED = FAULTY if os.environ.get("ALL_CASES") else random.Random(0).sample(FAULTY, 12)
MESSY_FOLDER = Path(__file__).parent / "programs"
MESSY = sorted(path.stem for path in MESSY_FOLDER.glob("*.py") if not path.stem.endswith(".fixed"))


def programs(name):
    """The faulty program and the correct one."""
    folder = MESSY_FOLDER if name in MESSY else case_files.FOLDER
    return [cures.Program.of(case_files.load(each, folder)) for each in (name, f"{name}.fixed")]


@pytest.mark.parametrize("name", FAULTY + MESSY)
def test_the_default_first_fixes(shell, name):
    original, known_good = programs(name)
    fixed, fixes = cures.cured(shell, original)
    cures.assert_sound(shell, fixed, original, known_good)
    if {fix["grade"] for fix in fixes} == {"keeps"}:
        assert cures.verdict(shell, fixed, original) != "different"


@pytest.mark.parametrize("name", VERIFIED)
def test_the_verified_first_fixes(shell, name):
    original, known_good = programs(name)
    fixed, fixes = cures.cured(shell, original, "--verify")
    cures.assert_sound(shell, fixed, original, known_good)
    assert all(fix["trial"] for fix in fixes), [fix["unverified"] for fix in fixes]
    # A verdict is for a fix together with the later ones, so the first is for them all.
    is_copyable = "earlier_cell" not in name  # a graph from before the check does not travel
    assert fixes[0]["gradients"] == (cures.verdict(shell, fixed, original) if is_copyable else None)
