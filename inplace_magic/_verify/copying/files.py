"""Copies open files. One that is only read is opened again; one that is also written travels with its content."""

from __future__ import annotations

import functools
import io
import os
import sys
import tempfile
from typing import Any

from ..._render.messages import unverified
from .reduction import Reduction
from .stand_ins import unknown

_LARGEST_CONTENT = 256 << 20  # bytes


def reduce_file(file: Any) -> Reduction | None:
    """Raises for a file that cannot be copied."""
    if isinstance(file, (io.StringIO, io.BytesIO)):
        return None
    is_binary = not isinstance(file, io.TextIOBase)
    if file.closed or not file.readable() or file is sys.stdout or file is sys.stderr:
        return _scratch_file, (is_binary,)
    if file is sys.stdin or not _is_plain(file):
        raise TypeError("what it reads is not simply the content of a file")
    decoding = {} if is_binary else {"encoding": file.encoding, "errors": file.errors}
    letter, position = "b" if is_binary else "t", file.tell()
    if file.writable():
        mode = "a+" if "a" in file.mode else "r+"
        return _with_content, (_content(file), mode + letter, decoding, position)
    return _reopened, (os.path.abspath(file.name), "r" + letter, decoding, position)


def _is_plain(file: Any) -> bool:
    """Not so for a wrapper such as `gzip.open`, which has the name of a file but reads other bytes."""
    if isinstance(file, io.TextIOWrapper):
        return _is_plain(file.buffer)
    if type(file) in (io.BufferedReader, io.BufferedRandom):
        return _is_plain(file.raw)
    return type(file) is io.FileIO


def _content(file: Any) -> bytes:
    """By its descriptor, since it may have no name. Its position stays as it is."""
    _require_small(os.fstat(file.fileno()).st_size)
    file.flush()
    with io.FileIO(file.fileno(), closefd=False) as raw:
        position = raw.tell()
        try:
            raw.seek(0)
            return raw.readall()
        finally:
            raw.seek(position)


def _require_small(size: int) -> None:
    if size > _LARGEST_CONTENT:
        raise ValueError("it is too large to copy")


def _scratch_file(is_binary: bool) -> object:
    return tempfile.NamedTemporaryFile() if is_binary else tempfile.NamedTemporaryFile("w+", encoding="utf-8")


def _with_content(content: bytes, mode: str, decoding: dict[str, Any], position: int) -> object:
    with tempfile.NamedTemporaryFile(delete=False) as file:  # it goes with the trial's folder
        file.write(content)
    return _reopened(file.name, mode, decoding, position)


def _reopened(path: str, mode: str, decoding: dict[str, Any], position: int) -> object:
    file = open(path, mode, **decoding)  # noqa: SIM115
    file.seek(position)
    return file


def reduce_hdf5(member: Any) -> Reduction:
    """For a file, a group or a data set of h5py."""
    if not member:  # it is closed
        return unknown, (unverified.READS_CLOSED_HDF5,)
    file, image = member.file, None
    if file.mode != "r":
        _require_small(file.id.get_filesize())
        file.flush()
        image = file.id.get_file_image()
    return _hdf5_member, (os.path.abspath(file.filename), image, member.name)


def _hdf5_member(path: str, image: bytes | None, name: str) -> object:
    import h5py

    file = h5py.File(path, "r") if image is None else _hdf5_in_memory(path, image)
    return file if name == "/" else file[name]


@functools.cache
def _hdf5_in_memory(path: str, image: bytes) -> Any:
    """One for each path, so that its members see each other's writes."""
    import h5py

    return h5py.File(io.BytesIO(image), "r+")
