"""The user's own patch, from `--patch`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PatchedFile:
    path: str  # absolute, with links resolved
    old: str
    new: str


@dataclass(frozen=True)
class OwnPatch:
    name: str  # as the user gave it
    files: tuple[PatchedFile, ...]
