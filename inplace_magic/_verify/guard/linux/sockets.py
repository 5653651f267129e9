"""The supervisor's answers to calls that name an address. What a trial sends to the network is dropped."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import socket
import struct
import threading

from ..overlay import Overlay
from ..web import EMPTY_ANSWER
from .caller import Caller, Handler, as_int
from .system_calls import WORKING_FOLDER, failure

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_MESSAGE = struct.Struct("=QI52x")  # the address and its size, in one of the messages of `sendmmsg`
_ANY_PORT = bytes(2)
_CHUNK = 1 << 16  # bytes
_SECONDS_TO_SPEAK = 1.0  # a client that is silent for longer is waiting for the server's greeting


class SocketCalls:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._abstract_names: set[bytes] = set()  # that the trial itself has bound

    def handlers(self) -> dict[str, Handler]:
        return {
            "bind": self._bind,
            "connect": self._connect,
            "sendto": self._send_to,
            "sendmsg": lambda caller, _, message, *rest: self._send_messages(caller, message, 1),
            "sendmmsg": lambda caller, _, first, count, *rest: self._send_messages(caller, first, as_int(count)),
        }

    def _bind(self, caller: Caller, descriptor: int, address: int, size: int, *_: int) -> int | None:
        family, name = _address(caller, address, size)
        if family in _INTERNET:  # the real run may hold that port, so `listen` is left to pick a free one
            return None if name.startswith(_ANY_PORT) else 0
        if family == socket.AF_UNIX and name[:1] in (b"", b"\0"):
            self._abstract_names.add(name)
        self._require_own(caller, family, name)
        return None

    def _connect(self, caller: Caller, descriptor: int, address: int, size: int, *_: int) -> int | None:
        family, name = _address(caller, address, size)
        if family not in _INTERNET:
            self._require_own(caller, family, name)
            return None
        ours, theirs = socket.socketpair()
        _position, flags = caller.position_and_flags(descriptor)
        theirs.setblocking(not flags & os.O_NONBLOCK)
        caller.give(theirs.detach(), flags, replacing=as_int(descriptor))
        threading.Thread(target=_drain, args=(ours,), daemon=True).start()
        return 0

    def _send_to(
        self, caller: Caller, descriptor: int, content: int, length: int, flags: int, address: int, size: int
    ) -> int | None:
        if not address:  # it is connected, so `_connect` has seen it
            return None
        family, name = _address(caller, address, size)
        if family in _INTERNET:
            return length
        self._require_own(caller, family, name)
        return None

    def _send_messages(self, caller: Caller, first: int, count: int) -> None:
        for index in range(count):
            address, size = _MESSAGE.unpack(caller.read(first + index * _MESSAGE.size, _MESSAGE.size))
            if address and size:
                self._require_own(caller, *_address(caller, address, size))

    def _require_own(self, caller: Caller, family: int, name: bytes) -> None:
        """DataLoader workers pass their batches over sockets in the trial's own folder."""
        if family == socket.AF_NETLINK:  # the kernel itself, which lists the network's interfaces
            is_own = not any(name[2:])
        elif family != socket.AF_UNIX:
            is_own = False
        elif name[:1] in (b"", b"\0"):
            is_own = name in self._abstract_names
        else:
            path = os.fsdecode(name.partition(b"\0")[0])
            is_own = self._overlay.holds(os.path.join(caller.path_of(WORKING_FOLDER), path))
        if not is_own:
            raise failure(errno.EACCES)


def _address(caller: Caller, address: int, size: int) -> tuple[int, bytes]:
    content = caller.read(address, as_int(size))
    return struct.unpack_from("=H", content)[0], content[2:]


def _drain(connection: socket.socket) -> None:
    """Take all that is sent. Only a request in plain HTTP gets an answer, which is empty."""
    with connection, contextlib.suppress(OSError):
        if select.select([connection], [], [], _SECONDS_TO_SPEAK)[0] and b" HTTP/1.1\r\n" in connection.recv(_CHUNK):
            connection.sendall(EMPTY_ANSWER)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(_CHUNK):
            pass
