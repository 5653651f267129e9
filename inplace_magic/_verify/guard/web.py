"""Lets a loop that posts its metrics go on. Each HTTP request seems to succeed, with an empty answer."""

from __future__ import annotations

import http.client
import io
import os
from typing import Any

from .skipped import skipped

_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def drop_requests() -> None:
    """urllib, urllib3 and requests all build on this class, which then seems always connected, also for HTTPS."""
    socket = property(_Unconnected, lambda connection, value: None)
    http.client.HTTPConnection.sock = socket


class _Unconnected:
    """As much of a socket as those libraries use."""

    _never_readable = -1

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._host = connection.host

    def makefile(self, *args: Any, **kwargs: Any) -> io.BytesIO:
        skipped.append(("the request to", self._host))
        return io.BytesIO(_ANSWER)

    def fileno(self) -> int:
        """A pool polls it, to learn whether the server has hung up."""
        if _Unconnected._never_readable < 0:
            _Unconnected._never_readable, _ = os.pipe()
        return _Unconnected._never_readable

    def _ignore(self, *args: object) -> None:
        pass

    sendall = settimeout = setsockopt = shutdown = close = _ignore
