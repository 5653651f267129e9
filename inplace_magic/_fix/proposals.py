"""Which rules to try for which finding, in which order."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._facts import Edit, Fix
from .._util.internal_errors import InternalErrors
from .analysis.retained_graph import needless_once_cut
from .candidate import DETACH, RETAIN_GRAPH, Candidate, listed
from .editing.differences import as_typed, edits_between
from .editing.splices import Splice, spliced
from .judge import Harmful, Verdict, judge
from .request import FixRequest
from .rules import (
    Rule,
    backward_inputs,
    carried_state,
    collected_results,
    copies,
    cutting_ops,
    derived_parameter,
    detach,
    freed_graph,
    gradients_off,
    layers,
    leaves,
    nan_gradients,
    order,
    out_of_place,
    recompute,
    repeated_backward,
    shared_arrays,
    steps,
)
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
            sentences.append(f"No gradient of this loss then goes to {verdict.unreached}.")
        if verdict.shared_function:
            sentences.append(f"The edit also reaches any other code that calls `{verdict.shared_function}`.")
        return replace(
            fix,
            summary=summary,
            effect=" ".join(filter(None, sentences)) or None,
            grade=verdict.grade,
            restores=bool(verdict.restored) and verdict.keeps_gradients,
            switches=(self.candidate.switch,) if self.candidate.switch else (),
        )

    def as_fix(self, workspace: Workspace) -> Fix:
        return self.described(Fix("", edits=_typed_edits(workspace, self.texts)))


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
    for rule in _rules_for(request):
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
    mutation = request.finding.mutation
    if request.finding.kind in ("activation", "input") and (mutation.route is None or mutation.has_zero_gradient):
        proposals.offered.sort(key=lambda proposal: proposal.verdict.grade == "changes")
    proposals.offered = sorted(_narrowest_first(proposals.offered), key=lambda proposal: proposal.candidate.last_resort)
    return proposals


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
    if not _typed_edits(workspace, untidied.texts):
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
        edits=_typed_edits(workspace, texts),
        effect=" ".join(dict.fromkeys(fix.effect for fix in changing if fix.effect)) or None,
        grade="changes" if changing else "keeps",
        restores=bool(changing) and all(fix.restores for fix in changing),
        switches=tuple(switch for fix in fixes for switch in fix.switches),
    )


def shortlist(proposals: list[Proposal]) -> list[Proposal]:
    usual = [each for each in proposals if not each.candidate.last_resort]
    return (usual or proposals)[:_MOST_FIXES]


def _typed_edits(workspace: Workspace, texts: dict[str, str]) -> tuple[Edit, ...]:
    edits = []
    for where, text in texts.items():
        edits += [as_typed(edit, workspace[where]) for edit in edits_between(workspace[where], text)]
    return tuple(edits)


_AT_THE_WRITE = (
    out_of_place.make_new_tensor,
    layers.remove_inplace_flag,
    layers.switch_inplace_off,
    out_of_place.write_to_copy,
)
_AT_THE_SAVE = (copies.clone_result, copies.clone_operand)
_FOR_CARRIED_STATE = (collected_results.empty_lists, collected_results.detach_when_stored, carried_state.detach_state)
_FOR_AN_OLD_FORWARD = (
    detach.detach_constant,
    steps.step_after_backward,
    steps.delay_step,
    backward_inputs.limit_backward,
    detach.detach_target,
    steps.step_once,
    derived_parameter.compute_when_used,
    recompute.recompute_in_each_pass,
    recompute.recompute_after_update,
)


def _rules_for(request: FixRequest) -> Sequence[Rule]:
    """Those that keep the training as it is written come first, and among those, what a maintainer would merge."""
    finding = request.finding
    if finding.detail == "derived_parameter":
        return (derived_parameter.wrap_result,)
    if finding.unwatched or (finding.carrier and finding.carrier.left_over):
        return ()  # the lines that need an edit did not run in this check
    if finding.mutation.is_a_librarys and not finding.mutation.optimizer and finding.kind != "freed_graph":
        return ()
    match finding.kind:
        case _ if finding.mutation.route == "numpy":
            return (shared_arrays.copy_from_numpy, shared_arrays.copy_to_numpy, *_AT_THE_SAVE)
        case "activation" | "input":
            return (*_AT_THE_WRITE, *_AT_THE_SAVE, order.write_after_backward)
        case "buffer":
            return (order.write_after_backward, copies.clone_operand, copies.run_on_copies)
        case "stale_parameter":
            in_place = (order.write_after_backward, order.take_gradient_first, copies.clone_operand)
            return (*_FOR_CARRIED_STATE, *in_place, *_FOR_AN_OLD_FORWARD, copies.run_on_copies)
        case "freed_graph":
            first = (freed_graph.add_losses, detach.detach_for_earlier_loss, freed_graph.create_graph)
            rules = (*_FOR_CARRIED_STATE, *first, *_FOR_AN_OLD_FORWARD, freed_graph.retain_graph)
            return (repeated_backward.remove_backward, *rules)
        case "leaf_inplace":
            return (leaves.drop_requires_grad, leaves.update_without_gradients, *_AT_THE_WRITE)
        case "no_gradient":
            switches = (gradients_off.leave_block, gradients_off.switch_on, gradients_off.unfreeze)
            return (
                cutting_ops.remove_detach,
                cutting_ops.stack_tensors,
                cutting_ops.graph_for_gradient,
                gradients_off.bypass_helper,
                *switches,
            )
        case "nan_backward":
            return (nan_gradients.clamp_input,)
        case "overlap" if finding.detail == "partial":
            return (copies.clone_source,)
        case "inference_tensor" if finding.detail == "saved":
            return (copies.clone_inference_tensor,)
        case "view_inplace" | "overlap" | "inference_tensor":
            return _AT_THE_WRITE
        case _:
            return ()
