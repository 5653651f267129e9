"""A thread of the trial that waits in a system call, as the supervisor sees it."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable
from pathlib import Path

from .system_calls import WORKING_FOLDER, system_call

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTICE = struct.Struct("=QIIiIQ6q")
_GO_ON, _AT_NUMBER = 1, 1
_LONGEST_PATH = 4096

# It gets the caller and the call's arguments, and returns the call's result. With None, the kernel makes the call.
Handler = Callable[..., int | None]


class Caller:
    def __init__(self, listener: int) -> None:
        """Takes the next call from the listener."""
        notice = ctypes.create_string_buffer(_NOTICE.size)
        system_call("ioctl", listener, _RECEIVE, notice)
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTICE.unpack(notice.raw)

    def answer(self, result: int | None, error: int = 0) -> None:
        answer = struct.pack("=QqiI", self._id, result or 0, -error, _GO_ON if result is None else 0)
        system_call("ioctl", self._listener, _SEND, answer)

    def read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def write(self, address: int, content: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), content, address)

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0])

    def path_of(self, descriptor: int) -> str:
        descriptor = as_int(descriptor)
        return os.readlink(f"/proc/{self.thread}/" + ("cwd" if descriptor == WORKING_FOLDER else f"fd/{descriptor}"))

    def position_and_flags(self, descriptor: int) -> tuple[int, int]:
        _, position, _, flags, *_ = Path(f"/proc/{self.thread}/fdinfo/{as_int(descriptor)}").read_text().split()
        return int(position), int(flags, 8)

    def give(self, descriptor: int, flags: int, replacing: int | None = None) -> int:
        """Move one of the supervisor's descriptors to the caller, and return its number there."""
        how = 0 if replacing is None else _AT_NUMBER
        request = struct.pack("=QIIII", self._id, how, descriptor, replacing or 0, flags & os.O_CLOEXEC)
        try:
            return system_call("ioctl", self._listener, _ADD_DESCRIPTOR, request)
        finally:
            os.close(descriptor)


def as_int(argument: int) -> int:
    """For an argument of C's type `int`, the upper half of the register means nothing."""
    return ctypes.c_int(argument).value
