"""Which files a trial must not find, because the real run wrote them and the trial starts where that run did."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from dataclasses import dataclass

_ALWAYS_NEW = ("/proc/", "/sys/", "/dev/")  # their files bear the present time

# Of Linux's `statx`.
_WORKING_FOLDER, _DO_NOT_FOLLOW, _BIRTH_TIME = -100, 0x100, 0x800
_RESULT_SIZE, _BIRTH_TIME_OFFSET = 256, 80


@dataclass(frozen=True)
class Hiding:
    since: int  # nanoseconds, on the clock of files
    includes_rewritten: bool  # False to hide only what did not exist before

    def has_changed(self, path: str) -> bool:
        """For a folder, whether its entries have."""
        return not path.startswith(_ALWAYS_NEW) and os.path.lexists(path) and os.lstat(path).st_mtime_ns > self.since

    def hides(self, path: str) -> bool:
        if not self.has_changed(path):
            return False
        born = _birth_time(path)
        if born is not None and born > self.since:
            return True
        return (born is None or self.includes_rewritten) and not os.path.isdir(path)


def _birth_time(path: str) -> int | None:
    """None where the file system does not keep it."""
    if sys.platform != "linux":
        status = os.lstat(path)
        return int(getattr(status, "st_birthtime", status.st_ctime) * 1e9)  # on Windows, `st_ctime` is that too
    result = ctypes.create_string_buffer(_RESULT_SIZE)
    ctypes.CDLL(None).statx(_WORKING_FOLDER, os.fsencode(path), _DO_NOT_FOLLOW, _BIRTH_TIME, result)
    (known,) = struct.unpack_from("=I", result)
    seconds, nanoseconds = struct.unpack_from("=qI", result, _BIRTH_TIME_OFFSET)
    return seconds * 10**9 + nanoseconds if known & _BIRTH_TIME else None
