"""Tells whether the trial's own guard has caused an exception."""

from __future__ import annotations

import errno
import os
import socket

from ..._render.messages import unverified
from ..obstacles import Refused

_REFUSALS = (errno.EACCES, errno.EPERM)  # a library may wrap the kernel's answer in an error of its own


def refusal_behind(error: BaseException | None) -> str | None:
    """What the guard refused, if that is what led to the error."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, Refused):  # a DataLoader puts its worker's traceback in front
            return str(error).strip().rpartition("Refused: ")[2]
        if isinstance(error, (socket.gaierror, ConnectionError)):
            return unverified.NEEDS_NETWORK
        if any(os.strerror(code) in str(error) for code in _REFUSALS):
            return unverified.REACHES_OUT
        error = error.__cause__ or error.__context__
    return None
