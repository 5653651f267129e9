"""What `--apply` says of the fixes that it has applied, and of those that it has left."""

from __future__ import annotations

from ..._facts import Choice, Finding, Note, Reason
from .phrases import count, line_of, listing

_HOW_TO_TAKE = "To apply the fix, use `--apply-all`."
_WHY_LEFT: dict[Reason, str] = {
    "no_edit": "The report offers no edit. Its `help` line says what to do.",
    "not_editable": "The fix edits an installed library, which the command does not change.",
    "changes": f"The fix changes the training, so the choice is yours. {_HOW_TO_TAKE}",
    "behind": "This problem appears only after an earlier problem is fixed. Fix that problem, and check again.",
    "overlaps": "The fix edits the same lines as another fix. Run the command again.",
}
_RESTORES = f"The fix trains layers that get no gradient now, so the choice is yours. {_HOW_TO_TAKE}"


def why_left(problem: Finding | Note, reason: Reason) -> str:
    site = problem.site if isinstance(problem, Note) else problem.mutation.site
    why = _RESTORES if reason == "changes" and problem.fixes[0].restores else _WHY_LEFT[reason]
    return f"The problem at {line_of(site)}. {why}" if site else why


def outcome(choice: Choice) -> str:
    left = f" {count(len(choice.left), 'problem')} left." if choice.left else ""
    if not choice.fixes:
        return f"no file was changed.{left}"
    edited = listing(list(dict.fromkeys(edit.where for edit in choice.edits)))
    return f"edited {edited}.{left} Run the command again to check the new code."
