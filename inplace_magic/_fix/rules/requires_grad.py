"""The fix for a gradient that is asked of a tensor with `requires_grad=False`."""

from __future__ import annotations

import ast

from ..._source.calls import called, receiver, write_target
from ..._source.dataflow import uses
from ..._source.tree import after, covers, document_of, dotted, parent, scope_of, statement_of
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
      - points = torch.rand(3, 4) * 2
      + points = (torch.rand(3, 4) * 2).requires_grad_()
        (slope,) = torch.autograd.grad(net(points).sum(), points)
    """),
    Example(
        """
        points = torch.rand(3, 4)
        points *= 2
        (slope,) = torch.autograd.grad(net(points).sum(), points)
        """,
        declines="in place",
    ),
    Example(
        """
        total = net(x).sum()
        column = x[:, 0]
        (slope,) = torch.autograd.grad(total, column)
        """,
        declines="forward pass",
    ),
)
def require_gradient(request: FixRequest) -> Candidate:
    value = request.write_chain[0]
    assignment = parent(value)
    if (
        not isinstance(assignment, ast.Assign)
        or assignment.value is not value
        or not (name := dotted(assignment.targets[0]))
    ):
        raise NotApplicable("the line does not give the tensor a variable of its own")
    asking = [node for node in request.backward_chain if scope_of(node) is scope_of(assignment)]
    if not asking:
        raise NotApplicable("other code may use the tensor between the two lines")
    later_uses = [use for use in uses(name, scope_of(assignment)) if use.lineno > assignment.lineno]
    if any(map(_needs_plain_tensor, later_uses)):
        raise NoEdit(f"`{name}` is changed in place or given to NumPy, which `requires_grad=True` would forbid")
    if not _is_in_forward(name, assignment, request):
        raise NoEdit(f"the forward pass was not seen to use `{name}` after that line")
    return Candidate(
        f"Set `requires_grad` on `{name}` before the forward pass uses it.",
        [splices.call_method(value, "requires_grad_()")],
        f"Torch then records how the result depends on `{name}`.",
    )


def _needs_plain_tensor(use: ast.expr) -> bool:
    """Whether a use of a variable would fail once the variable requires grad."""
    outer = parent(use)
    call = parent(outer) if outer else None
    if receiver(call) is use:
        return called(call) == "numpy" or called(call).endswith("_")
    statement = statement_of(use)
    is_assignment = isinstance(statement, (ast.Assign, ast.AugAssign))
    return is_assignment and write_target(statement) in (use, outer)


def _is_in_forward(name: str, assignment: ast.stmt, request: FixRequest) -> bool:
    """Whether a later line that reads the variable has made an op of the failing graph."""
    reading = {statement_of(use) for statement in after(assignment) for use in uses(name, statement)}
    where = document_of(assignment).where
    sites = request.graph.sites if request.graph else ()
    lines = {each.line for site in sites for each in (site, *site.callers) if each.where == where}
    return any(covers(statement, line) for statement in reading for line in lines)
