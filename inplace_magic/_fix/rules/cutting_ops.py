"""Fixes for a cut graph. Whether a cut is meant is hard to tell, so each needs it to be the only thing in the way."""

from __future__ import annotations

import ast

import torch

from ..._facts import Cut, CutKind
from ..._source.calls import called, calls_to, receiver
from ..._source.tree import dotted, following, parent, statement_of
from ..candidate import Candidate, GraphChange
from ..editing import splices
from ..editing.splices import Splice, call_instead
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule
from .freed_graph import with_own_graph


def blamed_cut(request: FixRequest, *kinds: CutKind) -> Cut:
    """The finding's first cut, if it is of one of these kinds, is the user's own, and is all that is in the way."""
    cut = next(iter(request.finding.cuts), None)
    if cut is None or cut.kind not in kinds or cut.site is None or cut.site.library:
        raise NotApplicable("the cut is another, or not on a line of yours")
    if cut.is_update:
        raise NotApplicable("the cut is right, and its result must require a gradient again")
    _require_no_other_obstacle(request)
    return cut


def _cutting_expression(request: FixRequest, kind: CutKind) -> ast.AST:
    """The expression that cuts the graph, if it is of this kind and it is certain that it must go."""
    if any(cut.site and cut.site.in_layer for cut in request.finding.cuts[:1]):
        raise NotApplicable("the cut is inside a layer")
    blamed_cut(request, kind)
    if request.context.cut.has_other_callers:
        raise NoEdit("another line calls this function too, and may need a detached result")
    expression = request.write_chain[0]
    require_no_later_use(expression, request.backward_chain)
    return expression


def _require_no_other_obstacle(request: FixRequest) -> None:
    """Declines unless the blamed cut alone keeps the loss from training the model."""
    facts = request.context.cut
    if not facts.is_only_cut:
        raise NoEdit("the graph is cut in several places, and this one may be intended")
    if not facts.leads_to_loss:
        raise NoEdit("a later op would stop the gradient too, or uses these values as a target")
    if not facts.is_trained:
        raise NoEdit("no optimizer holds the parameters that this line cuts off, so the cut may be intended")
    if not facts.is_in_first_pass:
        raise NoEdit(
            "a `backward()` or a `step()` has run since this line first ran, so other iterations may rely on this line"
        )
    if facts.has_other_uses:
        raise NoEdit("this line's result is used elsewhere too, where it may have to be detached")
    if request.finding.unexplained.count:
        raise NoEdit("other parameters would still get no gradient, so this cut may be intended")


def restoring(summary: str, changes: list[Splice], request: FixRequest, effect: str | None = None) -> Candidate:
    """An edit that gives gradients to what is behind the cut."""
    return Candidate(summary, changes, effect, GraphChange(restored=request.context.cut.behind))


def require_no_later_use(expression: ast.AST, backward_chain: list[ast.AST]) -> None:
    """The lines after the failing backward have not run, so only their source can tell what they do with it."""
    statement = statement_of(expression)
    variables = {dotted(target) for target in getattr(statement, "targets", ())} - {None}
    for later in (later for call in backward_chain for later in following(call)):
        for node in ast.walk(later):
            is_read = dotted(node) in variables and isinstance(getattr(node, "ctx", None), ast.Load)
            if is_read and getattr(parent(node), "attr", None) not in ("item", "detach", "shape", "argmax"):
                raise NoEdit(f"a later line uses `{dotted(node)}`, and may need it detached")


@rule(
    Example("""
      - y = net(x).detach()
      + y = net(x)
        y.sum().backward()
    """),
    Example("""
      - net(x).data.sum().backward()
      + net(x).sum().backward()
    """),
    Example(
        "k = (x - net(x)).detach()\n(x * k).sum().backward()\nopt.step(), opt_g.step()", declines="other parameters"
    ),
    Example("target = x + net(x).detach()\n(x - target).sum().backward()", declines="as a target"),
    Example(
        "def predict(x):\n    return net(x).detach()\ngoal = predict(-x)\npredict(x).sum().backward()",
        declines="another line calls",
    ),
    Example("y = net(x).detach()\n(y > 0).float().sum().backward()", declines="later op"),
    Example("net(x).detach().round().sum().backward()", declines="later op"),
    Example("y = net(x)\n(y.detach() * y.sum().item()).sum().backward()", declines="several places"),
    Example("teacher = nn.Linear(4, 4)\nteacher(x).detach().sum().backward()\nopt.step()", declines="no optimizer"),
    Example("y = net(x).detach()\nshown = y.numpy()\ny.sum().backward()", declines="elsewhere"),
    Example("y = net(x).detach()\ny.sum().backward()\nshown = y.numpy()", declines="later line"),
    Example("y = net(x)\nkept = y.detach()\ny.sum().backward()\nkept.sum().backward()", declines="has run since"),
)
def remove_detach(request: FixRequest) -> Candidate:
    cut = _cutting_expression(request, "detach")
    op = request.finding.cuts[0].op
    if op == "data" and isinstance(cut, ast.Attribute):
        tensor: ast.expr | None = cut.value
    else:
        tensor = receiver(cut) if op == "detach" and isinstance(cut, ast.Call) and called(cut) == op else None
    if tensor is None:
        raise NotApplicable("the line does not detach by itself")
    change = splices.replace(cut, splices.bracketed(tensor))
    return restoring(f"Remove `{'.data' if op == 'data' else '.detach()'}`.", [change], request)


@rule(
    Example("""
        y = net(x)
      - loss = torch.tensor([y.sum(), y.mean()])
      + loss = torch.stack([y.sum(), y.mean()])
        loss.sum().backward()
    """),
    Example("y = net(x)[0]\nloss = torch.tensor([y[:1], y[1:2]])\nloss.sum().backward()", declines="shape"),
)
def stack_tensors(request: FixRequest) -> Candidate:
    call = _cutting_expression(request, "new_tensor")
    constructors = calls_to([call], torch.tensor, torch.as_tensor, torch.Tensor, torch.FloatTensor)
    if not isinstance(call, ast.Call) or call not in constructors:
        raise NotApplicable("the line does not call torch's function by itself")
    if not request.context.cut.can_stack or len(call.args) != 1 or call.keywords:
        raise NoEdit("`torch.stack` might give another shape, dtype or device here")
    summary = "Join the tensors with `torch.stack`."
    return restoring(summary, call_instead(call, torch, "stack"), request)


@rule(
    Example("""
      - (slope,) = torch.autograd.grad(net(w).sum(), w)
      + (slope,) = torch.autograd.grad(net(w).sum(), w, create_graph=True)
        slope.square().sum().backward()
    """),
)
def graph_for_gradient(request: FixRequest) -> Candidate:
    call = _cutting_expression(request, "gradient")
    return restoring("Pass `create_graph=True` where the gradient is computed.", with_own_graph(call), request)
