"""Where a report goes: stderr, and the files that `--output` names."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from .._facts import Diagnosis
from .._render.graph.layout import LayoutError
from .._render.text import print_text
from .._report import NO_PATCH, SUFFIXES, Report


class UsageFault(Exception):
    """The command cannot do as it was asked. Its text is one line that names the cause."""


@dataclass(frozen=True)
class Outputs:
    paths: tuple[Path, ...]
    label: str | None

    @classmethod
    def checked(cls, names: list[str], target: Path | None, is_notebook: bool) -> Outputs:
        """Before the program runs, so that no long run is lost to a mistyped name."""
        suffixes = (*SUFFIXES, ".ipynb") if is_notebook else SUFFIXES
        rank = os.environ.get("RANK") if "LOCAL_RANK" in os.environ else None  # as torchrun sets them
        paths = [Path(name).expanduser().absolute() for name in names]  # the program may change directory
        for name, path in zip(names, paths, strict=True):
            if path.suffix.lower() not in suffixes:
                raise UsageFault(f"cannot save a report as {name}: end the name in one of {', '.join(suffixes)}")
            if not path.parent.is_dir() or path.is_dir():
                raise UsageFault(
                    f"cannot save {name}: {'it is a folder' if path.is_dir() else 'its folder is missing'}"
                )
            if target and target.exists() and path.exists() and path.samefile(target):
                raise UsageFault(f"cannot save {name}: that would overwrite the file being checked")
        if rank is None:
            return cls(tuple(paths), None)
        return cls(tuple(path.with_stem(f"{path.stem}.rank{rank}") for path in paths), f"rank {rank}")

    def write(self, diagnosis: Diagnosis, report: Report, notebook: str = "") -> None:
        sys.stdout.flush()
        print_text(diagnosis, sys.stderr)
        for path in self.paths:
            if path.suffix.lower() == ".patch" and not diagnosis.patch:  # no fault: nobody could know before the run
                print(f"inplace-magic: did not save {path}: {NO_PATCH}", file=sys.stderr)
                continue
            try:
                if path.suffix.lower() == ".ipynb":
                    path.write_bytes(notebook.encode("utf-8", "backslashreplace"))
                else:
                    report.save(path)
            except (OSError, LayoutError) as error:
                raise UsageFault(f"cannot save {path}: {getattr(error, 'strerror', None) or error}") from None
            print(f"inplace-magic: saved {path}", file=sys.stderr)
