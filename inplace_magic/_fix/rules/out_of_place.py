"""Fixes at the write: make a new tensor, or write to a copy."""

from __future__ import annotations

import ast

import torch

from ..code import splices
from ..code.aliasing import is_seen_elsewhere, viewed
from ..code.documents import NoEdit
from ..code.splices import Splice
from ..code.syntax import (
    ancestors,
    called,
    document_of,
    dotted,
    is_true,
    keyword,
    loops_around,
    parent,
    receiver,
    scope_of,
    source_of,
    statement_of,
)
from ..code.variables import is_read_after, parameters
from .candidate import Candidate, FixRequest

_NOT_THE_SAME_OP = ("bernoulli", "resize", "resize_as", "detach", "apply", "map")
_FILLS = {"zero_": "zeros_like", "fill_": "full_like"}
_LOOSER_THAN_ARITHMETIC = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Lambda, ast.Tuple)
_PRODUCTS = (ast.Mult, ast.Div, ast.MatMult, ast.Pow, ast.FloorDiv, ast.Mod)


def make_new_tensor(request: FixRequest) -> Candidate:
    chain = request.own_write
    write, is_untracked = chain[0], request.finding.mutation.route == "data"
    if any(map(is_without_gradients, chain)) or (is_untracked and request.finding.kind != "activation"):
        raise NoEdit  # the new tensor would drop out of the graph
    target, changes, is_rebound = (
        _augmented(write, request) if isinstance(write, ast.AugAssign) else _call(write, request)
    )
    name = viewed(target)
    if name and _relies_on_write(name, request, is_rebound):
        raise NoEdit
    summary = f"Make a new tensor instead of changing `{_without_data(target)}`."
    if is_untracked:
        effect = "Autograd then sees this op too, so the gradients are those of what the code really computes."
        return Candidate(summary, changes, effect, differs=True)
    return Candidate(summary, changes)


def write_to_copy(request: FixRequest) -> Candidate:
    chain = request.own_write
    write, statement = chain[0], statement_of(chain[0])
    name = viewed(target := _target(write))
    is_through_view = target is not None and any(called(part) == "detach" for part in ast.walk(target))
    if name is None or is_through_view or any(map(is_without_gradients, chain)):
        raise NoEdit
    saved_by_statement = request.finding.consumer.site and statement_of(request.save[0]) is statement
    if saved_by_statement or _may_be_in_list(write, request) or _relies_on_write(name, request, is_rebound=True):
        raise NoEdit
    summary, change = f"Write to a copy of `{name}`.", splices.insert_before(statement, [f"{name} = {name}.clone()"])
    if request.finding.mutation.route == "data" and request.finding.kind == "activation":
        effect = (
            "The write stays hidden from autograd, which is right only if you mean that, as in a straight-through op."
        )
        return Candidate(summary, [change], effect)
    return Candidate(summary, [change], last_resort=is_repeated_partial_write(request) or _has_new_tensor_form(request))


def _has_new_tensor_form(request: FixRequest) -> bool:
    try:
        return bool(make_new_tensor(request))
    except NoEdit:
        return False


def is_repeated_partial_write(request: FixRequest) -> bool:
    """Then a copy before each write would copy the whole tensor each time."""
    try:
        return request.finding.mutation.op == "__setitem__" and bool(loops_around(request.own_write[0]))
    except NoEdit:
        return False


def is_without_gradients(node: ast.AST) -> bool:
    contexts = [item.context_expr for outer in ancestors(node) for item in getattr(outer, "items", ())]
    contexts += [decorator for outer in ancestors(node) for decorator in getattr(outer, "decorator_list", ())]
    return any("no_grad" in source_of(context) or "inference_mode" in source_of(context) for context in contexts)


def _relies_on_write(name: str, request: FixRequest, is_rebound: bool) -> bool:
    # A write whose own variable is never read again can only be meant for some other name.
    statement = statement_of(request.write[0])
    is_pointless = is_rebound and "." not in name and not is_read_after(name, statement)
    if is_pointless and not isinstance(statement, ast.Return):
        return True
    # A step of the forward pass is not meant to change the leaf that its caller trains.
    scope = scope_of(statement)
    is_forward = name in parameters(scope) or ("." not in name and getattr(scope, "name", None) == "forward")
    spares_leaf = request.finding.kind == "leaf_inplace" and is_forward
    return not spares_leaf and is_seen_elsewhere(name, request.write, is_rebound)


