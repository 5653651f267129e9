"""Sends the libraries that open files in native code through the overlay. No audit hook sees what they do."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

import wrapt

from ..._compat.torch_private import FILE_WRITER, SCRIPT_SAVES
from ..._compat.torch_trials import NATIVE_WRITERS
from .overlay import Overlay
from .patches import Patches
from .python_files import Call, as_path, place_for_mode


@dataclass(frozen=True)
class _Opener:
    """A function that takes a path and opens it by itself."""

    name: str  # within its module
    position: int  # of the path among its arguments
    keyword: str
    mode: str | None  # as for `open`; None where the next argument gives it


_OPENERS: dict[str, list[_Opener]] = {
    "torch": [
        _Opener("save", 1, "f", "w"),
        _Opener("load", 0, "f", "r"),
        _Opener("jit.load", 0, "f", "r"),
        _Opener(FILE_WRITER, 1, "", "w"),
        *(_Opener(name, 1, "filename", "w") for name in SCRIPT_SAVES),
        *(_Opener(*writer, "w") for writer in NATIVE_WRITERS),
    ],
    "tokenizers": [
        _Opener("Tokenizer.save", 1, "path", "w"),
        _Opener("Tokenizer.from_file", 0, "path", "r"),
        _Opener("models.Model.save", 1, "folder", "w"),
    ],
    "safetensors": [_Opener("serialize_file", 1, "filename", "w"), _Opener("safe_open", 0, "filename", "r")],
    "h5py": [_Opener("File.__init__", 1, "name", None)],
    "cv2": [
        _Opener("imwrite", 0, "filename", "w"),
        _Opener("imread", 0, "filename", "r"),
        _Opener("VideoWriter", 0, "filename", "w"),
    ],
    "pyarrow.parquet": [_Opener("ParquetWriter.__init__", 1, "where", "w")],
}


def divert(overlay: Overlay, patches: Patches) -> None:
    for module_name, openers in _OPENERS.items():
        _when_imported(module_name, functools.partial(_divert_openers, overlay, patches, openers))
    _when_imported("torch", functools.partial(_divert_mapped_files, overlay, patches))
    connect = functools.partial(_connect, overlay)
    _when_imported("sqlite3.dbapi2", lambda module: patches.wrap(module, "connect", connect))
    # With these out of reach, `shelve` takes the database that is written in Python.
    native_databases: dict[str, Any] = dict.fromkeys(("_dbm", "_gdbm"))
    sys.modules.update(native_databases)


def _when_imported(module_name: str, action: Callable[[ModuleType], None]) -> None:
    wrapt.register_post_import_hook(action, module_name)


def _divert_openers(overlay: Overlay, patches: Patches, openers: list[_Opener], module: ModuleType) -> None:
    for opener in openers:
        *steps, name = opener.name.split(".")
        owner: object = module
        for step in steps:
            owner = getattr(owner, step, None)  # not every release has every name
        patches.wrap(owner, name, functools.partial(_open, overlay, opener))


def _open(overlay: Overlay, opener: _Opener, call: Call, *args: Any, **kwargs: Any) -> Any:
    arguments = list(args)
    mode = opener.mode or next(iter(args[opener.position + 1 :]), None) or kwargs.get("mode") or "r"
    if len(args) > opener.position and (path := as_path(args[opener.position])):
        arguments[opener.position] = place_for_mode(overlay, path, mode)
    elif path := as_path(kwargs.get(opener.keyword)):
        kwargs[opener.keyword] = place_for_mode(overlay, path, mode)
    return call(*arguments, **kwargs)


def _divert_mapped_files(overlay: Overlay, patches: Patches, torch: ModuleType) -> None:
    def from_file(call: Call, filename: Any, shared: bool = False, *args: Any, **kwargs: Any) -> Any:
        place = place_for_mode(overlay, as_path(filename) or filename, "a" if shared else "r")
        return call(place, shared, *args, **kwargs)

    patches.wrap(torch, "from_file", from_file)
    patches.wrap(torch.UntypedStorage, "from_file", from_file)


def _connect(overlay: Overlay, call: Call, database: Any, *args: Any, **kwargs: Any) -> Any:
    """Open a copy of the database, since even a reader may write to its journal."""
    import sqlite3

    path = as_path(database) or ""
    if path.startswith("file:"):
        path = "" if "mode=memory" in path else unquote(urlsplit(path).path)
    if path and path != ":memory:":
        place_for_mode(overlay, path + "-wal", "a")
        database = place_for_mode(overlay, path, "a")
    connection = call(database, *args, **kwargs)

    def authorize(action: int, subject: str | None, *_: object) -> int:
        opens_another_file = action == sqlite3.SQLITE_ATTACH and subject not in ("", ":memory:")
        return sqlite3.SQLITE_DENY if opens_another_file else sqlite3.SQLITE_OK

    connection.set_authorizer(authorize)
    return connection
