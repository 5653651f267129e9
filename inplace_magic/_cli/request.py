"""What the command line asks of the run of a script or a module."""

from __future__ import annotations

from dataclasses import dataclass

from .._fix.own_patch import OwnPatch
from .._options import Options


@dataclass(frozen=True)
class Request:
    options: Options
    steps: int | None
    own_patch: OwnPatch | None
