"""Linux's own guard, which also binds native code. It needs kernel 5.13 or later, and no privileges."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from pathlib import Path

# The system calls have these numbers on every architecture that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE_BETWEEN_FOLDERS, _TRUNCATE = 1 << 13, 1 << 14  # from versions 2 and 3
_BIND_AND_CONNECT_TCP = 0b11  # from version 4
_SIGNALS = 1 << 1  # from version 6


def is_available() -> bool:
    return sys.platform == "linux" and _version() > 0


def confine_to(folder: Path) -> None:
    """Forbid this thread, and all that it starts, to write outside the folder or to use TCP."""
    version = _version()
    writing = _WRITE_FILE | _REMOVE_AND_MAKE
    writing |= _MOVE_BETWEEN_FOLDERS if version >= 2 else 0
    writing |= _TRUNCATE if version >= 3 else 0
    network = _BIND_AND_CONNECT_TCP if version >= 4 else 0
    scopes = _SIGNALS if version >= 6 else 0
    handled = struct.pack("=QQQ", writing, network, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    # GPUs and DataLoader workers need /dev, and CUDA names its threads in /proc.
    for allowed in (folder, "/dev", "/proc"):
        descriptor = os.open(allowed, os.O_RDONLY)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", writing, descriptor), 0)
        os.close(descriptor)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _version() -> int:
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def _call(*arguments: int | bytes | None) -> int:
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
