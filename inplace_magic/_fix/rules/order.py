"""Fixes of order: the backward comes before the write, or does not go where the write did harm."""

from __future__ import annotations

import ast
import contextlib
import re

from ..code import splices
from ..code.aliasing import viewed
from ..code.documents import NoEdit
from ..code.splices import Splice
from ..code.syntax import (
    between,
    called,
    calls_in,
    class_of,
    keyword,
    receiver,
    scope_of,
    siblings,
    source_of,
    statement_of,
)
from ..code.variables import definition, reads, sets, unused_name, value_of
from .candidate import Candidate, FixRequest
from .old_graph import OldGraph, old_graph


def write_after_backward(request: FixRequest) -> Candidate:
    write, backward = _in_order(request)
    old, passed = old_graph(request), [*between(write, backward), backward]
    is_part_of_forward = write in old.statements(range(len(old.graph.nodes)))
    if request.finding.mutation.optimizer or is_part_of_forward or calls_in([write], "backward", "grad"):
        raise NoEdit
    touched = sets(write) | {viewed(receiver(node)) or "" for node in request.write[:1]}
    runs_more_forward = any(not old.is_old(n) and not old.is_leaf(n) for n in range(len(old.graph.nodes)))
    is_in_model = request.finding.kind in ("buffer", "stale_parameter")
    if touched & reads(*passed) or sets(*passed) & reads(write) or (runs_more_forward and is_in_model):
        raise NoEdit  # what follows may rely on the write
    return Candidate("Move the write after the backward.", splices.move_after(write, backward))


def limit_backward(request: FixRequest) -> Candidate:
    old = old_graph(request)
    if old.learners & old.reached(old.spoiled) or not old.learners:
        raise NoEdit
    effect = "Backward then skips the updated layers, which this loss was not meant to train."
    return Candidate("Limit this backward to the parameters that it trains.", [_with_inputs(old, request)], effect)


def delay_step(request: FixRequest) -> Candidate:
    step, backward = _step_and_backward(request)
    old, mutation, name = old_graph(request), request.finding.mutation, source_of(receiver(request.write[0]) or step)
    stepped, passed = request.fix_context.optimizer_info(mutation.optimizer or ""), between(step, backward)
    if stepped is None or mutation.shared_with or stepped.leaves & old.learners or calls_in(passed, "backward"):
        raise NoEdit
    cleared = [source_of(receiver(call) or call).rpartition(".")[2] for call in calls_in(passed, "zero_grad")]
    holders = {part for path in (*request.finding.tensor.names, *stepped.names, name) for part in path.split(".")}
    if holders & set(cleared) or not old.learners & old.reached(old.spoiled) or _uses_new_weights(old, stepped.leaves):
        raise NoEdit
    changes = splices.move_after(step, backward)
    if not keyword(request.backward[0], "inputs"):
        changes.append(_with_inputs(old, request))
    effect = f"Both losses see the weights from before the update, and `inputs=` keeps this loss out of `{name}`."
    return Candidate(f"Step `{name}` after the second backward.", changes, effect)


def step_once(request: FixRequest) -> Candidate:
    """For two losses that train the same optimizer."""
    step, backward = _step_and_backward(request)
    old, name = old_graph(request), source_of(receiver(request.write[0]) or step)
    if [source_of(receiver(call) or call) for call in old.next_steps] != [name]:
        raise NoEdit
    clearing = [each for each in between(step, backward) if calls_in([each], "zero_grad")]
    effect = "The gradients of the two losses add up, and there is one update where there were two."
    return Candidate("Take one step for both losses.", [*map(splices.remove, [step, *clearing])], effect, differs=True)


def take_gradient_first(request: FixRequest) -> Candidate:
    """`autograd.grad` leaves `.grad` alone, so it can run early without mixing with another loss."""
    update, backward = _in_order(request)
    call = request.backward[0]
    if not isinstance(call, ast.Call) or called(call) != "grad" or statement_of(call) is not backward:
        raise NoEdit
    if reads(call) & sets(update, *between(update, backward)) or "\n" in source_of(call):
        raise NoEdit
    name = unused_name("later_grads", call)
    retained = source_of(call) if keyword(call, "retain_graph") else f"{source_of(call)[:-1]}, retain_graph=True)"
    changes = [splices.insert_before(update, [f"{name} = {retained}"]), splices.replace(call, name)]
    effect = "Both gradients belong to the weights from before the update."
    return Candidate("Take this gradient before the update, and apply it afterwards.", changes, effect)


def _in_order(request: FixRequest) -> tuple[ast.stmt, ast.stmt]:
    write, backward = siblings(request.write, request.backward)
    if write.lineno > backward.lineno:
        raise NoEdit
    return write, backward


def _step_and_backward(request: FixRequest) -> tuple[ast.stmt, ast.stmt]:
    step, backward = _in_order(request)
    call = request.write[0]
    is_plain = isinstance(call, ast.Call) and called(call) == "step" and not call.args
    is_direct = statement_of(call) is step and statement_of(request.backward[0]) is backward
    if not (request.finding.mutation.optimizer and is_plain and is_direct):
        raise NoEdit
    return step, backward


def _uses_new_weights(old: OldGraph, leaves: frozenset[int]) -> bool:
    return any(not old.is_old(number) and leaves & set(node.inputs) for number, node in enumerate(old.graph.nodes))


def _with_inputs(old: OldGraph, request: FixRequest) -> Splice:
    call = request.backward[0]
    if not isinstance(call, ast.Call) or called(call) != "backward" or call.args or keyword(call, "inputs"):
        raise NoEdit
    if not old.next_steps:
        raise NoEdit
    lists = [_parameters_of(source_of(receiver(step) or step), call, request) for step in old.next_steps]
    return splices.add_argument(call, f"inputs={' + '.join(lists)}")


def _parameters_of(optimizer: str, place: ast.AST, request: FixRequest) -> str:
    """In the user's own words where the optimizer was built from one module's `parameters()`."""
    optimizer_info = request.fix_context.optimizer_info(optimizer)
    has_frozen = any(
        each.has_frozen for each in ([optimizer_info] if optimizer_info else request.fix_context.optimizers)
    )
    with contextlib.suppress(NoEdit):
        assignment = definition(optimizer, place, request.workspace)
        built = value_of(optimizer, assignment)
        given = source_of(built.args[0]) if isinstance(built, ast.Call) and built.args else ""
        is_in_reach = scope_of(assignment) is scope_of(place) or isinstance(scope_of(assignment), ast.Module)
        is_in_reach |= given.startswith("self.") and class_of(assignment) is class_of(place)
        if re.fullmatch(r"[\w.]+\.parameters\(\)", given) and is_in_reach and not has_frozen:
            return f"list({given})"
    return f'[p for group in {optimizer}.param_groups for p in group["params"]{" if p.requires_grad" * has_frozen}]'
