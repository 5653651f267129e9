"""Sends Python's own file functions through the overlay."""

from __future__ import annotations

import builtins
import errno
import functools
import genericpath
import io
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ...._compat.python_private import WINDOWS_MODULE
from ..overlay import WRITING_FLAGS, Overlay
from ..patches import AnyFunction, Patches, as_path, trusted


def _place_for_mode(overlay: Overlay, path: str, mode: str) -> str:
    """Where to open a path with a mode in the style of `open`."""
    with trusted():
        if "x" in mode:
            return overlay.for_creating(path)
        if "w" in mode:
            return overlay.for_writing(path, keeps_content=False)
        if "a" in mode or "+" in mode:
            return overlay.for_writing(path, keeps_content=True)
        return overlay.for_reading(path)


def divert(overlay: Overlay, patches: Patches) -> None:
    files = _Files(overlay)
    patches.wrap(builtins, "open", files.open)
    patches.wrap(io, "open", files.open)
    by_path: dict[AnyFunction, tuple[str, ...]] = {
        files.open_descriptor: ("open",),
        files.read: ("stat", "lstat", "access", "readlink", "listxattr", "getxattr"),
        files.enter: ("chdir",),
        files.change: ("truncate",),
        files.create: ("mkdir", "mkfifo", "mknod"),
        files.remove: ("remove", "unlink"),
        files.remove_folder: ("rmdir",),
        files.move: ("rename", "replace"),
        files.link: ("link", "symlink"),
        files.keep_attributes: ("chmod", "lchmod", "chown", "lchown", "chflags", "utime", "setxattr", "removexattr"),
        files.list_folder: ("listdir",),
        files.scan_folder: ("scandir",),
    }
    for handler, names in by_path.items():
        for name in names:
            patches.wrap(os, name, functools.partial(_by_path, handler))
    patches.wrap(shutil, "rmtree", files.remove_tree)
    patches.wrap(torch, "save", files.save)
    if sys.platform == "win32":  # these have native shortcuts there
        vars(sys.modules[WINDOWS_MODULE]).pop("CopyFile2", None)
        for name in ("exists", "isfile", "isdir"):
            setattr(os.path, name, getattr(genericpath, name))


def _by_path(handler: AnyFunction, call: AnyFunction, *args: Any, **kwargs: Any) -> Any:
    """Hand a call to its handler if it names a path. What goes by descriptor is left to the audit hook."""
    path = as_path(args[0]) if args else None
    if not args and not kwargs:
        path = os.curdir
    if not path or any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
        return call(*args, **kwargs)
    with trusted():
        return handler(call, path, *args[1:], **kwargs)


class _Files:
    """A handler for each kind of call. It gets the original function, then that function's arguments."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def open(self, call: AnyFunction, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        path = as_path(file)
        if not path or kwargs.get("opener"):  # an opener ends in `os.open`
            return call(file, mode, *args, **kwargs)
        return call(_place_for_mode(self._overlay, path, mode), mode, *args, **kwargs)

    def save(self, call: AnyFunction, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        """`torch.save` opens its file in C++."""
        path = as_path(f)
        call(obj, _place_for_mode(self._overlay, path, "w") if path else f, *args, **kwargs)

    def open_descriptor(self, call: AnyFunction, path: str, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            place = self._overlay.for_creating(path)
        elif flags & WRITING_FLAGS:
            place = self._overlay.for_writing(path, keeps_content=not flags & os.O_TRUNC)
        else:
            place = self._overlay.for_reading(path)
        return call(place, flags, *args, **kwargs)

    def read(self, call: AnyFunction, path: str, *args: Any, **kwargs: Any) -> Any:
        return call(self._overlay.for_reading(path), *args, **kwargs)

    def enter(self, call: AnyFunction, path: str) -> None:
        """The real folder where there is one, so that native code still finds the files in it."""
        call(path if os.path.isdir(path) else self._overlay.for_reading(path))

    def change(self, call: AnyFunction, path: str, *args: Any, **kwargs: Any) -> Any:
        return call(self._overlay.for_writing(path, keeps_content=True), *args, **kwargs)

    def create(self, call: AnyFunction, path: str, *args: Any, **kwargs: Any) -> Any:
        return call(self._overlay.for_creating(path), *args, **kwargs)

    def remove(self, call: AnyFunction, path: str, dir_fd: None = None) -> None:
        self._overlay.remove(path)

    def remove_folder(self, call: AnyFunction, path: str, dir_fd: None = None) -> None:
        if self.list_folder(os.listdir, path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        self._overlay.remove(path)

    def remove_tree(self, call: AnyFunction, path: Any, *args: Any, **kwargs: Any) -> None:
        with trusted():
            self._overlay.remove(os.fsdecode(path))

    def move(self, call: AnyFunction, source: str, target: Any, **_: None) -> None:
        self._overlay.move(source, os.fsdecode(target))

    def link(self, call: AnyFunction, source: str, target: Any, *args: Any, **kwargs: Any) -> None:
        """A link to a real file would let writes through, so it leads to that file's shadow."""
        target = os.fsdecode(target)
        if call.__name__ == "symlink":
            source = os.path.join(os.path.dirname(target), source)
        shadow = self._overlay.for_writing(source, keeps_content=True)
        call(os.path.abspath(shadow), self._overlay.for_creating(target))

    def keep_attributes(self, call: AnyFunction, path: str, *args: Any, **kwargs: Any) -> None:
        """Owners, modes and times mean nothing to training, so they stay as they are."""
        os.lstat(self._overlay.for_reading(path))

    def list_folder(self, call: AnyFunction, path: str) -> Any:
        names = self._overlay.names_in(path)
        return call(path) if names is None else names

    def scan_folder(self, call: AnyFunction, path: str) -> Any:
        names = self._overlay.names_in(path)
        return call(path) if names is None else _Scan([_Entry(path, name) for name in names])


class _Entry:
    """What `os.scandir` yields for a folder that the overlay has changed."""

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.path = os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return Path(self.path).is_symlink()

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)


class _Scan(Iterator[_Entry]):
    """What `os.scandir` returns for such a folder."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
