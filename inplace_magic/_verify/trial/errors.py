"""Says what an exception in a trial was, and what the trial itself may have done to cause it."""

from __future__ import annotations

import os

from ..guard.processes import skipped_commands

_LONGEST_MESSAGE, _LONGEST_COMMAND = 80, 40  # characters


def error_in_words(error: BaseException) -> str:
    """A clause whose subject is the line that raised."""
    words = f"raises {type(error).__name__}"
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        name = os.path.basename(error.filename)  # its folder may be one of the trial's
        words += f" for `{name}`, which the real run may have moved or removed"
    elif message := _first_line(str(error), _LONGEST_MESSAGE):
        words += f" ({message})"
    if skipped_commands:
        words += f", after the trial skipped the command `{_first_line(skipped_commands[-1], _LONGEST_COMMAND)}`"
    return words


def _first_line(text: str, width: int) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= width else line[: width - 3] + "..."
