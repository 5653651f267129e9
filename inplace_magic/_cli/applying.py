"""What the command does with a report's fixes: `--apply`, or a patch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from .._facts import Diagnosis, Edit, choose_fixes
from .._fix.applying.files import CannotApply, FileChange, changes_to_files, write_all
from .._fix.editing.patch import patch_of
from .._render.text import print_choice
from .streams import say

if TYPE_CHECKING:
    from .notebook_edits import NotebookFile

Scope = Literal["keeping", "all"]  # `--apply` takes the fixes that keep the training


@dataclass(frozen=True)
class Editor:
    working_folder: Path  # at the start, since the program may change it
    scope: Scope | None = None  # None: no file is to be edited
    is_writer: bool = True  # of several ranks, only one is
    notebook: NotebookFile | None = None

    def prepared(self, diagnosis: Diagnosis) -> Diagnosis:
        """The diagnosis as the command hands it out: with a patch for this folder, and with `--apply` named."""
        edits = choose_fixes(diagnosis, may_change_training=True).edits
        try:
            patch = patch_of(self._changes(diagnosis, edits), self.working_folder)
        except CannotApply:
            patch = None
        return replace(diagnosis, patch=patch, offers_apply=self.scope is None and self.is_writer)

    def apply(self, diagnosis: Diagnosis) -> bool:
        """Edit the files, if that was asked for. Returns whether nothing failed."""
        if self.scope is None or not (diagnosis.findings or diagnosis.notes):
            return True
        if not self.is_writer:
            say("only rank 0 edits files. For a fix that only this rank has, use `--output fix.patch`")
            return True
        choice = choose_fixes(diagnosis, may_change_training=self.scope == "all")
        try:
            write_all(self._changes(diagnosis, choice.edits))
        except CannotApply as refusal:
            say(f"no file was changed, because {refusal}")
            return False
        print_choice(choice, sys.stderr)
        return True

    def _changes(self, diagnosis: Diagnosis, edits: Sequence[Edit]) -> list[FileChange]:
        changes = changes_to_files(diagnosis.files, edits)
        cells = {cell.where for cell in diagnosis.cells}
        if in_cells := [edit for edit in edits if edit.where in cells]:
            if self.notebook is None:
                raise CannotApply(f"{in_cells[0].where} is in no file")
            changes.append(self.notebook.change(diagnosis.cells, in_cells))
        return changes
