"""Edits for notes. The run raised nothing, so there is no failing graph to judge them by, and no trial."""

from __future__ import annotations

import ast
from dataclasses import replace

import torch

from .._facts import Fix, Note
from .._source.calls import calls_to, has_call
from .._source.dataflow import names_read, parameters, targets_of
from .._source.tree import dotted, loops_around, scope_of, statement_of
from .editing import splices
from .editing.splices import Splice
from .proposals import typed_edits
from .rules import checkpoints
from .rules.derived_parameter import inside_parameter
from .workspace import NoEdit, NotApplicable, Workspace


def with_fix(note: Note, workspace: Workspace) -> Note:
    """The note with its edit, where one is safe."""
    if note.site is None or note.site.library or note.site.in_layer:
        return note
    try:
        fix, splice = _propose(note, workspace)
        edits = typed_edits(workspace, splices.spliced(workspace, [splice]))
    except NoEdit:
        return note
    return replace(note, fixes=(replace(fix, edits=edits),))


def _propose(note: Note, workspace: Workspace) -> tuple[Fix, Splice]:
    if note.cause == "after_backward":
        return _detach_kept_value(note, workspace.chain(note.site)[0])
    if note.cause == "not_leaf":
        return _make_leaf(note, workspace.chain(note.site)[0])
    if [cut.kind for cut in note.cuts] == ["checkpoint"]:
        fix = Fix(checkpoints.SUMMARY, effect=checkpoints.EFFECT, grade="changes", restores=True)
        return fix, checkpoints.not_reentrant(note.site, workspace)
    raise NotApplicable("no edit is known to be safe")


def _detach_kept_value(note: Note, syntax: ast.AST) -> tuple[Fix, Splice]:
    """`.detach()` leaves a tensor a tensor, so whatever reads the list or the total later still works."""
    is_total = note.growth is not None and note.growth.is_total
    match statement_of(syntax):
        case ast.AugAssign(container, ast.Add(), value) as addition if is_total and addition is syntax:
            pass
        case ast.Assign([ast.Name() | ast.Attribute() as container], value) if is_total and value is syntax:
            pass
        case ast.Expr(ast.Call(ast.Attribute(container, "append"), [value]) as call) if call is syntax:
            if not (note.growth and note.growth.holds_tensors):
                raise NotApplicable("the list holds other things than tensors")
        case _:
            raise NotApplicable("it is not certain that the line adds one tensor")
    loop_variables = {dotted(target) for loop in loops_around(syntax) for target in targets_of(loop)} - {None}
    if names_read(value) & set(parameters(scope_of(syntax))) or dotted(value) in loop_variables:
        raise NotApplicable("another call or iteration may bring a plain number")
    keys = [each.slice for each in ast.walk(container) if isinstance(each, ast.Subscript)]
    if has_call(container) or not all(isinstance(key, ast.Constant) for key in keys):
        raise NotApplicable("the line may add plain numbers under other keys")
    fix = Fix(f"Give `{note.variable}` the value without its graph.", grade="keeps")
    return fix, splices.call_method(value, "detach()")


def _make_leaf(note: Note, syntax: ast.AST) -> tuple[Fix, Splice]:
    if note.op:
        raise NotApplicable("training could take the tensor out of the op's range")
    assignment = statement_of(syntax)
    if not isinstance(assignment, ast.Assign) or assignment.value is not syntax:
        raise NotApplicable("the line does more than compute the tensor")
    name = ast.unparse(assignment.targets[0])
    if (note.variable or "").rpartition(".")[2] != name.rpartition(".")[2]:
        raise NotApplicable("the tensor gets its name on another line")
    effect = f"`{name}` starts from the same values, and now gets a gradient."
    if calls_to([assignment.value], torch.nn.Parameter):
        summary, splice = f"Compute `{name}` inside `nn.Parameter(...)`.", inside_parameter(name, assignment.value)
    elif note.is_parameter:
        raise NotApplicable("the parameter is made on another line")
    else:
        summary, splice = f"Make `{name}` a leaf.", splices.call_method(syntax, "detach().requires_grad_()")
    return Fix(summary, effect=effect, grade="changes", restores=True), splice
