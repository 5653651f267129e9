"""Limits a backward, with `inputs=`, to the parameters that its loss trains."""

from __future__ import annotations

import ast

from ..._source.calls import called, keyword
from ..._source.tree import FUNCTIONS, scope_of
from ..candidate import Candidate, GraphChange
from ..editing import splices
from ..editing.extraction import statements_naming
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
        loss = (G(x) * D(x)).sum()
        loss.backward(retain_graph=True)
        opt_d.step()
      - loss.backward()
      + loss.backward(inputs=list(G.parameters()))
        opt_g.step()
    """),
    Example(
        "loss = D(G(x)).sum()\nloss.backward(retain_graph=True)\nopt_d.step()\nloss.backward()\nopt_g.step()",
        declines="through",
    ),
)
def limit_backward(request: FixRequest) -> Candidate:
    if request.finding.kind == "freed_graph" or request.old_graph.spoiled & request.training.learning:
        raise NotApplicable("this loss trains its parameters through the old graph")
    effect = "The backward pass then skips the updated layers. This loss does not train those layers."
    return Candidate(
        "Pass `inputs=` to this `backward()`, with the parameters that this loss trains.",
        [with_inputs(request)],
        effect,
        GraphChange("`inputs=`", is_limited=True),
    )


def has_inputs(request: FixRequest) -> bool:
    return any(keyword(call, "inputs") for call in request.backward_chain[:2])


def _call_for_this_loss(request: FixRequest) -> ast.Call:
    """The call at which `inputs=` reaches this backward, and limits no other loss to the wrong parameters."""
    call, *callers = request.backward_chain
    if not isinstance(call, ast.Call) or not called(call).endswith("backward") or has_inputs(request):
        raise NoEdit("your code has no `backward()` call that could take `inputs=`")
    helper = scope_of(call)
    if not isinstance(helper, FUNCTIONS) or len(statements_naming(helper, request.workspace)) <= 1:
        return call
    optimizers = [step.expression for step in request.training.next_steps]
    if all(each is not None and scope_of(each) is helper for each in optimizers):  # it steps what it has trained
        return call
    passes_options_on = helper.args.kwarg is not None and any(each.arg is None for each in call.keywords)
    if passes_options_on and callers and isinstance(callers[0], ast.Call):
        return callers[0]
    raise NoEdit(f"`{helper.name}` calls `backward()` for other losses too")


def with_inputs(request: FixRequest) -> Splice:
    call, training = _call_for_this_loss(request), request.training
    lists = [training.parameters_text(step, call) for step in training.next_steps]
    if not lists or None in lists:
        raise NoEdit("it is not known which optimizer this loss is for")
    return splices.add_argument(call, f"inputs={' + '.join(dict.fromkeys(filter(None, lists)))}")
