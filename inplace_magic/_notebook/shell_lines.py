"""Notices a `!` line that starts Python, whose process no check of the cell can see into."""

from __future__ import annotations

import re

_PYTHON = re.compile(
    r"""^\s*!\s*(?:\w+=\S+\s+)*                # variables for its environment
        (?:\S*python[\d.]*|\{sys\.executable\})
        (?:[ \t]+-u)?[ \t]+
        (?P<program>(?:\S+\.py\b|-m[ \t]+(?!pip\b|inplace_magic\b)).*)""",
    re.MULTILINE | re.VERBOSE,
)


def program_started_by(cell: str) -> str | None:
    """The `train.py --fast` of a cell's `!python train.py --fast`."""
    found = _PYTHON.search(cell)
    return found["program"].strip() if found else None
