"""What can stand in the way of a verdict."""

from __future__ import annotations


class Obstacle(Exception):
    """A fix cannot be measured. The text is a clause for the report, which shows it after "unverified:"."""


class Refused(PermissionError):
    """A trial tried something that could reach beyond it. The text says what, as in "opens a network connection".

    It is an `OSError`, so that a library which can do without goes on.
    """
