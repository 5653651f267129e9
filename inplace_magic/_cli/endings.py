"""The ways in which a checked process ends: with an error, and with its last thread."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from .._diagnose.graph.torch_messages import is_autograd_error
from .._observer import Recording
from .._render.terminal import write
from .._util.patching import replaced
from .._util.tracebacks import without_machinery
from .faults import INTERRUPTED
from .streams import flush_programs_streams


def failure_in(raised: BaseException | None) -> BaseException | None:
    """None for the `sys.exit()` of a program that went well."""
    return None if isinstance(raised, SystemExit) and raised.code in (None, 0) else raised


def announce(error: BaseException) -> int:
    """Print the error as Python would, and return the status that it would exit with."""
    flush_programs_streams()
    if not isinstance(error, SystemExit):
        return _print_traceback(error)
    if isinstance(error.code, int):
        return error.code
    if error.code is None:
        return 0
    write(f"{error.code}\n", sys.stderr)
    return 1


def _print_traceback(error: BaseException) -> int:
    """Torch's frames add nothing to an error that the report explains. A hook of the program's gets them all."""
    whole = error.__traceback__
    if is_autograd_error(error) and sys.excepthook is sys.__excepthook__:
        error.__traceback__ = without_machinery(whole)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as request:
        return announce(request)
    except Exception as fault:  # such as a hook that logs to a closed file
        fault.__context__ = error
        sys.__excepthook__(type(fault), fault, fault.__traceback__)
    finally:
        error.__traceback__ = whole
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


@contextlib.contextmanager
def noting_failed_threads(recording: Recording) -> Iterator[None]:
    """An error that ends a thread is shown to the user, so it is not one that the program caught."""
    show = threading.excepthook

    def note_and_show(failure: threading.ExceptHookArgs) -> None:
        if error := failure.exc_value:
            recording.note_end_of_thread(error)
            failure = threading.ExceptHookArgs((failure.exc_type, error, error.__traceback__, failure.thread))
        show(failure)

    with replaced((threading, "excepthook"), note_and_show):
        yield


def outlast(*waits: Callable[[], None]) -> BaseException | None:
    """Wait for what is still running. Returns what cut the wait short, such as an interrupt."""
    try:
        for wait in waits:
            wait()
    except BaseException as raised:
        return raised
    return None
