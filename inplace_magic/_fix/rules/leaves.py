"""Fixes for a write to a leaf that needs a gradient."""

from __future__ import annotations

import ast
import itertools

from ..._source.calls import is_true, keyword, name_of_torch
from ..._source.dataflow import reads, sets
from ..._source.tree import after, before, dotted, enclosing, scope_of, source_of, statements_in
from ..analysis.definitions import definition, value_of
from ..analysis.writing_line import inner_parts
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


def is_step_of_forward(request: FixRequest) -> bool:
    """Whether the write is meant to compute something from the leaf, and not to update or fill the leaf itself."""
    write = request.write
    variable = write.variable_in(write.target)
    site = request.finding.mutation.site
    if request.finding.detail == "collector" or (site and site.in_layer):
        return True
    if variable is not None and not isinstance(variable, ast.Name):  # an attribute or an entry outlives the call
        return False
    if write.within is not None:
        return True
    if request.context.backwards_so_far:  # then it has a gradient to be updated with
        return False
    flowing = {variable.id} if variable else sets(write.statement)
    for statement in statements_in(scope_of(write.node)):
        if statement is write.statement and isinstance(statement, ast.Return):
            return True
        if statement.lineno > write.statement.lineno and reads(statement) & flowing:
            if isinstance(statement, ast.Return):
                return True
            flowing |= sets(statement)
    return False


@rule(
    Example("""
        w.sum().backward()
      - w -= w.grad
      + with torch.no_grad():
      +     w -= w.grad
    """),
    Example("""
        def fill(table):
      -     table[0] = 1
      -     table[1] = 2
      +     with torch.no_grad():
      +         table[0] = 1
      +         table[1] = 2
        fill(w)
        w.sum().backward()
    """),
    Example("def shift(t):\n    t -= 1  # grad\n    return t\nshift(w).sum().backward()", declines="forward"),
)
def update_without_gradients(request: FixRequest) -> Candidate:
    write = request.own_write
    if is_step_of_forward(request):
        raise NotApplicable("the write is a step of the forward pass, which gradients must flow through")
    if not isinstance(write.statement, (ast.AugAssign, ast.Expr, ast.Assign)):
        raise NoEdit("the in-place change is part of a larger statement")
    variable = write.variable_in(write.target)

    def is_another_update(statement: ast.stmt) -> bool:
        """A write to the same leaf, or one that takes its own target's gradient."""
        if not isinstance(statement, (ast.AugAssign, ast.Assign)):
            return False
        target = statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0]
        is_in_place = isinstance(statement, ast.AugAssign) or isinstance(target, ast.Subscript)
        is_same_leaf = variable is not None and source_of(variable) in map(source_of, inner_parts(target))
        return is_in_place and (is_same_leaf or f"{dotted(target)}.grad" in reads(statement))

    statements = [write.statement, *itertools.takewhile(is_another_update, after(write.statement))]
    module = name_of_torch(write.node)
    changes = [] if module else [splices.insert_before(write.statement, ["import torch"])]
    changes.append(splices.wrap(statements, f"with {module or 'torch'}.no_grad():"))
    effect = "The line still changes the tensor, but the gradients ignore that change."
    return Candidate("Put this line inside `with torch.no_grad():`.", changes, effect)


@rule(
    Example("""
      - out = torch.zeros(4, requires_grad=True)
      + out = torch.zeros(4)
        out[0] = w.sum()
        out.sum().backward()
    """),
    Example("w[0] = 0", declines="trained"),
)
def drop_requires_grad(request: FixRequest) -> Candidate:
    if request.finding.detail != "collector":
        raise NotApplicable("the tensor is one that is trained")
    write = request.own_write
    name = dotted(write.variable_in(write.target)) or ""
    made = value_of(
        name, _last_assignment(name, write.statement) or definition(name, write.statement, request.workspace)
    )
    calls = [part for part in inner_parts(made) if isinstance(part, ast.Call)]
    flags = [(call, flag) for call in calls if (flag := keyword(call, "requires_grad")) and is_true(flag)]
    if not flags:
        raise NoEdit(f"`{name}` is not made with `requires_grad=True` on its own line")
    effect = f"Gradients still reach the results that are stored in `{name}`."
    return Candidate(f"Create `{name}` without `requires_grad=True`.", [splices.drop_argument(*flags[0])], effect)


def _last_assignment(name: str, statement: ast.stmt) -> ast.Assign | None:
    """The nearest one before the statement, in its block or in one around it."""
    for outer in enclosing(statement):
        for earlier in reversed(before(outer)):
            if isinstance(earlier, ast.Assign) and dotted(earlier.targets[0]) == name:
                return earlier
    return None
