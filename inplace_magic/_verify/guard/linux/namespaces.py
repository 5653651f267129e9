"""Namespaces in which every mount is read-only, and which hold no network and no other process.

The supervisor runs inside them too, so they hold even if the supervisor makes a mistake.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Callable
from pathlib import Path

from .children import end_with_parent, exit_status, fork_for
from .system_calls import WORKING_FOLDER, system_call

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_BIND, _PRIVATE, _READ_ONLY, _RECURSIVE = 0x1000, 0x40000, 1, 0x8000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def run_inside(folder: Path, action: Callable[[], object]) -> None:
    """Only `folder` stays writable. The calling process must have one thread."""
    _unshare()
    end_with_parent()
    _make_read_only_except(os.fsencode(folder))
    _start_loopback()

    def as_first_process() -> None:
        system_call("mount", b"proc", b"/proc", b"proc", 0, None)
        action()

    exit_status(fork_for(as_first_process))


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    # In a user namespace, root could no longer read the private files of other users.
    system_call("unshare", _MOUNTS | _IPC | _PROCESSES | _NETWORK | (_USERS if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _make_read_only_except(folder: bytes) -> None:
    _change_mounts(b"/", propagation=_PRIVATE)  # first, or the mounts below would show outside
    system_call("mount", folder, folder, None, _BIND, None)
    _change_mounts(b"/", add=_READ_ONLY)
    _change_mounts(folder, remove=_READ_ONLY)


def _change_mounts(top: bytes, add: int = 0, remove: int = 0, propagation: int = 0) -> None:
    attributes = struct.pack("=4Q", add, remove, propagation, 0)
    system_call("mount_setattr", WORKING_FOLDER, top, _RECURSIVE, attributes, len(attributes))


def _start_loopback() -> None:
    """Gloo needs an address, even for a group of one process."""
    with socket.socket() as handle:
        system_call("ioctl", handle.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
