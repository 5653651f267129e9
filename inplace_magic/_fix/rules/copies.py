"""Fixes at the save: give it a copy of its own. These change no value, whatever else shares the tensor."""

from __future__ import annotations

import ast
import contextlib
import re

from ..code import splices
from ..code.aliasing import viewed
from ..code.documents import NoEdit
from ..code.syntax import called, calls_in, dotted, keyword, parent, receiver, scope_of, source_of, statement_of
from ..code.variables import feeding
from .candidate import Candidate, FixRequest

_KEEP_COPIES = "with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):"


def clone_at_save(request: FixRequest) -> Candidate:
    finding = request.finding
    if finding.mutation.optimizer or (finding.mutation.site is None and finding.mutation.route != "numpy"):
        raise NoEdit
    save = request.save[0]
    if (finding.consumer.slot or "").startswith("result"):
        if (
            not isinstance(save, (ast.Call, ast.BinOp))
            or isinstance(parent(save), ast.Expr)
            or _also_writes(request, save)
        ):
            raise NoEdit
        if finding.mutation.route == "data":
            raise NoEdit  # the op that was done through `.data` would stay hidden from autograd
        summary = f"Go on with a copy of the result of `{called(save) or source_of(save)}`, which keeps the original."
        return Candidate(summary, [splices.call_method(save, "clone()")])
    operands = saved_operands(save, request)
    for other in finding.others:
        if other.site and (node := request.workspace.chain(other.site)[0]) is not save:
            operands += saved_operands(node, request, may_guess=other.node == finding.consumer.node)
    summary = f"Give the op its own copy of `{source_of(operands[0])}` to keep."
    return Candidate(summary, [splices.call_method(operand, "clone()") for operand in operands])


def _also_writes(request: FixRequest, save: ast.AST) -> bool:
    """Then the copy would come too late."""
    return request.finding.mutation.site is not None and save in request.write


def saved_operands(node: ast.AST, request: FixRequest, may_guess: bool = True) -> list[ast.expr]:
    """The operands of an op that are the finding's tensor."""
    variables = [(operand, name) for operand in _operands(node) if (name := viewed(operand))]
    known = {
        re.split(r"\.data\b|\[", path)[0]
        for path in (*request.finding.tensor.names, request.finding.tensor.label or "")
    }
    with contextlib.suppress(NoEdit):  # a function's variables are gone by the time of the backward
        write, site = request.write[0], request.finding.mutation.site
        if site and site.in_layer and isinstance(write, ast.Call) and scope_of(write) is scope_of(node):
            known.update(name for argument in write.args[:1] if write is not node and (name := dotted(argument)))
    matching = [
        operand
        for operand, name in variables
        if name in known or ("." in name and any(path.endswith(name[name.index(".") :]) for path in known))
    ]
    # A layer's weights and a helper's intermediate results are not on this line at all.
    site = request.finding.consumer.site
    is_plain = request.finding.kind in ("activation", "input") and not (site and (site.in_layer or site.library))
    if not matching and len(variables) == 1 and is_plain and may_guess:
        matching = [variables[0][0]]
    if not matching:
        raise NoEdit
    return matching


def _operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, (ast.AugAssign, ast.Assign, ast.Subscript)):
        indexed = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
        index = [indexed.slice] if isinstance(indexed, ast.Subscript) else []
        given = [node.value, *index]
    elif isinstance(node, ast.Call) and called(node) not in ("grad", "backward"):  # they save what the graph holds
        own = receiver(node)
        is_operand = own is not None and dotted(own) != "self" and called(node) != "apply"
        given = [*([own] if own and is_operand else []), *node.args]
        if called(node).endswith("_") or keyword(node, "inplace"):
            given = given[1:]  # the op writes to that one
        given += [each.value for each in node.keywords if each.arg != "out"]
    else:
        return []
    return [part for each in given for part in (each.elts if isinstance(each, (ast.Tuple, ast.List)) else [each])]


def keep_copies_of_saves(request: FixRequest) -> Candidate:
    """For weights and statistics that a layer saves by itself."""
    mutation, site = request.finding.mutation, request.finding.consumer.site
    if mutation.optimizer or mutation.site is None or mutation.route == "hooks" or not (site and site.in_layer):
        raise NoEdit
    statement = statement_of(request.save[-1 if request.finding.others else 0])
    if hasattr(statement, "body"):
        raise NoEdit
    changes = [*splices.torch_import(statement, request.workspace), splices.wrap([statement], _KEEP_COPIES)]
    effect = "The gradients belong to the values that this forward saw. The copies cost memory until backward."
    return Candidate("Let this forward keep copies of what it saves.", changes, effect, last_resort=True)


def copy_from_numpy(request: FixRequest) -> Candidate:
    calls = calls_in([each for node in request.save for each in feeding(statement_of(node))], "from_numpy", "as_tensor")
    if request.finding.mutation.route != "numpy" or not calls:
        raise NoEdit
    changes = [splices.rename_call(call, "tensor") for call in calls if isinstance(call.func, ast.Attribute)]
    return Candidate("Copy the array, so that the tensor no longer shares its memory.", changes)


def copy_to_numpy(request: FixRequest) -> Candidate:
    ends = [site for site in request.finding.mutation.between or () if site]
    scopes = dict.fromkeys(scope_of(node) for site in ends for node in request.workspace.chain(site)[:1])
    calls = [call for call in calls_in(scopes, "numpy") if scope_of(call) in scopes and _is_written_later(call)]
    if not calls:
        raise NoEdit
    changes = [splices.call_method(call, "copy()") for call in calls]
    return Candidate("Copy the array, so that writing to it leaves the tensor alone.", changes)


def _is_written_later(export: ast.Call) -> bool:
    assignment = statement_of(export)
    name = dotted(assignment.targets[0]) if isinstance(assignment, ast.Assign) and viewed(assignment.value) else None
    written = [
        node.target if isinstance(node, ast.AugAssign) else node.value if isinstance(node, ast.keyword) else node
        for node in ast.walk(scope_of(export))
        if isinstance(node, ast.AugAssign)
        or (isinstance(node, ast.keyword) and node.arg == "out")
        or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
    ]
    return name is not None and any(viewed(target) == name for target in written)
