"""The layers of the guard, as one list."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from . import audit, landlock, native_files, processes, python_files
from .hiding import Hiding
from .overlay import Overlay
from .patches import Patches


def install_guard(folder: Path, hiding: Hiding | None, uses_landlock: bool) -> None:
    """Confine this process to `folder`."""
    temporary = folder / "tmp"
    temporary.mkdir()
    tempfile.tempdir = os.environ["TMPDIR"] = str(temporary)
    sys.dont_write_bytecode = True

    overlay, patches = Overlay(str(folder), hiding), Patches()
    if uses_landlock:
        landlock.confine_to(folder)
    python_files.divert(overlay, patches)
    native_files.divert(overlay, patches)
    processes.disarm(patches)
    patches.reach_imported_names()
    audit.refuse_the_rest(overlay)
