"""Which of a report's fixes are applied together, when nobody picks them by hand."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .cuts import Note
from .findings import Diagnosis, Finding
from .fixes import Edit, Fix

Reason = Literal[
    "no_edit",
    "not_editable",  # the line is an installed library's
    "changes",  # the training
    "behind",  # it was made for the code as a fix that is left would change it
    "overlaps",  # a chosen fix edits the same lines
]


@dataclass
class Choice:
    fixes: list[Fix] = field(default_factory=list)
    left: list[tuple[Finding | Note, Reason]] = field(default_factory=list)

    @property
    def edits(self) -> list[Edit]:
        """Each once, though several findings may have one cure."""
        return list(dict.fromkeys(edit for fix in self.fixes for edit in fix.edits))


def choose_fixes(diagnosis: Diagnosis, may_change_training: bool) -> Choice:
    """The joint fix, or else the best fix of each finding and note. A second best is never taken in its place."""
    choice = Choice()
    joint = diagnosis.all_fixes
    if joint and not joint.left_out and not _reason_to_leave(joint, diagnosis, may_change_training):
        return Choice([joint])
    problems: list[Finding | Note] = [*diagnosis.findings, *(note for note in diagnosis.notes if note.fixes)]
    for problem in problems:
        fix = problem.fixes[0] if problem.fixes else Fix("")
        if reason := _reason_to_leave(fix, diagnosis, may_change_training):
            choice.left.append((problem, reason))
        elif isinstance(problem, Finding) and problem.uncovered and choice.left:
            choice.left.append((problem, "behind"))
        elif any(_conflict(edit, chosen) for edit in fix.edits for chosen in choice.edits):
            choice.left.append((problem, "overlaps"))
        else:
            choice.fixes.append(fix)
    return choice


def _reason_to_leave(fix: Fix, diagnosis: Diagnosis, may_change_training: bool) -> Reason | None:
    editable = {file.where for file in diagnosis.files} | {cell.where for cell in diagnosis.cells}
    if not fix.edits:
        return "no_edit"
    if any(edit.where not in editable for edit in fix.edits):
        return "not_editable"
    return None if may_change_training or _keeps_training(fix) else "changes"


def _keeps_training(fix: Fix) -> bool:
    """A measurement counts for more than the grade. A fix that restores gradients trains more, so it is a change."""
    if fix.is_verified:
        return not fix.restores
    if fix.trial and fix.trial.shows_harm and not fix.trial.with_later_fixes:
        return False
    was_measured_with_others = fix.trial is not None and fix.trial.with_later_fixes > 0
    return fix.grade == "keeps" and (fix.gradients is None or was_measured_with_others)


def _conflict(one: Edit, other: Edit) -> bool:
    return one != other and one.where == other.where and not _lines(one).isdisjoint(_lines(other))


def _lines(edit: Edit) -> set[int]:
    return set(range(edit.line, edit.line + edit.old.count("\n") + 1))
