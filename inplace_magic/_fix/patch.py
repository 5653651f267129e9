"""A fix to files, as a diff that `git apply` takes."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._facts import Edit
from .code.documents import Workspace

_BOM = "\ufeff"


def patch_of(edits: Sequence[Edit], workspace: Workspace) -> str | None:
    """None unless all the edits are to files in UTF-8. Paths start at the working folder, if the files are in it."""
    wheres = dict.fromkeys(edit.where for edit in edits)
    if not wheres or any(where in workspace.cells for where in wheres):
        return None
    paths = {where: Path(workspace[where].filename).absolute() for where in wheres}
    is_inside = all(path.is_relative_to(Path.cwd()) for path in paths.values())
    base = Path.cwd() if is_inside else Path(os.path.commonpath([path.parent for path in paths.values()]))
    lines: list[str] = []
    for where, path in paths.items():
        try:
            old = io.StringIO(path.read_bytes().decode(), newline="").readlines()
        except (OSError, UnicodeDecodeError):
            return None
        new = _edited(old, [edit for edit in edits if edit.where == where])
        lines += _diff(old, new, path.relative_to(base).as_posix())
    return "".join(lines)


def _edited(old: list[str], edits: list[Edit]) -> list[str]:
    """The lines keep their endings, and the file its byte order mark."""
    new = list(old)
    ending = "\r\n" if old[0].endswith("\r\n") else "\n"
    for edit in sorted(edits, key=lambda edit: -edit.line):
        start, stop = edit.line - 1, edit.line + edit.old.count("\n")
        replacement = [line + ending for line in edit.new.split("\n")]
        if not old[min(stop, len(old)) - 1].endswith("\n"):
            replacement[-1] = replacement[-1].removesuffix(ending)
        if old[start].startswith(_BOM):
            replacement[0] = _BOM + replacement[0]
        new[start:stop] = replacement
    return new


def _diff(old: list[str], new: list[str], name: str) -> Iterator[str]:
    for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
