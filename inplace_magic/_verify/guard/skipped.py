"""What a trial has only seemed to do. A later error may come from that."""

from __future__ import annotations

import os
from typing import Any

from ..._render.messages.unverified import Skippable
from .patches import as_path

skipped: list[tuple[Skippable, str]] = []  # each as a kind and a name: ("command", "rm x")


def note_skipped(command: Any) -> None:
    """`command` is a line for the shell, or a program and its arguments."""
    if line := as_path(command):
        skipped.append(("command", line))
    elif words := [as_path(word) or "" for word in command]:
        skipped.append(("command", " ".join([os.path.basename(words[0]), *words[1:]])))
