"""Keeps a trial from running the user's commands, and from waiting for the user's other processes."""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import multiprocessing.spawn
import os
import subprocess
import sys
import traceback
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader

from ..._compat.python_private import SHARED_MEMORY_MODULE
from ..._render.messages import unverified
from ..._util.ownership import is_users
from ..obstacles import Refused
from .patches import AnyFunction, Patches, trusted
from .skipped import note_skipped

_DO_NOTHING = [sys.executable, "-I", "-S", "-c", ""]
_PLUMBING = ("stdin", "stdout", "stderr", "text", "universal_newlines", "encoding", "errors")


def disarm(patches: Patches, is_supervised: bool) -> None:
    patches.wrap(os, "system", _skip_system)
    patches.wrap(subprocess.Popen, "__init__", _skip_users_command if is_supervised else _skip_command)
    patches.wrap(DataLoader, "__iter__", _load_under_guard)
    patches.wrap(torch.distributed, "init_process_group", _start_group_of_one)
    multiprocessing.set_start_method(None, force=True)  # starting the trial has fixed it
    # A spawned process would run the user's main module from its start.
    patches.wrap(multiprocessing.spawn, "get_preparation_data", functools.partial(_refuse, unverified.STARTS_PROGRAM))
    if not is_supervised and sys.platform != "win32":  # no audit event tells of it
        shared_memory = import_module(SHARED_MEMORY_MODULE)
        patches.wrap(shared_memory, "shm_open", functools.partial(_refuse, unverified.SHARES_MEMORY))


def _refuse(what: str, *args: object, **kwargs: object) -> NoReturn:
    raise Refused(what)


def _start_group_of_one(call: AnyFunction, *args: Any, **kwargs: Any) -> None:
    """It meets in a store of its own, since the real run's port or file is taken."""
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    size = given.get("world_size", -1)
    if (size if size > 0 else int(os.environ.get("WORLD_SIZE", 0))) != 1:
        raise Refused(unverified.JOINS_GROUP)
    store = torch.distributed.HashStore()  # type: ignore[attr-defined]
    call(**{**given, "init_method": None, "store": store, "rank": 0, "world_size": 1})


def _skip_system(call: AnyFunction, command: Any) -> int:
    note_skipped(command)
    return 0


def _skip_users_command(call: AnyFunction, *args: Any, **kwargs: Any) -> None:
    """A library's command does run, under the seal. Triton needs the answers of `ptxas` and of a compiler."""
    run = functools.partial(_skip_command, call) if _is_called_by_user() else call
    run(*args, **kwargs)


def _is_called_by_user() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_users(frame.f_code):
            return True
        if package not in sys.stdlib_module_names and package != __name__.partition(".")[0]:
            return False
    return False


def _skip_command(call: AnyFunction, process: subprocess.Popen[Any], args: Any, *rest: Any, **kwargs: Any) -> None:
    """The command seems to succeed and to print nothing, so that a loop which runs one still gets a verdict."""
    note_skipped(args)
    plumbing = {name: kwargs[name] for name in _PLUMBING if name in kwargs}
    with trusted():
        call(process, _DO_NOTHING, **plumbing)


def _load_under_guard(call: AnyFunction, loader: DataLoader[Any]) -> Any:
    """A forked worker inherits the patches. Any other would not, so its batches are loaded here."""
    if loader.num_workers:
        context = loader.multiprocessing_context or multiprocessing
        if context.get_start_method() != "fork":
            vars(loader).update(num_workers=0, persistent_workers=False, timeout=0)
    return call(loader)
