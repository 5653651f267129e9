"""The one judge of every edit: which parameters learn from which losses, before it and after it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from .._facts import BackwardInfo, Grade
from .._source.tree import FUNCTIONS, contains, document_of, loops_around, scope_of
from .candidate import Candidate, GraphChange, listed
from .request import FixRequest
from .workspace import NoEdit


class Harmful(NoEdit):
    """The edit would stop the error, and damage the training."""

    def __init__(self, change: GraphChange, harm: str) -> None:
        super().__init__(f"with {change.means}, {harm}")
        self.means = change.means


@dataclass(frozen=True)
class Verdict:
    """What an edit that may be offered does to the training."""

    keeps_gradients: bool  # each one that arrives without the edit, if the error is set aside
    changes: tuple[str, ...] = ()  # a sentence for each that the graph shows
    unreached: str | None = None  # the layers that the loss no longer reaches, though it was not seen to train them
    restored: tuple[str, ...] = ()  # the layers that get a gradient only with the edit
    shared_function: str | None = None  # it cuts the graph in there, and so for callers that were not seen

    @property
    def grade(self) -> Grade:
        return "keeps" if self.keeps_gradients and not self.restored else "changes"


def judge(candidate: Candidate, request: FixRequest) -> Verdict:
    """Raises `Harmful` where the edit stops a parameter from learning, or counts a loss twice."""
    change = candidate.change
    require_harmless(change, request)
    changes = tuple(_changes(change, request))
    unreached = _unreached(change, request) - _cut_off(change, request)
    return Verdict(
        keeps_gradients=not (changes or candidate.changes_training),
        changes=changes,
        unreached=_named(unreached, request) if unreached else None,
        restored=tuple(dict.fromkeys(request.layers(change.restored))),
        shared_function=_shared_function(candidate, request),
    )


def require_harmless(change: GraphChange, request: FixRequest) -> None:
    if harm := next(harms(change, request), None):
        raise Harmful(change, harm)


def harms(change: GraphChange, request: FixRequest) -> Iterator[str]:
    """A clause for each way in which the change would damage the training."""
    if stopped := _stopped(change, request):
        yield f"{_named(stopped, request)} would stop learning"
    if not change.is_between_passes and (lost := _cut_off(change, request)):
        in_no_optimizer = _unreached(change, request).difference(*(each.leaves for each in request.context.optimizers))
        yield f"{_named(lost | in_no_optimizer, request)} would get no gradient from {_loss(request)}"
    if lost := _cut_off_from_earlier_loss(change, request):
        yield f"{_named(lost, request)} would get no gradient from {_earlier_loss(request)}"
    if change.cut and not change.is_between_passes and request.training.loses_a_term(change.cut):
        yield "a term of the loss would no longer train anything"
    if doubled := _doubled(change, request):
        yield f"{_earlier_loss(request)} would count twice in the gradients of {_named(doubled, request)}"
    if change.recomputed and _builds_a_model(change.recomputed, request):
        yield "the model would be built again each time, and lose what it has learned"


def _doubled(change: GraphChange, request: FixRequest) -> set[int]:
    """The leaves that would get the gradient of one loss twice before their next step."""
    if not change.adds_to_earlier:
        return set()
    training = request.training
    if change.rescheduled:  # nothing clears the first gradient any more
        return training.learners & request.old_graph.behind(training.repeated_losses)
    return training.reached_twice


def _stopped(change: GraphChange, request: FixRequest) -> set[int]:
    """The leaves that would be left without a loss to learn from."""
    stopped: set[int] = set()
    if change.is_between_passes:
        lost = _cut_off(change, request)
        is_all = lost == request.training.learners  # the loss would have no graph left
        stopped |= {leaf for leaf in lost if is_all or not _learns_elsewhere(leaf, request)}
    if change.cut and not (change.is_between_passes or change.spares_other_passes):
        stopped |= _stepped_for_other_losses(change, request)
    if change.is_limited:
        stopped |= _left_out(request) | request.training.updated_by_hand
    return stopped


def _cut_off(change: GraphChange, request: FixRequest) -> set[int]:
    """The leaves that the failing loss trains, and would no longer reach."""
    if not change.cut:
        return set()
    old = request.old_graph
    return request.training.learners - old.behind(old.graph.roots, change.cut)


def _cut_off_from_earlier_loss(change: GraphChange, request: FixRequest) -> set[int]:
    """The leaves that the earlier loss trains, and would no longer reach."""
    if not change.earlier_stops_at:
        return set()
    old = request.old_graph
    return request.training.stepped_by(old.steps) & old.behind(change.earlier_stops_at)


def _unreached(change: GraphChange, request: FixRequest) -> set[int]:
    """The parameters that the failing loss would no longer reach, whether or not a step uses its gradients."""
    if change.is_limited:
        return set(request.context.parameters) - request.training.learners
    if change.cut:
        old = request.old_graph
        return set(request.context.parameters) - old.behind(old.graph.roots, change.cut)
    return set()


def _learns_elsewhere(leaf: int, request: FixRequest) -> bool:
    """Whether a leaf behind the carried state still gets a gradient, again and again."""
    old = request.old_graph
    if any(leaf in call.leaves for call in _other_losses(request)):
        return True
    if old.previous_pass is None or leaf not in old.previous_pass.leaves:
        return False
    # It is behind the state that the loop starts with, so only the loop's first pass reaches it.
    if leaf not in request.context.parameters:
        return True
    outer_loops = {loop for node in request.backward_chain for loop in loops_around(node)} - {old.loop}
    uses = [node for user in old.users[leaf] for node in old.chain(user)]
    return any(contains(loop, node) for loop in outer_loops for node in uses)


def _other_losses(request: FixRequest) -> list[BackwardInfo]:
    """The other backward calls that run as often as the failing one."""
    old, failing = request.old_graph, request.context.backwards[-1]
    return [call for call in old.backwards_since(old.pass_began) if call.place != failing.place]


def _stepped_for_other_losses(change: GraphChange, request: FixRequest) -> set[int]:
    """The leaves that another loss, or another pass of a loop over agents, trains through the cut."""
    old, training = request.old_graph, request.training
    if old.previous_pass is None:
        shared = [source for user, source in change.cut if old.was_in_earlier_backward(user)]
        return old.leaves & old.behind(shared)
    began = old.previous_pass.tick
    ended = next(call.tick for call in request.context.backwards if call.tick > began)
    stepped = training.stepped_by(step for step in old.steps if began < step.tick < ended)
    return (stepped - training.learners) & old.behind(source for _, source in change.cut)


def _left_out(request: FixRequest) -> set[int]:
    """The leaves of the optimizers that `inputs=` leaves out, and that step with no other loss to learn from."""
    if request.old_graph.earlier_backward:
        return set()
    training = request.training
    return training.stepped_by(request.old_graph.spoiling_steps) - training.learners


def _builds_a_model(nodes: Collection[int], request: FixRequest) -> bool:
    """Whether a constructor made one of these nodes, so that making it again would run the constructor again."""
    scopes = {scope_of(statement) for statement in request.old_graph.statements(nodes)}
    scopes -= set(map(scope_of, request.backward_chain))
    return any(isinstance(scope, FUNCTIONS) and scope.name == "__init__" for scope in scopes)


def _changes(change: GraphChange, request: FixRequest) -> Iterator[str]:
    """A sentence for each way in which the parameters would learn something else."""
    if change.cut:
        yield from _changes_of_cut(change, request)
    if change.earlier_stops_at:
        training = request.training
        behind = request.old_graph.behind(change.earlier_stops_at)
        if lost := behind & training.learners & request.context.with_gradient:
            yield f"{_earlier_loss(request)} no longer trains {_named(lost, request)}."
    if change.recomputed:
        old = request.old_graph
        if updated := request.training.stepped_by(old.steps) & old.behind(change.recomputed):
            yield f"{_loss(request)} then uses the updated weights of {_named(updated, request)}."
        else:
            yield f"{_loss(request)} then comes from a new forward pass."
    if change.rescheduled:
        yield f"The updates of {_named(change.rescheduled, request)} then use different gradients."


def _changes_of_cut(change: GraphChange, request: FixRequest) -> Iterator[str]:
    lost = _cut_off(change, request)
    behind = request.training.learners & request.old_graph.behind(source for _, source in change.cut)
    if weakened := behind - lost:
        route = "earlier iterations" if change.is_between_passes else "the detached value"
        yield f"{_loss(request)} still trains {_named(weakened, request)}, but no longer through {route}."
    if lost:
        yield f"{_loss(request)} no longer trains {_named(lost, request)} through earlier iterations."


def _shared_function(candidate: Candidate, request: FixRequest) -> str | None:
    """The function in which the edit cuts the graph, unless that is one which runs a backward of the finding."""
    change = candidate.change
    if change.is_between_passes or not (change.cut or change.earlier_stops_at):
        return None
    running = set(map(scope_of, request.backward_chain))
    if change.earlier_stops_at:
        running.update(map(scope_of, request.write_chain))
    for splice in candidate.splices:
        functions = [node for node in ast.walk(request.workspace[splice.where].tree) if isinstance(node, FUNCTIONS)]
        for function in reversed(functions):  # inner ones first
            start, end = document_of(function).span(function)
            if start <= splice.start < end and function not in running:
                return function.name
    return None


def _named(leaves: Collection[int], request: FixRequest) -> str:
    labels = [label for leaf in sorted(leaves) if (label := request.old_graph.nodes[leaf].label)]
    return listed(sorted(request.layers(labels))) if labels else "some parameters"


def _loss(request: FixRequest) -> str:
    name = request.finding.backward.loss
    return f"`{name}`" if name else "the loss"


def _earlier_loss(request: FixRequest) -> str:
    old = request.old_graph
    labels = [label for number in old.earlier_losses if (label := old.nodes[number].label)]
    return f"`{labels[0]}`" if labels else "the first loss"
