"""Fixes of order, for a write that is not an optimizer's step."""

from __future__ import annotations

import ast

from ..._source.calls import called, calls_in, keyword
from ..._source.dataflow import reads, sets
from ..._source.tree import between, source_of, statement_of
from ..._util.paths import root_name
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable, siblings
from . import Example, rule


def in_order(first: list[ast.AST], second: list[ast.AST]) -> tuple[ast.stmt, ast.stmt]:
    """The two statements of one block at which the call chains part, if they stand in that order."""
    earlier, later = siblings(first, second)
    if earlier.lineno > later.lineno:
        raise NotApplicable("the write belongs to an earlier iteration")
    return earlier, later


@rule(
    Example("""
        y = D(x)
      + y.sum().backward()
        D[2].weight.data.clamp_(0, 0.1)
      - y.sum().backward()
    """),
    Example("t = x + 1\ny = w * t\nt += 1\n(y * t).sum().backward()", declines="relies"),
)
def write_after_backward(request: FixRequest) -> Candidate:
    if request.finding.mutation.optimizer:
        raise NotApplicable("the write is an optimizer's step")
    write, backward = in_order(request.write_chain, request.backward_chain)
    old = request.old_graph
    is_update = calls_in([write], "backward", "grad") or old.was_in_earlier_backward(request.finding.path[-1])
    if is_update or write in old.statements(old.ops):
        raise NotApplicable("the write is part of the forward pass, or of an update")
    passed = [*between(write, backward), backward]
    if _shares_variables(write, passed, request) or _may_reach_a_later_forward(write, request):
        raise NoEdit("the code before `backward()` relies on the changed values")
    return Candidate("Call `backward()` first, and change the tensor afterwards.", splices.move_after(write, backward))


def _shares_variables(write: ast.stmt, passed: list[ast.stmt], request: FixRequest) -> bool:
    """Whether the passed statements read what the write changes, or change what it reads."""
    aliases = request.resolver.visible(request.aliases, write)
    changed = sets(write) | {root_name(alias.path) for alias in aliases if "." not in alias.path}
    return bool(changed & reads(*passed) or sets(*passed) & reads(write))


def _may_reach_a_later_forward(write: ast.stmt, request: FixRequest) -> bool:
    """Whether the written tensor belongs to a model, and more of the forward pass runs after the write."""
    old = request.old_graph
    is_attribute = any("." in alias.path for alias in request.resolver.visible(request.aliases, write))
    is_in_model = is_attribute or request.finding.kind in ("buffer", "stale_parameter")
    later_nodes = [old.nodes[number] for number in old.ops if number not in old.old]
    return is_in_model and any(node.module or node.saves for node in later_nodes)


@rule(
    Example("""
        u = (x @ w @ w).tanh()
        first, second = u.sum(), u.square().sum()
      + later_grads = torch.autograd.grad(second, w, retain_graph=True)
        w.data -= torch.autograd.grad(first, w, retain_graph=True)[0]
      - w.data -= torch.autograd.grad(second, w)[0]
      + w.data -= later_grads[0]
    """),
)
def take_gradient_first(request: FixRequest) -> Candidate:
    """`autograd.grad` leaves `.grad` alone, so it can run early without mixing with another loss."""
    update, backward = in_order(request.write_chain, request.backward_chain)
    call = request.backward_chain[0]
    if not isinstance(call, ast.Call) or called(call) != "grad" or statement_of(call) is not backward:
        raise NotApplicable("the later gradient is not taken with `autograd.grad`")
    rebound = {name for name in sets(update, *between(update, backward)) if not name.endswith(".data")}
    if reads(call) & rebound or "\n" in source_of(call):
        raise NoEdit("the later gradient needs something that is computed after the update")
    name = splices.unused_name("later_grads", call)
    retained = source_of(call) if keyword(call, "retain_graph") else f"{source_of(call)[:-1]}, retain_graph=True)"
    changes = [splices.insert_before(update, [f"{name} = {retained}"]), splices.replace(call, name)]
    effect = "Both gradients are then computed with the weights from before the update."
    return Candidate("Compute both gradients first, and update the weights afterwards.", changes, effect)
