"""The parent of a trial, which answers each system call that could reach beyond the trial."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import socket
import stat
import threading
from collections.abc import Callable
from concurrent.futures import Future

import psutil

from ...scratch import kill_descendants
from ..overlay import Overlay
from .caller import Caller, Handler, as_int
from .children import end_with_parent, fork_for
from .files import FileCalls
from .seccomp import install_filter
from .sockets import SocketCalls
from .system_calls import failure, numbers, system_call

_ADOPT_ORPHANS = 36
_POLLING_MILLISECONDS = 5


def run_supervised(overlay: Overlay, action: Callable[[], object]) -> None:
    """Run `action` in a sealed child. Returns once that child and all that it started are gone."""
    handlers = {**FileCalls(overlay).handlers(), **SocketCalls(overlay).handlers(), **_SIGNAL_HANDLERS}
    system_call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)  # a daemon of the trial then stays a descendant
    end_with_parent()
    ours, theirs = socket.socketpair()

    def sealed() -> None:
        _seal(theirs, list(handlers))
        end_with_parent()
        action()

    child = fork_for(sealed)
    theirs.close()
    try:
        _, (listener,), _, _ = socket.recv_fds(ours, 1, 1)
        _serve(listener, child, {number: handlers[name] for name, number in numbers().items() if name in handlers})
    finally:
        kill_descendants(psutil.Process())


def _seal(channel: socket.socket, supervised: list[str]) -> None:
    os.setpgid(0, 0)
    _disconnect_inherited(channel.fileno())
    listener: Future[int] = Future()
    # Sending is a supervised call, so it takes a thread that is older than the filter.
    sender = threading.Thread(target=lambda: socket.send_fds(channel, [b"."], [listener.result()]))
    sender.start()
    listener.set_result(install_filter(supervised))
    sender.join()
    os.close(listener.result())
    channel.close()


def _disconnect_inherited(spared: int) -> None:
    """No filter sees a write to what is open already, such as a log that a library opened as it was imported."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            is_writable = os.lstat(f"/proc/self/fd/{name}").st_mode & stat.S_IWUSR
            kind = stat.S_IFMT(os.fstat(int(name)).st_mode)
            if is_writable and kind in (stat.S_IFREG, stat.S_IFSOCK, stat.S_IFIFO) and int(name) != spared:
                os.dup2(nowhere, int(name))
    os.close(nowhere)


def _serve(listener: int, child: int, handlers: dict[int, Handler]) -> None:
    calls = select.poll()
    calls.register(listener, select.POLLIN)
    while os.waitpid(child, os.WNOHANG) == (0, 0):
        if any(events & select.POLLIN for _, events in calls.poll(_POLLING_MILLISECONDS)):
            with contextlib.suppress(FileNotFoundError):  # the caller has been interrupted or killed
                _answer(Caller(listener), handlers)


def _answer(caller: Caller, handlers: dict[int, Handler]) -> None:
    try:
        result = handlers[caller.number](caller, *caller.arguments)
    except Exception as error:  # whatever went wrong, the call is not made
        caller.answer(0, getattr(error, "errno", None) or errno.EACCES)
    else:
        caller.answer(result)


def _signal(caller: Caller, target: int, signal: int) -> None:
    """A trial may signal its own processes, such as DataLoader workers. Signal 0 only asks whether one exists."""
    process = abs(as_int(target)) or os.getpgid(caller.thread)  # a group has the number of its leader
    try:
        is_own = os.getpid() in (parent.pid for parent in psutil.Process(process).parents())
    except psutil.NoSuchProcess:
        raise failure(errno.ESRCH) from None
    if as_int(signal) and not is_own:
        raise failure(errno.EACCES)


_SIGNAL_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("kill", "tkill", "rt_sigqueueinfo"), lambda caller, *given: _signal(caller, given[0], given[1])),
    **dict.fromkeys(("tgkill", "rt_tgsigqueueinfo"), lambda caller, *given: _signal(caller, given[0], given[2])),
}