def _may_be_in_list(write: ast.AST, request: FixRequest) -> bool:
    """`x[0]` is a slice of a tensor where it is assigned to, or where the write is known to have hit a part."""
    target, mutation = _target(write), request.finding.mutation
    if isinstance(target, ast.Subscript) and (mutation.op == "__setitem__" or mutation.region):
        target = target.value
    return target is None or any(isinstance(part, ast.Subscript) for part in ast.walk(target))


def _target(write: ast.AST) -> ast.expr | None:
    if isinstance(write, ast.Assign):
        return write.targets[0] if isinstance(write.targets[0], ast.Subscript) else None
    if isinstance(write, ast.AugAssign):
        return write.target
    if isinstance(write, ast.Call) and (out := keyword(write, "out")):
        return out.value
    return receiver(write) or next(iter(write.args), None) if isinstance(write, ast.Call) else None


def _without_data(target: ast.expr) -> str:
    return source_of(target).removesuffix(".data")


def _augmented(write: ast.AugAssign, request: FixRequest) -> tuple[ast.expr, list[Splice], bool]:
    target, mutation = write.target, request.finding.mutation
    if isinstance(target, ast.Subscript):
        # An element of a list is written whole; a slice of a tensor has no out-of-place form.
        is_slice = mutation.region or mutation.op == "__setitem__" or isinstance(target.slice, (ast.Slice, ast.Tuple))
        if is_slice or any(isinstance(part, ast.Call) for part in ast.walk(target)):
            raise NoEdit
    document, name = document_of(write), _without_data(target)
    operator, _, value = document.text[document.span(target)[1] : document.span(write)[1]].partition("=")
    right = write.value
    binds_tighter = isinstance(right, ast.BinOp) and isinstance(right.op, _PRODUCTS) and operator.strip() in "+-"
    if isinstance(right, _LOOSER_THAN_ARITHMETIC) and not binds_tighter and value.strip() == source_of(right):
        value = f"({value.strip()})"
    return target, [splices.replace(write, f"{name} = {name} {operator.strip()} {value.strip()}")], True


def _call(write: ast.AST, request: FixRequest) -> tuple[ast.expr, list[Splice], bool]:
    target = _target(write)
    if not isinstance(write, ast.Call) or target is None:
        raise NoEdit
    statement, outermost, out = statement_of(write), write, keyword(write, "out")
    if called(write) in _FILLS and receiver(write) and parent(write) is statement and isinstance(statement, ast.Expr):
        arguments = ", ".join(map(source_of, [target, *write.args]))
        changes = splices.torch_import(statement, request.workspace)
        changes.append(splices.replace(write, f"torch.{_FILLS[called(write)]}({arguments})"))
    elif flag := out or (is_true(keyword(write, "inplace")) and keyword(write, "inplace")):
        changes = [splices.drop_argument(write, flag)]
    else:
        changes = [_out_of_place_name(write)]
        while receiver(outer := parent(parent(outermost) or write)) is outermost and called(outer).endswith("_"):
            assert isinstance(outer, ast.Call)
            changes.append(_out_of_place_name(outermost := outer))
        while isinstance(target, ast.Call) and called(target).endswith("_") and (inner := receiver(target)):
            changes.append(_out_of_place_name(target))
            target = inner
    if isinstance(target, ast.Attribute) and target.attr == "data":
        changes.append(splices.replace(target, _without_data(target)))
    if not (isinstance(statement, ast.Expr) and statement.value is outermost):
        return target, changes, False
    if dotted(target) is None:
        raise NoEdit
    return target, [*changes, splices.prefix(statement, f"{_without_data(target)} = ")], True


def _out_of_place_name(call: ast.Call) -> Splice:
    name = called(call).removesuffix("_")
    owner = torch.Tensor if receiver(call) else torch.nn.functional if source_of(call).startswith("F.") else torch
    if name == called(call) or name in _NOT_THE_SAME_OP or not hasattr(owner, name) or "init." in source_of(call.func):
        raise NoEdit
    return splices.rename_call(call, name)
