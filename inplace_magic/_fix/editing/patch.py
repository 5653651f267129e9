"""Changes to files, as a diff that `git apply` and `patch -p1` take."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._facts import Diagnosis, choose_fixes
from ..applying.files import CannotApply, FileChange, changes_to_files


def patch_for(diagnosis: Diagnosis, working_folder: Path) -> str | None:
    """The best fixes, as far as they edit only files."""
    files = {file.where for file in diagnosis.files}
    fixes = choose_fixes(diagnosis, may_change_training=True).fixes
    edits = [edit for fix in fixes if {each.where for each in fix.edits} <= files for edit in fix.edits]
    try:
        return patch_of(changes_to_files(diagnosis.files, edits), working_folder)
    except CannotApply:
        return None


def patch_of(changes: Sequence[FileChange], working_folder: Path) -> str | None:
    """Bytes that are not UTF-8 are held as surrogate escapes. If it applies in another folder, line 1 says where."""
    if not changes:
        return None
    working_folder = working_folder.resolve()
    base = _base_folder([change.path for change in changes], working_folder)
    lines = [] if base == working_folder else [f"Apply this patch in {base}\n"]
    for change in changes:
        lines += _diff(change, change.path.relative_to(base).as_posix())
    return "".join(lines)


def _base_folder(paths: list[Path], working_folder: Path) -> Path:
    """The working folder if it holds the files, since neither tool follows `..`. Else their repository, if any."""
    if all(path.is_relative_to(working_folder) for path in paths):
        return working_folder
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    return next((folder for folder in (shared, *shared.parents) if (folder / ".git").exists()), shared)


def _diff(change: FileChange, name: str) -> Iterator[str]:
    end = "\t" if " " in name else ""  # without it, `patch` ends the name at its first space
    for line in difflib.unified_diff(_lines(change.old), _lines(change.new), f"a/{name}{end}", f"b/{name}{end}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(content: bytes) -> list[str]:
    return [line.decode("utf-8", "surrogateescape") for line in io.BytesIO(content)]
