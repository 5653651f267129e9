"""Groups like findings for the reader. A saved report keeps one finding for each cause."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from operator import attrgetter

from .findings import Diagnosis, Finding
from .fixes import Edit, Fix

_ONLY_TESTED_WITH_OTHERS = "this edit was not tested apart from the fixes for the other problems"


def grouped(diagnosis: Diagnosis) -> Diagnosis:
    """The diagnosis as a report shows it: like findings are one problem, with one edit."""
    groups: dict[Hashable, list[Finding]] = {}
    for position, finding in enumerate(diagnosis.findings):
        groups.setdefault(_likeness(finding) or position, []).append(finding)
    problems = [problem for group in groups.values() for problem in _as_one(group, diagnosis)]
    joint = diagnosis.all_fixes
    first = next((problem for problem in problems if problem.fixes), None)
    if joint and first and _is_only_for(first, joint, diagnosis):  # it is shown once
        best = replace(joint, summary=first.fixes[0].summary)
        problems[problems.index(first)] = replace(first, fixes=(best, *first.fixes[1:]))
        joint = None
    return replace(diagnosis, findings=tuple(problems), all_fixes=joint)


def problems_left_by(fix: Fix, diagnosis: Diagnosis) -> int:
    """How many findings a fix is not for. One edit can cure several."""
    if fix is diagnosis.all_fixes:
        return fix.left_out
    return sum(all(own.edits != fix.edits for own in finding.fixes) for finding in diagnosis.findings)


def _likeness(finding: Finding) -> Hashable | None:
    """What like findings share: the same sort of write, before the same backward. None for one that stands alone."""
    mutation, backward = finding.mutation, finding.backward.site
    best = next(iter(finding.fixes), None)
    if not finding.overwrites_data or finding.alike:
        return None
    if not (mutation.site and backward and best and best.edits):
        return None
    write = "layer" if mutation.site.in_layer else mutation.op
    status = "raised" if finding.status == "waiting" else finding.status
    failure = (finding.kind, status, finding.uncovered, backward.where, backward.line)
    return (*failure, write, mutation.route, best.grade, best.run_again)


def _as_one(group: list[Finding], diagnosis: Diagnosis) -> list[Finding]:
    """The group as one finding, or unchanged where no one edit cures it."""
    if len(group) == 1:
        return group
    in_order = sorted(group, key=_line_of)
    fixes = [finding.fixes[0] for finding in in_order]
    joint = diagnosis.all_fixes
    if joint is None or joint.left_out or len(group) < len(diagnosis.findings):
        joint = _joined(fixes)
    elif joint.trial is None:
        joint = replace(joint, summary=_summary_of(fixes))
    if joint is None:
        return group
    first, *rest = group
    shared = [fix for fix in first.fixes[1:] if not problems_left_by(fix, replace(diagnosis, findings=tuple(rest)))]
    return [replace(first, alike=tuple(finding.mutation for finding in in_order), fixes=(joint, *shared))]


def _joined(fixes: Sequence[Fix]) -> Fix | None:
    """Several fixes as one; None if two of them change the same line in different ways."""
    edits: list[Edit] = []
    for edit in sorted(dict.fromkeys(edit for fix in fixes for edit in fix.edits), key=attrgetter("where", "line")):
        if not (edits and _overlap(edits[-1], edit)):
            edits.append(edit)
        elif _insert_at_one_place(edits[-1], edit):
            edits[-1] = replace(edit, new=edits[-1].new.removesuffix(edit.old) + edit.new)
        else:
            return None
    joint = replace(
        fixes[0],
        summary=_summary_of(fixes),
        edits=tuple(edits),
        effect=" ".join(dict.fromkeys(fix.effect for fix in fixes if fix.effect)) or None,
        switches=tuple(dict.fromkeys(switch for fix in fixes for switch in fix.switches)),
    )
    if joint.trial is None or joint.edits == fixes[0].edits:
        return joint
    differs = any(fix.gradients == "different" for fix in fixes)
    return replace(joint, trial=None, gradients="different" if differs else None, unverified=_ONLY_TESTED_WITH_OTHERS)


def _summary_of(fixes: Sequence[Fix]) -> str:
    return " ".join(dict.fromkeys(fix.summary for fix in fixes))


def _insert_at_one_place(first: Edit, second: Edit) -> bool:
    """Whether both edits only put new lines above the same old ones."""
    is_same_place = (first.line, first.old) == (second.line, second.old)
    return is_same_place and all(edit.new.endswith(f"\n{edit.old}") for edit in (first, second))


def _overlap(earlier: Edit, later: Edit) -> bool:
    return earlier.where == later.where and later.line <= earlier.line + earlier.old.count("\n")


def _is_only_for(problem: Finding, joint: Fix, diagnosis: Diagnosis) -> bool:
    """Whether the joint fix does no more than the first problem's own."""
    if joint.edits == problem.fixes[0].edits:
        return True
    with_edits = [finding for finding in diagnosis.findings if finding.fixes]
    return joint.left_out > 0 and len(problem.alike) == len(with_edits) == len(diagnosis.findings) - joint.left_out


def _line_of(finding: Finding) -> tuple[str, int]:
    site = finding.mutation.site
    assert site is not None
    return site.where, site.line
