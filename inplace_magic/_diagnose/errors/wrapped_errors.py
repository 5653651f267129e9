"""Recognises one of autograd's errors that was raised where no check can look, and has come back as text."""

from __future__ import annotations

from ..._compat.torch_private import is_compilers_error
from ..._facts import RaisedIn
from ..._util.tracebacks import causes_of
from ..graph.torch_messages import is_autograd_error

_QUOTED_TRACEBACK = "Traceback (most recent call last)"
_FROM_A_THREAD = " in replica "  # DataParallel quotes tracebacks too, though its threads are watched


def where_raised(error: BaseException | None) -> RaisedIn | None:
    """Where the autograd error within this one was raised; None if it wraps none."""
    for link in causes_of(error):
        text = _message_of(link)
        if not is_autograd_error(RuntimeError(text)):
            continue
        if is_compilers_error(link):
            return "compiler"
        if _QUOTED_TRACEBACK in text and _FROM_A_THREAD not in text.partition("\n")[0]:
            return "worker"
    return None


def _message_of(error: BaseException) -> str:
    """Launchers and pools have error classes of their own. No `__str__` is run, since it may be the user's."""
    return error.args[0] if error.args and type(error.args[0]) is str else ""
