"""Keeps a trial from starting programs, and from joining the user's other processes."""

from __future__ import annotations

import functools
import multiprocessing
import os
import subprocess
import sys
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader

from ..obstacles import Refused
from .patches import Patches, trusted
from .python_files import Call, as_path

_DO_NOTHING = [sys.executable, "-I", "-S", "-c", ""]
_PLUMBING = ("stdin", "stdout", "stderr", "text", "universal_newlines", "encoding", "errors")

skipped_commands: list[str] = []  # a later error may come from what they did not do


def disarm(patches: Patches) -> None:
    patches.wrap(os, "system", _skip_system)
    patches.wrap(subprocess.Popen, "__init__", _skip_command)
    patches.wrap(DataLoader, "__iter__", _load_under_guard)
    multiprocessing.set_start_method(None, force=True)  # starting the trial has fixed it

    # These raise no audit event.
    if sys.platform != "win32":
        patches.wrap(
            import_module("_posixsubprocess"), "fork_exec", functools.partial(_refuse, "starts another program")
        )
        for name in ("shm_open", "shm_unlink"):
            patches.wrap(import_module("_posixshmem"), name, functools.partial(_refuse, "uses named shared memory"))
    for name in ("init_process_group", "rendezvous", "TCPStore", "FileStore"):
        _refuse_in_distributed(patches, name)


def _refuse_in_distributed(patches: Patches, name: str) -> None:
    refuse = functools.partial(_refuse, "joins a process group")
    member = getattr(torch.distributed, name, None)
    if isinstance(member, type):  # it must stay a class
        patches.wrap(member, "__init__", refuse)
    else:
        patches.wrap(torch.distributed, name, refuse)


def _refuse(what: str, *args: object, **kwargs: object) -> NoReturn:
    raise Refused(what)


def note_skipped(command: Any) -> None:
    """`command` is a line for the shell, or a program and its arguments."""
    if line := as_path(command):
        skipped_commands.append(line)
    elif words := [as_path(word) or "" for word in command]:
        skipped_commands.append(" ".join([os.path.basename(words[0]), *words[1:]]))


def _skip_system(call: Call, command: Any) -> int:
    note_skipped(command)
    return 0


def _skip_command(call: Call, process: subprocess.Popen[Any], args: Any, *rest: Any, **kwargs: Any) -> None:
    """The command seems to succeed and to print nothing, so that a loop which runs one still gets a verdict."""
    note_skipped(args)
    plumbing = {name: kwargs[name] for name in _PLUMBING if name in kwargs}
    with trusted():
        call(process, _DO_NOTHING, **plumbing)


def _load_under_guard(call: Call, loader: DataLoader[Any]) -> Any:
    """A forked worker inherits the guard. Any other would not, so its batches are loaded here."""
    if loader.num_workers:
        context = loader.multiprocessing_context or multiprocessing
        if context.get_start_method() != "fork":
            vars(loader).update(num_workers=0, persistent_workers=False, timeout=0)
    return call(loader)
