"""Which fixes to try for which finding, in which order."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from .._facts import Edit, Fix
from .code.differences import as_typed, edits_between
from .code.documents import NoEdit, Workspace
from .code.splices import Splice, spliced
from .rules import copies, detach, layers, order, out_of_place, recompute, related_errors
from .rules.candidate import Candidate, FixRequest, Strategy

_MOST_FIXES = 3


@dataclass(frozen=True, eq=False)
class Proposal:
    """A candidate that applies to the source."""

    candidate: Candidate
    splices: Sequence[Splice]
    texts: dict[str, str]  # of the documents that it changes
    untidied: Proposal | None = None  # the same without its tidying

    def followed_by(self, later: Proposal) -> Proposal:
        """One proposal for both, where `later` was made for the text that this one leaves."""
        return Proposal(self.candidate, (), {**self.texts, **later.texts})

    def as_fix(self, workspace: Workspace) -> Fix:
        return Fix(self.candidate.summary, edits=typed_edits(workspace, self.texts), effect=self.candidate.effect)


def typed_edits(workspace: Workspace, texts: dict[str, str]) -> tuple[Edit, ...]:
    documents = [(workspace[where], text) for where, text in texts.items()]
    return tuple(as_typed(edit, document) for document, text in documents for edit in edits_between(document, text))


def propose(request: FixRequest) -> list[Proposal]:
    """The likeliest first."""
    proposals = []
    for strategy in _strategies(request):
        with contextlib.suppress(NoEdit):
            candidate = strategy(request)
            changes = [*candidate.splices, *candidate.tidying]
            untidied = Proposal(candidate, candidate.splices, spliced(request.workspace, candidate.splices))
            proposal = Proposal(candidate, changes, spliced(request.workspace, changes), untidied)
            if candidate.splices and typed_edits(request.workspace, proposal.texts):
                proposals.append(proposal if candidate.tidying else untidied)
    if request.finding.kind in ("activation", "input") and request.finding.mutation.route is None:
        proposals.sort(key=lambda proposal: proposal.candidate.differs)
    return proposals


def shortlist(proposals: list[Proposal]) -> list[Proposal]:
    return ([each for each in proposals if not each.candidate.last_resort] or proposals)[:_MOST_FIXES]


def _strategies(request: FixRequest) -> list[Strategy]:
    mutation = request.finding.mutation
    is_a_librarys = mutation.op == "_broadcast_coalesced" or (mutation.site and mutation.site.library)
    if is_a_librarys and not mutation.optimizer:
        return []
    at_the_write: list[Strategy] = [
        out_of_place.make_new_tensor,
        layers.remove_inplace_flag,
        out_of_place.write_to_copy,
    ]
    match request.finding.kind:
        case _ if mutation.route == "numpy":
            return [copies.copy_from_numpy, copies.copy_to_numpy, copies.clone_at_save]
        case "activation" | "input" if out_of_place.is_repeated_partial_write(request):
            return [copies.clone_at_save, *at_the_write]
        case "activation" | "input":
            return [*at_the_write, copies.clone_at_save, order.write_after_backward]
        case "buffer":
            return [order.write_after_backward, copies.clone_at_save, copies.keep_copies_of_saves]
        case "stale_parameter":
            reordered: list[Strategy] = [order.write_after_backward, order.take_gradient_first, order.delay_step]
            return [
                *reordered,
                copies.clone_at_save,
                *_at_the_carrier(request),
                order.step_once,
                copies.keep_copies_of_saves,
            ]
        case "freed_graph" if request.finding.stepped_between:
            return [detach.detach_for_earlier_loss, *_at_the_carrier(request)]
        case "freed_graph":
            return [
                related_errors.add_losses,
                detach.detach_for_earlier_loss,
                related_errors.create_graph,
                related_errors.retain_graph,
            ]
        case "leaf_inplace" if request.finding.detail == "collector":
            return [related_errors.drop_requires_grad, *at_the_write]
        case "leaf_inplace":
            return [related_errors.update_without_gradients] if related_errors.is_update(request) else at_the_write
        case "view_inplace" | "overlap" | "inference_tensor" if request.finding.detail not in ("partial", "saved"):
            return at_the_write
        case "nan_backward":
            return [related_errors.clamp_input]
        case _:
            return [related_errors.clone_source, related_errors.clone_inference_tensor]


def _at_the_carrier(request: FixRequest) -> list[Strategy]:
    if detach.is_constant_to_loss(request):
        return [detach.empty_lists, detach.detach_carrier, order.limit_backward, recompute.recompute]
    return [detach.empty_lists, recompute.recompute, detach.detach_carrier, order.limit_backward]
