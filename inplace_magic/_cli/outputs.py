"""Where a report goes: stderr, the files that `--output` names, and the edits of `--apply`."""

from __future__ import annotations

import os
import stat
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .._facts import Diagnosis
from .._render.text import Printer
from .._report import NO_PATCH, SUFFIXES, Report
from .applying import Editor, Scope
from .faults import UsageFault
from .streams import say


@dataclass(frozen=True)
class Outputs:
    paths: tuple[Path, ...]
    editor: Editor
    label: str | None = None
    printer: Printer = field(default_factory=Printer)

    @classmethod
    def checked(cls, names: list[str], target: Path | None, is_notebook: bool, scope: Scope | None) -> Outputs:
        """Before the program runs, so that no long run is lost to a mistyped name."""
        suffixes = (*SUFFIXES, ".ipynb") if is_notebook else SUFFIXES
        for name in names:
            if Path(name).suffix.lower() not in suffixes:
                raise UsageFault(f"cannot save a report as {name}: end the name in one of {', '.join(suffixes)}")
        # Absolute, since the program may change directory.
        paths = tuple(Path(os.path.expanduser(name)).absolute() for name in names)
        rank = os.environ.get("RANK") if "LOCAL_RANK" in os.environ else None  # as torchrun sets them
        outputs = cls(paths, Editor(Path.cwd(), scope, is_writer=rank in (None, "0")))
        if rank is not None:
            outputs = outputs.of_rank(rank)
        for name, path in zip(names, outputs.paths, strict=True):
            if obstacle := _obstacle_to_saving(path, target):
                raise UsageFault(f"cannot save {name}: {obstacle}")
        return outputs

    def of_rank(self, rank: int | str) -> Outputs:
        paths = tuple(path.with_stem(f"{path.stem}.rank{rank}") for path in self.paths)
        return Outputs(paths, self.editor, f"{self.label}.{rank}" if self.label else f"rank {rank}")

    def preview(self, diagnosis: Diagnosis) -> None:
        self.printer.preview(diagnosis, sys.stderr)

    def write(self, diagnosis: Diagnosis, report: Report, notebook: str = "") -> bool:
        """Returns whether no file failed."""
        if diagnosis.findings or diagnosis.notes:
            diagnosis = self.editor.prepared(diagnosis)
            report = Report(diagnosis)
        self.printer.show(diagnosis, sys.stderr)
        has_failed = False
        for path in self.paths:
            if path.suffix.lower() == ".patch" and not diagnosis.patch:  # no fault: nobody could know before the run
                say(f"did not save {path}: {NO_PATCH}")
                continue
            try:
                _save(path, report, notebook)
            except Exception as error:  # whatever it is, the run is over and the other files are still wanted
                say(f"cannot save {path}: {getattr(error, 'strerror', None) or error}")
                has_failed = True
            else:
                say(f"saved {path}")
        return not has_failed


def _save(path: Path, report: Report, notebook: str) -> None:
    if path.suffix.lower() == ".ipynb":
        path.write_bytes(notebook.encode("utf-8", "backslashreplace"))
    else:
        report.save(path)


def _obstacle_to_saving(path: Path, target: Path | None) -> str | None:
    """Found out without making or changing the file."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return _obstacle_to_new_files(path.resolve().parent)  # it may be a link to another folder
    except OSError as error:
        return error.strerror
    if stat.S_ISDIR(mode):
        return "it is a folder"
    if target and os.path.exists(target) and path.samefile(target):
        return "that would overwrite the file being checked"
    return None if os.access(path, os.W_OK) else "it is read-only"


def _obstacle_to_new_files(folder: Path) -> str | None:
    if not folder.is_dir():
        return "its folder is missing"
    try:
        tempfile.TemporaryFile(dir=folder).close()  # permissions alone do not tell, for root or on a network drive
    except OSError:
        return "no file can be made in its folder"
    return None
