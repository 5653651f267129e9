"""The supervisor's answers to calls that name a file. The supervisor makes each change itself, in the overlay."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import stat
import sysconfig
from pathlib import Path

from ..overlay import WRITING_FLAGS, Overlay
from .caller import Caller, Handler, as_int
from .listings import Listings
from .system_calls import WORKING_FOLDER as HERE
from .system_calls import failure, system_call

_DO_NOT_FOLLOW, _REMOVE_FOLDER, _DO_NOT_REPLACE = 0x100, 0x200, 1
_MOST_LINKS = 40
_STAT_SIZES, _STATX_SIZE, _STATFS_SIZE = {"x86_64": 144, "aarch64": 128}, 256, 120
# The trial opens these by itself, also for writing. Most belong to GPUs.
_DEVICES = re.compile(r"/dev/(null|zero|u?random|nvidia.*|dri/.*|kfd|dxg|accel.*)")


class FileCalls:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._listings = overlay, Listings(overlay)
        # These are read as they really are, which keeps importing fast. The scratch folder holds the copy.
        libraries = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
        scratch = os.path.dirname(overlay.folder)
        self._read_directly = tuple(f"{folder}/" for folder in ("/proc", "/sys", scratch, *libraries))

    def handlers(self) -> dict[str, Handler]:
        """Each older call is a case of a newer one."""
        creating = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        return {
            "openat": self._open,
            "open": lambda caller, *given: self._open(caller, HERE, *given),
            "creat": lambda caller, path, mode, *_: self._open(caller, HERE, path, creating, mode),
            "newfstatat": self._stat,
            "stat": lambda caller, path, result, *_: self._stat(caller, HERE, path, result, 0),
            "lstat": lambda caller, path, result, *_: self._stat(caller, HERE, path, result, _DO_NOT_FOLLOW),
            "statx": self._statx,
            "statfs": self._statfs,
            "faccessat": self._access,
            "access": lambda caller, *given: self._access(caller, HERE, *given),
            "readlinkat": self._read_link,
            "readlink": lambda caller, *given: self._read_link(caller, HERE, *given),
            "getdents64": self._list,
            "mkdirat": self._make_folder,
            "mkdir": lambda caller, *given: self._make_folder(caller, HERE, *given),
            "unlinkat": self._remove,
            "unlink": lambda caller, path, *_: self._remove(caller, HERE, path, 0),
            "rmdir": lambda caller, path, *_: self._remove(caller, HERE, path, _REMOVE_FOLDER),
            "renameat2": self._move,
            "renameat": lambda caller, *given: self._move(caller, *given[:4], 0),
            "rename": lambda caller, source, target, *_: self._move(caller, HERE, source, HERE, target, 0),
            "linkat": self._link,
            "link": lambda caller, source, target, *_: self._link(caller, HERE, source, HERE, target),
            "symlinkat": self._symlink,
            "symlink": lambda caller, text, path, *_: self._symlink(caller, text, HERE, path),
            "truncate": self._truncate,
            "utimensat": self._set_times,
            "flock": self._lock,
            "fcntl": self._lock,
        }

    def _open(self, caller: Caller, folder: int, path: int, flags: int, mode: int, *_: int) -> int | None:
        flags = as_int(flags)
        if flags & WRITING_FLAGS:
            is_new = flags & os.O_CREAT and flags & os.O_EXCL
            real = self._real(caller, folder, path, follows=not is_new)
            if _DEVICES.fullmatch(real) and Path(real).is_char_device():
                return None
            place = self._new(real) if is_new else self._writable(real, keeps_content=not flags & os.O_TRUNC)
            return caller.give(os.open(place, flags, mode & 0o777), flags)
        following = _DO_NOT_FOLLOW if flags & os.O_NOFOLLOW else 0
        # A folder is always opened here, so that its listing starts afresh.
        diverted = self._diverted(caller, folder, path, following, even_if_unchanged=bool(flags & os.O_DIRECTORY))
        if diverted is None:
            return None
        descriptor = caller.give(os.open(diverted, flags & ~os.O_PATH), flags)
        self._listings.forget(caller, descriptor)
        return descriptor

    def _stat(self, caller: Caller, folder: int, path: int, result: int, flags: int, *_: int) -> int | None:
        if place := self._diverted(caller, folder, path, flags):
            size = _STAT_SIZES[os.uname().machine]
            return _ask(caller, result, size, "newfstatat", HERE, os.fsencode(place), ..., _DO_NOT_FOLLOW)
        return None

    def _statx(self, caller: Caller, folder: int, path: int, flags: int, mask: int, result: int, _: int) -> int | None:
        if place := self._diverted(caller, folder, path, flags):
            return _ask(caller, result, _STATX_SIZE, "statx", HERE, os.fsencode(place), _DO_NOT_FOLLOW, mask, ...)
        return None

    def _statfs(self, caller: Caller, path: int, result: int, *_: int) -> int | None:
        if place := self._diverted(caller, HERE, path):
            return _ask(caller, result, _STATFS_SIZE, "statfs", os.fsencode(place), ...)
        return None

    def _access(self, caller: Caller, folder: int, path: int, mode: int, *_: int) -> int:
        """Whatever exists can be written, in the overlay."""
        place = self._overlay.for_reading(self._real(caller, folder, path, follows=True))
        return system_call("faccessat", HERE, os.fsencode(place), mode & ~os.W_OK)

    def _read_link(self, caller: Caller, folder: int, path: int, result: int, size: int, *_: int) -> int | None:
        if place := self._diverted(caller, folder, path, _DO_NOT_FOLLOW):
            text = os.fsencode(os.readlink(place))[: as_int(size)]
            caller.write(result, text)
            return len(text)
        return None

    def _list(self, caller: Caller, descriptor: int, result: int, size: int, *_: int) -> int | None:
        folder = self._overlay.unshadowed(caller.path_of(descriptor))
        if f"{folder}/".startswith(self._read_directly):
            return None
        return self._listings.read(caller, as_int(descriptor), folder, result, as_int(size))

    def _make_folder(self, caller: Caller, folder: int, path: int, *_: int) -> int:
        os.mkdir(self._new(self._real(caller, folder, path)))
        return 0

    def _remove(self, caller: Caller, folder: int, path: int, flags: int, *_: int) -> int:
        real = self._real(caller, folder, path)
        is_folder = stat.S_ISDIR(os.lstat(self._overlay.for_link(real)).st_mode)
        if is_folder != bool(flags & _REMOVE_FOLDER):
            raise failure(errno.EISDIR if is_folder else errno.ENOTDIR)
        if is_folder and self._overlay.listing(real):
            raise failure(errno.ENOTEMPTY)
        self._overlay.remove(real)
        return 0

    def _move(self, caller: Caller, *given: int) -> int:
        source, target, flags = self._real(caller, *given[:2]), self._real(caller, *given[2:4]), as_int(given[4])
        if flags & ~_DO_NOT_REPLACE:
            raise failure(errno.EINVAL)
        if flags and os.path.lexists(self._overlay.for_link(target)):
            raise failure(errno.EEXIST)
        self._overlay.move(source, target)
        return 0

    def _link(self, caller: Caller, *given: int) -> int:
        """A link to a real file would let writes through, so it leads to that file's shadow."""
        source, target = self._real(caller, given[0], given[1], follows=True), self._real(caller, *given[2:4])
        os.link(self._writable(source, keeps_content=True), self._new(target))
        return 0

    def _symlink(self, caller: Caller, text: int, folder: int, path: int, *_: int) -> int:
        os.symlink(caller.text(text), self._new(self._real(caller, folder, path)))
        return 0

    def _truncate(self, caller: Caller, path: int, size: int, *_: int) -> int:
        os.truncate(self._writable(self._real(caller, HERE, path, follows=True), keeps_content=True), size)
        return 0

    def _set_times(self, caller: Caller, folder: int, path: int, *_: int) -> int:
        """The times stay as they are, but `touch` must learn that a file is missing."""
        if path:
            os.lstat(self._overlay.for_link(self._real(caller, folder, path)))
        return 0

    def _lock(self, caller: Caller, descriptor: int, *_: int) -> int | None:
        """A lock on a real file seems to succeed. The real run may hold that lock, or be about to take it."""
        return None if self._overlay.holds(caller.path_of(descriptor)) else 0

    def _writable(self, real: str, keeps_content: bool) -> str:
        return self._checked(self._overlay.for_writing(real, keeps_content))

    def _new(self, real: str) -> str:
        return self._checked(self._overlay.for_creating(real))

    def _checked(self, place: str) -> str:
        if not self._overlay.holds(place):
            raise failure(errno.EACCES)
        return place

    def _diverted(
        self, caller: Caller, folder: int, path: int, flags: int = 0, even_if_unchanged: bool = False
    ) -> str | None:
        """Where to read; None if the kernel finds the right file by itself."""
        text = caller.text(path) if path else ""
        if not text:  # the call is about the descriptor
            return None
        given = _absolute(caller, folder, text)
        outside = self._overlay.unshadowed(given)
        if f"{outside}/".startswith(self._read_directly) and ".." not in outside:
            return None
        real = self._resolved(caller, outside, follows=not flags & _DO_NOT_FOLLOW)
        place = self._overlay.for_link(real)
        is_unchanged = place == real and given == outside and os.path.exists(given)
        return None if (is_unchanged and not even_if_unchanged) or real.startswith("/proc/") else place

    def _real(self, caller: Caller, folder: int, path: int, *, follows: bool = False) -> str:
        text = caller.text(path)
        if not text:
            raise failure(errno.ENOENT)
        return self._resolved(caller, self._overlay.unshadowed(_absolute(caller, folder, text)), follows)

    def _resolved(self, caller: Caller, path: str, follows: bool) -> str:
        """The path with no symbolic link in it, by the links that the trial sees. `follows` is for its last name."""
        names, real, links = list(Path(path).parts), "/", 0
        while names:
            name = names.pop(0)
            entry = os.path.normpath(os.path.join(real, name))
            if entry in ("/proc/self", "/proc/thread-self"):
                entry = f"/proc/{caller.thread}"
            target = self._overlay.link_target(entry) if names or follows else None
            if target is None:
                real = entry
            elif (links := links + 1) > _MOST_LINKS:
                raise failure(errno.ELOOP)
            else:
                names[:0] = Path(self._overlay.unshadowed(target)).parts
        return real


def _absolute(caller: Caller, folder: int, text: str) -> str:
    return "/" + text.lstrip("/") if text.startswith("/") else os.path.join(caller.path_of(folder), text)


def _ask(caller: Caller, address: int, size: int, name: str, *arguments: object) -> int:
    """Make a call for the caller. `...` stands for the buffer that the call fills."""
    buffer = ctypes.create_string_buffer(size)
    system_call(name, *(buffer if argument is ... else argument for argument in arguments))
    caller.write(address, buffer.raw)
    return 0
