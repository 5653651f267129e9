"""The backstop: refuses whatever Python is about to do outside the trial that nothing has diverted."""

from __future__ import annotations

import os
import socket
import sys
from typing import Any

from ...._compat.python_private import WINDOWS_MODULE
from ...._render.messages import unverified
from ...obstacles import Refused
from ..overlay import WRITING_FLAGS, Overlay
from ..patches import as_path, trust, trusted

_NEVER = {
    "socket.getaddrinfo": unverified.OPENS_CONNECTION,
    "socket.gethostbyaddr": unverified.OPENS_CONNECTION,
    "socket.gethostbyname": unverified.OPENS_CONNECTION,
    "socket.getnameinfo": unverified.OPENS_CONNECTION,
    "syslog.syslog": unverified.WRITES_LOG,
    "os.exec": unverified.STARTS_PROGRAM,
    "os.forkpty": unverified.STARTS_PROGRAM,
    "os.posix_spawn": unverified.STARTS_PROGRAM,
    "os.spawn": unverified.STARTS_PROGRAM,
    "os.startfile": unverified.STARTS_PROGRAM,
    "os.system": unverified.STARTS_PROGRAM,
    "subprocess.Popen": unverified.STARTS_PROGRAM,
    f"{WINDOWS_MODULE}.CreateProcess": unverified.STARTS_PROGRAM,
}
# How many of each event's first arguments are paths that it changes.
_CHANGES_PATHS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "sqlite3.connect"), 1),
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"), 1),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), 2),
}
_ADDRESSED = ("socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg")
_SIGNALS = ("os.kill", "os.killpg")
_WATCHED = frozenset(("open", *_NEVER, *_CHANGES_PATHS, *_ADDRESSED, *_SIGNALS))


def refuse_the_rest(overlay: Overlay) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WATCHED and not trust.is_on:
            with trusted():
                objection = _objection(overlay, event, arguments)
            if objection:
                raise Refused(objection)

    sys.addaudithook(audit)


def _objection(overlay: Overlay, event: str, arguments: tuple[Any, ...]) -> str | None:
    """What the event would do outside the trial, in words; None if it is harmless."""
    if event in _NEVER:
        return _NEVER[event]
    if event in _ADDRESSED:
        return None if _is_own_address(overlay, *arguments) else unverified.OPENS_CONNECTION
    if event in _SIGNALS:
        return None if _is_own_process(arguments[0]) else unverified.SIGNALS_PROCESS
    if event == "open":
        path, _, flags = arguments
        changed = [path] if flags & WRITING_FLAGS else []
    else:
        changed = list(arguments[: _CHANGES_PATHS[event]])
    for path in map(as_path, changed):
        if path and ":memory:" not in path and "mode=memory" not in path and not overlay.is_own(path):
            return unverified.cannot_divert(path)
    return None


def _is_own_address(overlay: Overlay, endpoint: socket.socket, address: object) -> bool:
    """DataLoader workers pass their batches over sockets in the trial's own folder."""
    if address is None:  # it is connected already
        return True
    path = as_path(address)
    return path is not None and not path.startswith("\0") and overlay.is_own(path)


def _is_own_process(number: int) -> bool:
    if sys.platform == "win32":
        return number == os.getpid()
    try:
        return number >= 0 and os.getpgid(number) == os.getpgrp()
    except ProcessLookupError:
        return True
