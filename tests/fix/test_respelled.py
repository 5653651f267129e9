"""A program that is written another way, with the same bug, is still cured."""

import os
import random

import case_files
import cures
import pytest
import respellings
from case_files import FIXABLE

RANDOM = random.Random(0)
SINGLE = [(name, (respelling,)) for name in FIXABLE for respelling in respellings.ALL]
MIXED = [(name, tuple(each for each in respellings.ALL if RANDOM.random() < 0.5)) for name in FIXABLE]
CHOSEN = SINGLE + MIXED if os.environ.get("ALL_CASES") else RANDOM.sample(SINGLE, 30) + RANDOM.sample(MIXED, 20)


@pytest.mark.parametrize(
    ("name", "chosen"),
    CHOSEN,
    ids=lambda value: value if isinstance(value, str) else "+".join(f.__name__ for f in value),
)
def test_a_respelled_program(shell, name, chosen):
    original, known_good = (cures.Program.of(case_files.load(each)) for each in (name, f"{name}.fixed"))
    for respelling in chosen:
        original, known_good = respelling(original), respelling(known_good)
    fixed, _ = cures.cured(shell, original)
    cures.assert_sound(shell, fixed, original, known_good)
