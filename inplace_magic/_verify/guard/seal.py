"""The ways in which a kernel can seal a trial, and the choice among them. Importing this does not import torch."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from .hiding import Hiding
from .linux import namespaces
from .linux.children import exit_status, fork_for
from .linux.supervisor import run_supervised
from .overlay import Overlay

Seal = Literal["namespaces", "seccomp", "sandbox", "none"]

_SEALS_BY_PLATFORM: dict[str, tuple[Seal, ...]] = {"linux": ("namespaces", "seccomp"), "darwin": ("sandbox",)}
SEALS = _SEALS_BY_PLATFORM.get(sys.platform, ())  # the best first
SUPERVISED = ("namespaces", "seccomp")

_SANDBOX_PROFILE = b"""
(version 1)
(allow default)
(deny file-write* network* signal appleevent-send)
(allow file-write* network* (subpath (param "FOLDER")))
(allow file-write-data (literal "/dev/null"))
(allow signal (target same-sandbox))
"""


def first_that_works(seals: Iterable[Seal], folder: Path) -> Seal | None:
    """Containers and old kernels refuse some seals, so each is tried in a process that only writes a file."""
    for seal in seals:
        if seal == "none" or _works(seal, folder):
            return seal
    return None


def _works(seal: Seal, folder: Path) -> bool:
    proof = folder / f"{seal}.works"
    exit_status(fork_for(lambda: run_sealed(seal, folder, None, lambda: proof.write_text(seal))))
    return proof.exists() and proof.read_text() == seal


def run_sealed(seal: Seal, folder: Path, hiding: Hiding | None, action: Callable[[], object]) -> None:
    """Run `action` so that it can change nothing but `folder`. The calling process is of no further use."""

    def supervise() -> None:
        run_supervised(Overlay(str(folder), hiding), action)

    if seal == "namespaces":
        namespaces.run_inside(folder, supervise)
    elif seal == "seccomp":
        supervise()
    else:
        if seal == "sandbox":
            _enter_sandbox(folder)
        action()


def _enter_sandbox(folder: Path) -> None:
    parameters = (ctypes.c_char_p * 3)(b"FOLDER", os.fsencode(folder.resolve()), None)
    reason = ctypes.c_char_p()
    enter = ctypes.CDLL(None).sandbox_init_with_parameters
    if enter(_SANDBOX_PROFILE, ctypes.c_uint64(0), parameters, ctypes.byref(reason)):
        raise OSError(reason.value)
