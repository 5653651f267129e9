"""Fixes for a second backward through a graph that the first has freed."""

from __future__ import annotations

import ast

from ..._source.calls import called, keyword, receiver
from ..._source.dataflow import feeding
from ..._source.tree import between, statement_of
from ..candidate import RETAIN_GRAPH, Candidate, GraphChange
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule
from .order import in_order


@rule(
    Example("""
        y = w.exp()
      - y.sum().backward()
      - y.mean().backward()
      + (y.sum() + y.mean()).backward()
    """),
    Example("y = w.exp()\ny.sum().backward()\nw.grad = None\ny.mean().backward()", declines="straight"),
)
def add_losses(request: FixRequest) -> Candidate:
    first, second = in_order(request.write_chain, request.backward_chain)
    first_loss = _loss_of(request.write_chain[0], first)
    second_loss = _loss_of(request.backward_chain[0], second)
    if first_loss is None or second_loss is None or between(first, second):
        raise NotApplicable("the two backward calls do not come straight after each other")
    total = f"({splices.bracketed(first_loss)} + {splices.bracketed(second_loss)})"
    return Candidate(
        "Add the losses up, and call `backward()` once.",
        [splices.remove(first), splices.replace(request.backward_chain[0], f"{total}.backward()")],
        change=GraphChange("the losses added up", adds_to_earlier=True),
    )


def _loss_of(call: ast.AST, statement: ast.stmt) -> ast.expr | None:
    """`loss`, where the call is a `loss.backward()` with no arguments in this very statement."""
    if not isinstance(call, ast.Call) or call.args or call.keywords:
        return None
    return receiver(call) if statement_of(call) is statement else None


def _is_gradient_in_loss(request: FixRequest) -> bool:
    """Whether the earlier call was an `autograd.grad` whose result the failing loss is computed from."""
    sources = {each for node in request.backward_chain for each in feeding(statement_of(node))[1:]}
    chain = request.write_chain
    return called(chain[0]) == "grad" and any(statement_of(node) in sources for node in chain)


def _switch_on(call: ast.AST, name: str) -> Splice:
    if not isinstance(call, ast.Call) or not called(call).endswith(("backward", "grad")):
        raise NoEdit("the earlier `backward()` is not in your code")
    flag = keyword(call, name)
    return splices.replace(flag.value, "True") if flag else splices.add_argument(call, f"{name}=True")


def with_own_graph(call: ast.AST) -> list[Splice]:
    """Make a call of `autograd.grad` give its results a graph."""
    changes = [_switch_on(call, "create_graph")]
    if keyword(call, "retain_graph"):
        changes.append(_switch_on(call, "retain_graph"))
    return changes


@rule(
    Example("""
        u = w.tanh()
      - du = torch.autograd.grad(u.sum(), w)[0]
      + du = torch.autograd.grad(u.sum(), w, create_graph=True)[0]
        (du - u).sum().backward()
    """),
)
def create_graph(request: FixRequest) -> Candidate:
    call = request.write_chain[0]
    if not _is_gradient_in_loss(request) or request.old_graph.steps:
        raise NotApplicable("the loss is not computed from the earlier gradient")
    effect = "The loss can then train the model through that gradient. A gradient penalty or a PDE loss needs this."
    return Candidate(
        "Pass `create_graph=True` where the gradient is computed.", with_own_graph(call), effect, changes_training=True
    )


@rule(
    Example("""
        y = w.exp()
      - y.sum().backward()
      + y.sum().backward(retain_graph=True)
        x += 1
        y.mean().backward()
    """),
    Example("y = net(x)\ny.sum().backward()\nopt.step()\ny.mean().backward()", declines="in-place error"),
)
def retain_graph(request: FixRequest) -> Candidate:
    if writer := request.finding.stepped_between:
        raise NoEdit(f"after `{writer}`, `retain_graph=True` would only cause the in-place error")
    old = request.old_graph
    effect = "This is safe here, because the weights in that graph do not change between the two calls."
    if _is_gradient_in_loss(request):
        effect = "The loss then treats that gradient as a constant, so the model does not learn from that gradient."
    change = GraphChange(RETAIN_GRAPH, adds_to_earlier=True)
    changes = [_switch_on(request.write_chain[0], "retain_graph")]
    # In a loop it would only cover up that something is computed too early, or kept too long.
    return Candidate(
        "Pass `retain_graph=True` to the first call, so that the second call can use the graph too.",
        changes,
        effect,
        change,
        last_resort=bool(old.previous_pass),
    )
