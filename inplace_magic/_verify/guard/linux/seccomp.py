"""The seccomp filter, which binds a thread and all that it starts. It needs no privilege."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterable

from .system_calls import EMPTY_PATH, numbers, system_call

# These succeed and do nothing: modes, owners, times and extended attributes mean nothing to training.
_IGNORED = (
    *("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utime", "utimes", "futimesat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr", "listxattr", "llistxattr"),
)
_REFUSED = (
    *("mknod", "mknodat", "open_by_handle_at", "mount", "chroot", "unshare", "setns"),
    *("ptrace", "process_vm_writev", "add_key", "keyctl", "mq_open", "mq_unlink"),
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd", "msgrcv", "msgctl"),
)
# Every later call seems not to exist, as before Linux 5.1. Among them are io_uring and `openat2`.
_FIRST_NEW_CALL = 424
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_FILE_SYSTEM_IOCTLS = (0x6600, 0x5800, 0x9400)  # these kinds can change a file that is open only for reading
_LOCKING_COMMANDS = (6, 7, 37, 38)  # of `fcntl`

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK_SUPERVISOR, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16

_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 38, 1, 8, 32
_CAPABILITIES_VERSION, _READ_ANY_FILE = 0x20080522, 0b110

_Step = tuple[int, int, int, int]  # the operation, how many steps to skip if true and if false, and a value


def install_filter(supervised: Iterable[str]) -> int:
    """Returns the descriptor at which the `supervised` calls arrive."""
    steps = _program(supervised)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _drop_capabilities()
    system_call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    try:  # so that no signal makes a call run twice
        return system_call("seccomp", _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError:  # before Linux 5.19
        return system_call("seccomp", _SET_FILTER, _NEW_LISTENER, program)


def _drop_capabilities() -> None:
    """Root can then not reboot, set the clock or send raw packets, but still reads every file."""
    header, sets = struct.pack("=Ii", _CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    system_call("capget", header, sets)
    kept = sets[0] & _READ_ANY_FILE
    system_call("capset", header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))


def _program(supervised: Iterable[str]) -> list[_Step]:
    rules = {name: [_answer(_ASK_SUPERVISOR)] for name in supervised}
    rules |= {name: [_answer(_FAIL)] for name in _IGNORED}  # error 0 is success
    rules |= {name: [_answer(_FAIL | errno.EACCES)] for name in _REFUSED}
    rules["ioctl"] = [_argument(1), (_AND, 0, 0, 0xFF00), *_if_among(_FILE_SYSTEM_IOCTLS, _FAIL | errno.ENOTTY)]
    # A connection is replaced by a local socket, which would refuse the options of TCP.
    rules["setsockopt"] = [_argument(1), *_if_among([socket.IPPROTO_TCP], _FAIL)]
    # These two are frequent, and mostly of no interest to the supervisor.
    rules["fcntl"] = [_argument(1), *_if_among(_LOCKING_COMMANDS, _ASK_SUPERVISOR)]
    rules["newfstatat"] = [_argument(3), (_IF_ANY_BIT, 0, 1, EMPTY_PATH), _answer(_ALLOW), _answer(_ASK_SUPERVISOR)]

    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine]),
        _answer(_FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_IF_AT_LEAST, 0, 1, _FIRST_NEW_CALL),
        _answer(_FAIL | errno.ENOSYS),
    ]
    for name, number in numbers().items():
        if name in rules:
            steps += [(_IF_EQUAL, 0, len(rules[name]), number), *rules[name]]
    return [*steps, _answer(_ALLOW)]


def _if_among(values: Iterable[int], answer: int) -> list[_Step]:
    """Any other value is allowed."""
    steps = [step for value in values for step in ((_IF_EQUAL, 0, 1, value), _answer(answer))]
    return [*steps, _answer(_ALLOW)]


def _argument(position: int) -> _Step:
    return _LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * position


def _answer(answer: int) -> _Step:
    return _RETURN, 0, 0, answer
