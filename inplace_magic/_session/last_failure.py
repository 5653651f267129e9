"""Lets the next run prove a fix: keeps what a failed check was training, and compares the next check with that."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._diagnose.training.comparison import FailedRun, TrainingComparison
from .._facts import KINDS, Diagnosis, Edit, Fix, Note
from .._observer import Recording
from .._source.texts import current_version


@dataclass(frozen=True)
class _Failure:
    run: FailedRun
    announced: tuple[Fix, ...]  # the fixes that were offered as changing the training


_last: _Failure | None = None


def beside_last_failure(diagnosis: Diagnosis, recording: Recording) -> Diagnosis:
    """The diagnosis, with what has changed if this is the first clean check of the parameters that last failed."""
    global _last
    if diagnosis.findings:
        _last = _failure_of(diagnosis, recording)
    if _last is None or diagnosis.outcome != "clean":
        return diagnosis
    comparison = TrainingComparison(_last.run, recording.training_record, recording.sources)
    if not comparison.is_of_same_parameters:
        return diagnosis
    announced, _last = _last.announced, None
    changes = comparison.notes()
    if any(_is_applied(fix, recording) for fix in announced):
        return diagnosis
    if not changes:
        return replace(diagnosis, trains_as_before=comparison.is_same())
    return replace(diagnosis, notes=_joined(changes, diagnosis.notes))


def _failure_of(diagnosis: Diagnosis, recording: Recording) -> _Failure | None:
    """None where the record shows nothing of what was meant: the loss had no graph, or the run was not watched."""
    if any(KINDS[finding.kind].cuts_gradients or finding.unwatched for finding in diagnosis.findings):
        return None
    fixes = [fix for finding in diagnosis.findings for fix in finding.fixes]
    announced = tuple(fix for fix in fixes if fix.edits and fix.grade == "changes")
    return _Failure(FailedRun.of(recording.training_record, recording.sources), announced)


def _is_applied(fix: Fix, recording: Recording) -> bool:
    """Whether the code that this check ran has the fix's edits in it."""
    texts = [current_version(filename).text for filename in recording.code_run()]
    return all(any(_has_edit(text, edit) for text in texts) for edit in fix.edits)


def _has_edit(text: str, edit: Edit) -> bool:
    old, new, whole = ("".join(each.split()) for each in (edit.old, edit.new, text))
    return new in whole and (old in new or old not in whole)


def _joined(changes: list[Note], others: tuple[Note, ...]) -> tuple[Note, ...]:
    """A cut that explains a lost loss becomes a part of its note."""
    notes, rest = [], list(others)
    for change in changes:
        names = set(change.parameters.names)
        cut = next((note for note in rest if note.cuts and not names.isdisjoint(note.parameters.names)), None)
        if cut and change.cause == "lost":
            rest.remove(cut)
            change = replace(change, site=cut.site, cuts=cut.cuts)
        notes.append(change)
    return (*notes, *rest)
