"""The supervisor's answer to a trial that lists a folder which the overlay has changed."""

from __future__ import annotations

import os
import struct
from collections import deque

from ..overlay import Overlay
from .caller import Caller

_ENTRY = struct.Struct("=QqHB")  # the inode, an offset, the entry's size and the file's type; the name follows
_TYPE_SHIFT = 12  # within a file's mode


class Listings:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._unread: dict[tuple[int, int], tuple[str, deque[bytes]]] = {}  # by thread and descriptor

    def forget(self, caller: Caller, descriptor: int) -> None:
        """The descriptor has been opened anew."""
        self._unread.pop((caller.thread, descriptor), None)

    def read(self, caller: Caller, descriptor: int, folder: str, result: int, size: int) -> int | None:
        key = caller.thread, descriptor
        listed, entries = self._unread.pop(key, ("", deque()))
        if listed != folder:
            position, _flags = caller.position_and_flags(descriptor)
            names = None if position else self._overlay.names_in(folder)  # the kernel ends what it has begun
            if names is None:
                return None
            entries = deque(self._entry(folder, name) for name in names)
        content = bytearray()
        while entries and len(content) + len(entries[0]) <= size:
            content += entries.popleft()
        if content:
            self._unread[key] = folder, entries
            caller.write(result, bytes(content))
        return len(content)

    def _entry(self, folder: str, name: str) -> bytes:
        status = os.lstat(self._overlay.for_link(os.path.join(folder, name)))
        encoded = os.fsencode(name)
        size = (_ENTRY.size + len(encoded) + 8) // 8 * 8  # with a closing zero, and aligned
        return (_ENTRY.pack(status.st_ino, 0, size, status.st_mode >> _TYPE_SHIFT) + encoded).ljust(size, b"\0")
