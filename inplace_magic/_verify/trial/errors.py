"""Says what an exception in a trial was, and what the trial itself may have done to cause it."""

from __future__ import annotations

import errno
import os
import socket

from ..guard.skipped import skipped
from ..obstacles import Refused

_LONGEST_MESSAGE, _LONGEST_COMMAND = 80, 40  # characters
_REFUSALS = (errno.EACCES, errno.EPERM)  # a library may wrap the kernel's answer in an error of its own


def error_in_words(error: BaseException) -> str:
    """A clause whose subject is the line that raised."""
    words = f"raises {type(error).__name__}"
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        name = os.path.basename(error.filename)  # its folder may be one of the trial's
        words += f" for `{name}`, which the real run may have moved or removed"
    elif message := _first_line(str(error), _LONGEST_MESSAGE):
        words += f" ({message})"
    if skipped:
        kind, name = skipped[-1]
        words += f", after the trial skipped {kind} `{_first_line(name, _LONGEST_COMMAND)}`"
    return words


def refusal_behind(error: BaseException | None) -> str | None:
    """What the guard refused, if that is what led to the error."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, Refused):  # a DataLoader puts its worker's traceback in front
            return str(error).strip().rpartition("Refused: ")[2]
        if isinstance(error, (socket.gaierror, ConnectionError)):
            return "needs an answer from the network"
        if any(os.strerror(code) in str(error) for code in _REFUSALS):
            return "does something that could reach beyond the trial"
        error = error.__cause__ or error.__context__
    return None


def _first_line(text: str, width: int) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= width else line[: width - 3] + "..."
