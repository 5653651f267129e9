"""The patches within a trial, as one list."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from ..._render.messages import unverified
from ..obstacles import Refused
from . import processes, repeats, web
from .hiding import Hiding
from .overlay import Overlay
from .patches import AnyFunction, Patches
from .portable import audit, python_files
from .seal import SUPERVISED, Seal


def install_guard(folder: Path, hiding: Hiding | None, seal: Seal) -> None:
    """Call it within `run_sealed`."""
    temporary = folder / "tmp"
    temporary.mkdir()
    tempfile.tempdir = os.environ["TMPDIR"] = str(temporary)
    sys.dont_write_bytecode = True

    patches, is_supervised = Patches(), seal in SUPERVISED
    if is_supervised:
        patches.wrap(os, "chdir", _enter_folder)
    else:
        overlay = Overlay(str(folder), hiding)
        python_files.divert(overlay, patches)
        audit.refuse_the_rest(overlay)
    patches.wrap(sys.modules["builtins"], "input", _refuse_input)
    processes.disarm(patches, is_supervised)
    repeats.tolerate(patches)
    web.drop_requests()
    patches.reach_imported_names()


def _enter_folder(call: AnyFunction, path: Any) -> None:
    """A supervisor cannot change the trial's working folder, but it can open one that exists only in the overlay."""
    try:
        call(path)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_DIRECTORY)
        os.fchdir(descriptor)
        os.close(descriptor)


def _refuse_input(call: AnyFunction, prompt: object = "") -> NoReturn:
    raise Refused(unverified.READS_INPUT)
