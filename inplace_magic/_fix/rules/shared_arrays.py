"""Fixes for a tensor that shares its memory with a NumPy array."""

from __future__ import annotations

import ast

import torch

from ..._source.calls import calls_in, calls_to
from ..._source.dataflow import feeding
from ..._source.tree import dotted, scope_of, statement_of
from ..analysis.writing_line import inner_parts
from ..candidate import Candidate
from ..editing import splices
from ..editing.splices import call_instead
from ..request import FixRequest
from ..workspace import NoEdit
from . import Example, rule


@rule(
    Example("""
        a = np.ones(4, 'float32')
      - t = torch.from_numpy(a)
      + t = torch.tensor(a)
        y = w * t
        a += 1
        y.sum().backward()
    """),
)
def copy_from_numpy(request: FixRequest) -> Candidate:
    statements = [each for node in request.save_chain for each in feeding(statement_of(node))]
    calls = calls_to(statements, torch.from_numpy, torch.as_tensor)
    if not calls:
        raise NoEdit("the line that made a tensor of the array was not found")
    changes = [change for call in calls for change in call_instead(call, torch, "tensor")]
    return Candidate("Copy the array, so that the tensor and the array no longer share memory.", changes)


@rule(
    Example("""
        y = w.exp()
      - a = y.detach().numpy()
      + a = y.detach().numpy().copy()
        a[0] = 0
        y.sum().backward()
    """),
)
def copy_to_numpy(request: FixRequest) -> Candidate:
    ends = [site for site in request.finding.mutation.between or () if site]
    scopes = dict.fromkeys(scope_of(request.workspace.chain(site)[0]) for site in ends)
    calls = [call for call in calls_in(scopes, "numpy") if scope_of(call) in scopes and _is_written_later(call)]
    if not calls:
        raise NoEdit("the line that made an array of the tensor was not found")
    changes = [splices.call_method(call, "copy()") for call in calls]
    return Candidate("Copy the array, so that changing the array leaves the tensor alone.", changes)


def _is_written_later(export: ast.Call) -> bool:
    """NumPy's writes cannot be observed, so here the text is all that there is to go by."""
    assignment = statement_of(export)
    if not isinstance(assignment, ast.Assign) or export not in inner_parts(assignment.value):
        return False
    written: list[ast.expr] = []
    for node in ast.walk(scope_of(export)):
        if isinstance(node, ast.AugAssign):
            written.append(node.target)
        elif isinstance(node, ast.keyword) and node.arg == "out":
            written.append(node.value)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            written.append(node)
    name = dotted(assignment.targets[0])
    return name is not None and any(dotted(part) == name for target in written for part in inner_parts(target))
