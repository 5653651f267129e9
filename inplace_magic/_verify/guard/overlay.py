"""The file system as a trial sees it: the real files, under a layer that takes all its changes."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path

from ..._render.messages import unverified
from ..obstacles import Refused
from .hiding import Hiding

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

_LARGEST_COPY = 1 << 30  # bytes, of a file or folder that a trial changes or moves
_DEVICES = (os.devnull, "/dev/zero", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")


class Overlay:
    """Maps the paths that a trial uses to the places that hold them. Within a trial, call it only while `trusted`.

    A changed or new file lives in a tree of shadows. A removed one is only noted.
    """

    def __init__(self, folder: str, hiding: Hiding | None) -> None:
        self.folder = os.path.realpath(folder)
        self._shadows = os.path.join(self.folder, "shadows")
        self._hiding = hiding
        self._removed: set[str] = set()

    def is_own(self, path: str) -> bool:
        """Whether a write to this very path is harmless."""
        return path in _DEVICES or self.holds(path)

    def holds(self, path: str) -> bool:
        """Whether the path leads into the trial's folder."""
        return _is_within(os.path.realpath(path), self.folder)

    def for_link(self, real: str) -> str:
        """Where an entry itself is, be it a symbolic link. No other name in the absolute path may be one."""
        if _is_within(real, self.folder):
            return real
        shadow = self._shadow(real)
        return shadow if os.path.lexists(shadow) or self._is_gone(real) else real

    def link_target(self, real: str) -> str | None:
        """The text of a symbolic link; None for any other entry."""
        if not (os.path.islink(real) or os.path.islink(self._shadow(real))):
            return None
        place = self.for_link(real)
        return os.readlink(place) if os.path.islink(place) else None

    def for_reading(self, path: str) -> str:
        """Where the path's content is. The place does not exist if the trial must not find the path."""
        real = self._real(path)
        if real is None:
            return path
        if os.path.lexists(self._shadow(real)) or self._is_gone(real):
            return self._shadow(real)
        target = os.path.realpath(real)
        if target != real:
            return path if self.for_reading(target) == target else self.for_reading(target)
        return real if self.is_own(path) else path  # a relative path can lead out of a shadow

    def for_writing(self, path: str, keeps_content: bool) -> str:
        """Where a write to the path must go. With `keeps_content`, the real file is copied there first."""
        real = self._real(path)
        if real is None or path in _DEVICES:
            return path
        if not self._is_gone(real):
            real = os.path.realpath(real)
        shadow = self._shadow_with_parent(real)
        if self._is_real(real) and not os.path.lexists(shadow):
            if os.path.isdir(real):
                os.mkdir(shadow)
            elif keeps_content and os.path.isfile(real):
                _refuse_if_large(real, os.path.getsize(real))
                shutil.copyfile(real, shadow)
        return shadow

    def for_creating(self, path: str) -> str:
        """Where to make a file, folder or link that must not exist yet."""
        if os.path.lexists(self.for_reading(path)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        real = self._real(path)
        return path if real is None else self._shadow_with_parent(real)

    def names_in(self, path: str) -> list[str] | None:
        """The entries of a folder; None where they are simply those of the real folder."""
        real = self._real(os.path.join(path, os.curdir))
        if real is None:
            return None
        shadow = self._shadow(real)
        if not (os.path.isdir(shadow) or self._is_removed(real) or self._has_new_entries(real)):
            return None
        names = os.listdir(shadow) if os.path.isdir(shadow) else []
        if os.path.isdir(real) and not self._is_removed(real):
            names += [name for name in os.listdir(real) if not self._is_gone(os.path.join(real, name))]
        elif not os.path.isdir(shadow):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return list(dict.fromkeys(names))

    def remove(self, path: str) -> None:
        """Take a file, or a folder with all that is in it, out of the trial's sight."""
        real = self._real(path)
        os.lstat(path if real is None else self.for_link(real))  # raises as the real call would
        place = path if real is None else self._shadow_with_parent(real)
        if os.path.isdir(place) and not os.path.islink(place):
            shutil.rmtree(place)
        elif os.path.lexists(place):
            os.remove(place)
        if real is not None and os.path.lexists(real):
            self._removed.add(real)

    def move(self, source: str, target: str) -> None:
        if os.path.abspath(source) == os.path.abspath(target):
            os.lstat(self.for_reading(source))  # it must exist all the same
            return
        if (real := self._real(source)) and (text := self.link_target(real)):
            self._make_room(target)
            os.symlink(text, self.for_creating(target))
            self.remove(source)
            return
        if real is None and self._real(target) is None:
            os.replace(source, target)
            return
        files = self._files_in(source)
        _refuse_if_large(source, sum(os.lstat(self.for_reading(file)).st_size for file in files))
        self._make_room(target)
        if self._is_folder(source):
            os.mkdir(self.for_creating(target))
            for name in self.listing(source):
                self.move(os.path.join(source, name), os.path.join(target, name))
            self.remove(source)
            return
        # A file that is still open for writing must stay the same file, so a shadow is renamed and not copied.
        os.replace(self.for_writing(source, keeps_content=True), self.for_creating(target))
        if real is not None:
            self._removed.add(real)

    def _make_room(self, target: str) -> None:
        if self._is_folder(target) and self.listing(target):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), target)
        if os.path.lexists(self.for_reading(target)):
            self.remove(target)

    def _is_folder(self, path: str) -> bool:
        """A symbolic link to a folder is none."""
        real = self._real(path)
        place = path if real is None else self.for_link(real)
        return os.path.isdir(place) and not os.path.islink(place)

    def listing(self, path: str) -> list[str]:
        names = self.names_in(path)
        return os.listdir(path) if names is None else names

    def _files_in(self, path: str) -> list[str]:
        if not self._is_folder(path):
            return [path]
        return [file for name in self.listing(path) for file in self._files_in(os.path.join(path, name))]

    def _real(self, path: str) -> str | None:
        """The path's one spelling outside the overlay; None for the trial's own files, which need no shadow."""
        parent, name = os.path.split(path.rstrip(os.sep) or path)
        if name in (os.curdir, os.pardir):
            parent, name = os.path.split(self.unshadowed(os.path.realpath(path)))
        # The working folder may be a shadow, from which `..` must lead where it would have led.
        absolute = os.path.join(self.unshadowed(os.getcwd()), parent)
        real = os.path.join(self.unshadowed(os.path.realpath(absolute)), name)
        return None if _is_within(real, self.folder) else real

    def _shadow(self, real: str) -> str:
        drive, rest = os.path.splitdrive(real)
        return os.path.join(self._shadows, "_" + drive.encode().hex(), rest.lstrip(os.sep))

    def unshadowed(self, path: str) -> str:
        if not _is_within(path, self._shadows):
            return path
        drive, _, rest = path.removeprefix(self._shadows + os.sep + "_").partition(os.sep)
        return bytes.fromhex(drive).decode() + os.sep + rest

    def _shadow_with_parent(self, real: str) -> str:
        parent, shadow = os.path.dirname(real), self._shadow(real)
        if not self.holds(os.path.dirname(shadow)):  # a link among the shadows leads out
            raise Refused(unverified.cannot_divert(real))
        # A folder that is merely hidden is no obstacle, since a shell command that a trial skips may have made it.
        if os.path.isdir(parent) and not self._is_removed(parent):
            os.makedirs(os.path.dirname(shadow), exist_ok=True)
        return shadow

    def _is_real(self, real: str) -> bool:
        return os.path.lexists(real) and not self._is_gone(real)

    def _is_gone(self, real: str) -> bool:
        return self._is_removed(real) or self._is_hidden(real)

    def _is_removed(self, real: str) -> bool:
        if not self._removed:
            return False
        return real in self._removed or any(str(parent) in self._removed for parent in Path(real).parents)

    def _is_hidden(self, real: str) -> bool:
        return self._hiding is not None and self._hiding.hides(real) and not _is_within(self.folder, real)

    def _has_new_entries(self, real: str) -> bool:
        return self._hiding is not None and (self._hiding.includes_rewritten or self._hiding.has_changed(real))


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _refuse_if_large(path: str, size: int) -> None:
    if size > _LARGEST_COPY:
        raise Refused(unverified.changes_large_file(path, size))
