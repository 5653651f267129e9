"""Lets a loop that posts its metrics go on. Each HTTP request seems to succeed, with an empty answer."""

from __future__ import annotations

import functools
import http.client
import io
import os
from typing import Any

from .skipped import skipped

EMPTY_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def drop_requests() -> None:
    """urllib, urllib3 and requests all build on this class, which then seems always connected, also for HTTPS."""
    socket = property(_Unconnected, lambda connection, value: None)
    http.client.HTTPConnection.sock = socket


class _Unconnected:
    """As much of a socket as those libraries use."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._host = connection.host

    def makefile(self, *args: Any, **kwargs: Any) -> io.BytesIO:
        skipped.append(("request", self._host))
        return io.BytesIO(EMPTY_ANSWER)

    def fileno(self) -> int:
        """A pool polls it, to learn whether the server has hung up."""
        return _never_readable()

    def _ignore(self, *args: object) -> None:
        pass

    sendall = settimeout = setsockopt = shutdown = close = _ignore


@functools.cache
def _never_readable() -> int:
    return os.pipe()[0]
