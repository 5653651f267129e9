"""Reads the diff that `--patch` names. Git applies it, to copies of the files in a scratch folder."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path

from .._fix.own_patch import OwnPatch, PatchedFile
from .._source.fragments import parse
from .faults import UsageFault

_HEADER = re.compile(rb"^--- ([^\t\r\n]+).*\n\+\+\+ ([^\t\r\n]+).*$", re.MULTILINE)
_APPLIED_ALREADY = (
    "your files already have the patch's changes. Undo the changes first, as with `git stash`, so that the error occurs"
)


class _Unfit(Exception):
    """The text is a clause that says why the patch cannot be tried."""


def read_patch(name: str) -> OwnPatch:
    try:
        diff = _HEADER.sub(_header_for_git, Path(name).expanduser().read_bytes())
        with tempfile.TemporaryDirectory() as scratch:
            return OwnPatch(name, _patched_files(diff, Path(scratch).resolve()))
    except (_Unfit, OSError) as obstacle:
        raise UsageFault(f"cannot try the patch {name}: {getattr(obstacle, 'strerror', obstacle)}") from None


def _header_for_git(header: re.Match[bytes]) -> bytes:
    """`diff -u train.py fixed.py` is for its first file. Git would take the second, and drop a folder from its name."""
    names = [name for name in header.groups() if name.endswith(b".py") and os.path.isfile(name)]
    if not names:
        return header[0]
    name = os.path.relpath(names[0])
    return b"--- a/%s\t\n+++ b/%s\t" % (name, name)


def _patched_files(diff: bytes, scratch: Path) -> tuple[PatchedFile, ...]:
    listing = _git_apply(diff, scratch, "--numstat", "-z")
    names = [os.fsdecode(row.split(b"\t", 2)[2]) for row in listing.split(b"\0") if row]
    paths = {name: _file_named(name) for name in names}
    for name, path in paths.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(path.read_bytes())
    old = {name: _source_of(name, scratch) for name in paths}
    try:
        _git_apply(diff, scratch)
    except _Unfit as misfit:
        raise _Unfit(_APPLIED_ALREADY if _can_be_undone(diff, scratch) else str(misfit)) from None
    files = [PatchedFile(str(path), old[name], _source_of(name, scratch)) for name, path in paths.items()]
    if all(file.old == file.new for file in files):
        raise _Unfit("it changes no line")
    return tuple(files)


def _file_named(name: str) -> Path:
    """`diff` names a file from the working folder, and `git diff` from the top of the repository."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise _Unfit(f"it names {name}, which is outside the working folder")
    if not name.endswith(".py"):
        raise _Unfit(f"it changes {name}, and only changes to .py files can be tested")
    tops = [folder for folder in Path.cwd().parents if (folder / ".git").exists()]
    for folder in (Path.cwd(), *tops[:1]):
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise _Unfit(f"there is no file {name}, and only changes to existing files can be tested")


def _source_of(name: str, scratch: Path) -> str:
    if not (scratch / name).is_file():
        raise _Unfit(f"it removes {name}, and a removal cannot be tested")
    try:
        source = importlib.util.decode_source((scratch / name).read_bytes())
        parse(source, name)
    except (SyntaxError, ValueError) as error:
        raise _Unfit(f"{name} would not be valid Python: {error}") from None
    return source if source.endswith("\n") else source + "\n"


def _can_be_undone(diff: bytes, scratch: Path) -> bool:
    try:
        _git_apply(diff, scratch, "--reverse", "--check")
    except _Unfit:
        return False
    return True


def _git_apply(diff: bytes, scratch: Path, *flags: str) -> bytes:
    # No repository or setting of the user's may take part. `--ignore-whitespace` is for CRLF on one side only.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment.update(GIT_CEILING_DIRECTORIES=str(scratch.parent), GIT_CONFIG_GLOBAL=os.devnull)
    command = ["git", "apply", "--ignore-whitespace", "--whitespace=nowarn", *flags]
    try:
        done = subprocess.run(command, input=diff, cwd=scratch, env=environment, capture_output=True, check=False)
    except FileNotFoundError:
        raise _Unfit("that needs git, which is not on the PATH") from None
    if done.returncode:
        complaint = "; ".join(done.stderr.decode(errors="replace").replace("error: ", "").splitlines())
        raise _Unfit(f'it is not a unified diff of the files as they are. Git says "{complaint}"')
    return done.stdout
