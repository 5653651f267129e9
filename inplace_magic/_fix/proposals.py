"""Tries the rules on a finding, and turns what they propose into fixes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._facts import Edit, Finding, Fix
from .._util.internal_errors import InternalErrors
from .analysis.retained_graph import needless_once_cut
from .candidate import DETACH, RETAIN_GRAPH, Candidate, listed
from .editing.differences import as_typed, edits_between
from .editing.splices import Splice, spliced
from .judge import Harmful, Verdict, judge
from .ranking import rules_for
from .request import FixRequest
from .rules import Rule
from .workspace import NoEdit, NotApplicable, Workspace

_MOST_FIXES = 3


@dataclass(frozen=True, eq=False)
class Proposal:
    """A candidate that applies to the source."""

    candidate: Candidate
    verdict: Verdict
    splices: Sequence[Splice]
    texts: dict[str, str]  # of the documents that it changes
    untidied: Proposal | None = None  # the same without its tidying

    def followed_by(self, later: Proposal) -> Proposal:
        """One proposal for both, where `later` was made for the text that this one leaves."""
        return Proposal(self.candidate, self.verdict, (), {**self.texts, **later.texts})

    def described(self, fix: Fix) -> Fix:
        """The fix with this proposal's words and grade."""
        summary, verdict = self.candidate.summary, self.verdict
        if verdict.restored:
            verb = "get" if len(verdict.restored) > 1 else "gets"
            summary = f"{summary.removesuffix('.')}, so that {listed(verdict.restored)} {verb} gradients."
        sentences = [self.candidate.effect, *(each[0].upper() + each[1:] for each in verdict.changes)]
        if verdict.unreached:
            sentences.append(f"This loss then gives no gradients to {verdict.unreached}.")
        if verdict.shared_function:
            sentences.append(f"The edit also affects any other code that calls `{verdict.shared_function}`.")
        return replace(
            fix,
            summary=summary,
            effect=" ".join(filter(None, sentences)) or None,
            grade=verdict.grade,
            restores=bool(verdict.restored) and verdict.keeps_gradients,
            switches=(self.candidate.switch,) if self.candidate.switch else (),
        )

    def as_fix(self, workspace: Workspace) -> Fix:
        return self.described(Fix("", edits=typed_edits(workspace, self.texts)))


@dataclass
class Proposals:
    """What the rules made of one finding."""

    offered: list[Proposal] = field(default_factory=list)  # the likeliest first
    reasons: list[str] = field(default_factory=list)  # of those that fit the mistake, but would not be safe
    harms: dict[str, str] = field(default_factory=dict)  # the judge's first reason against each means

    @property
    def declined(self) -> str | None:
        """Why there is no edit."""
        return next(iter([*self.reasons, *self.harms.values()]), None)

    @property
    def avoided(self) -> tuple[str, ...]:
        """The harm of each edit that people try first, unless a safe one of its kind is offered."""
        offered = {proposal.candidate.change.means for proposal in shortlist(self.offered)}
        return tuple(self.harms[means] for means in (DETACH, RETAIN_GRAPH) if means in self.harms.keys() - offered)


def propose(request: FixRequest, internal_errors: InternalErrors) -> Proposals:
    """A rule that crashes is noted in `internal_errors`, and costs only its own proposal."""
    proposals = Proposals()
    for rule in rules_for(request.finding):
        try:
            proposal = apply(rule, request)
        except NotApplicable:
            continue
        except Harmful as harm:
            proposals.harms.setdefault(harm.means, str(harm))
        except NoEdit as refusal:
            proposals.reasons.append(str(refusal))
        except Exception as error:
            internal_errors.note(error)
        else:
            if all(proposal.texts != other.texts for other in proposals.offered):
                proposals.offered.append(proposal)
    proposals.offered = _best_first(proposals.offered, request.finding)
    return proposals


def _best_first(offered: list[Proposal], finding: Finding) -> list[Proposal]:
    """The proposals in the order of their rules, but for what only their verdicts tell."""
    # A hidden write leaves the gradients wrong, so there the edit that changes them may be the right one.
    is_hidden_write = finding.mutation.route is not None and not finding.mutation.has_zero_gradient
    if finding.kind in ("activation", "input") and not is_hidden_write:
        offered = sorted(offered, key=lambda proposal: proposal.verdict.grade == "changes")
    return sorted(_narrowest_first(offered), key=lambda proposal: proposal.candidate.last_resort)


def _narrowest_first(offered: list[Proposal]) -> list[Proposal]:
    """A cut in a shared function gives way to each edit that keeps the training and reaches no other caller."""
    first_wide = next((index for index, each in enumerate(offered) if each.verdict.shared_function), len(offered))
    rest = sorted(
        offered[first_wide:], key=lambda each: bool(each.verdict.shared_function) or each.verdict.grade == "changes"
    )
    return [*offered[:first_wide], *rest]


def apply(rule: Rule, request: FixRequest) -> Proposal:
    candidate, workspace = rule.propose(request), request.workspace
    verdict = judge(candidate, request)
    untidied = Proposal(candidate, verdict, candidate.splices, spliced(workspace, candidate.splices))
    if not typed_edits(workspace, untidied.texts):
        raise NoEdit("the edit would change nothing")
    cut = candidate.change.cut
    tidying = needless_once_cut(cut, request) if cut else candidate.tidying
    if not tidying:
        return untidied
    changes = [*candidate.splices, *tidying]
    try:
        return Proposal(candidate, verdict, changes, spliced(workspace, changes), untidied)
    except NoEdit:
        return untidied


def combined(offered: list[list[Proposal]], workspace: Workspace) -> Fix | None:
    """The findings' first proposals that can go together, as one fix; None if fewer than two can."""
    chosen: list[Proposal] = []
    joint = None
    for first in (proposals[0] for proposals in offered if proposals and proposals[0].splices):
        splices = [splice for proposal in (*chosen, first) for splice in proposal.splices]
        with contextlib.suppress(NoEdit):  # it overlaps an earlier one
            joint = fix_for_all([*chosen, first], spliced(workspace, splices), workspace)
            chosen.append(first)
    if joint is None or len(chosen) < 2:
        return None
    return replace(joint, left_out=len(offered) - len(chosen))


def fix_for_all(proposals: Sequence[Proposal], texts: dict[str, str], workspace: Workspace) -> Fix:
    """`texts` are the documents with all these proposals applied."""
    fixes = [each.described(Fix("")) for each in proposals]
    changing = [fix for fix in fixes if fix.grade == "changes"]
    return Fix(
        " ".join(dict.fromkeys(fix.summary for fix in fixes)),
        edits=typed_edits(workspace, texts),
        effect=" ".join(dict.fromkeys(fix.effect for fix in changing if fix.effect)) or None,
        grade="changes" if changing else "keeps",
        restores=bool(changing) and all(fix.restores for fix in changing),
        switches=tuple(switch for fix in fixes for switch in fix.switches),
    )


def shortlist(proposals: list[Proposal]) -> list[Proposal]:
    usual = [each for each in proposals if not each.candidate.last_resort]
    return (usual or proposals)[:_MOST_FIXES]


def typed_edits(workspace: Workspace, texts: dict[str, str]) -> tuple[Edit, ...]:
    edits = []
    for where, text in texts.items():
        edits += [as_typed(edit, workspace[where]) for edit in edits_between(workspace[where], text)]
    return tuple(edits)
