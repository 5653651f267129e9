"""Fixes for a forward pass that ran with gradients off, in a helper that cuts the graph, or with frozen layers."""

from __future__ import annotations

import ast

import torch

from ..._facts import Cut
from ..._source.calls import called, calls_to, name_of_torch, receiver
from ..._source.dataflow import feeding, parameters
from ..._source.tree import (
    FUNCTIONS,
    Function,
    before,
    contains,
    document_of,
    local_names,
    loops_around,
    parent,
    scope_of,
    source_of,
    statement_of,
)
from ..candidate import Candidate, GraphChange
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule
from .cutting_ops import blamed_cut, require_no_later_use, restoring


@rule(
    Example("""
        def predict(t):
            return net(t).detach()
        goal = predict(-x)
      - loss = predict(x).sum()
      + loss = net(x).sum()
        loss.backward()
        opt.step()
    """),
    Example("""
        @torch.no_grad()
        def predict(t):
            return net(t) * 2
      - loss = predict(x + 1).sum()
      + loss = (net(x + 1) * 2).sum()
        loss.backward()
        opt.step()
    """),
    Example(
        """
        @torch.no_grad()
        def predict(t):
            net.eval()
            return net(t)
        loss = predict(x).sum()
        loss.backward()
        opt.step()
        """,
        declines="does more",
    ),
)
def bypass_helper(request: FixRequest) -> Candidate:
    """For a helper that is right to give no graph to its other callers."""
    cut = blamed_cut(request, "detach", "grad_off", "inference")
    inner, *callers = request.workspace.chain(cut.site)
    helper, call = scope_of(inner), next(iter(callers), None)
    if not isinstance(helper, FUNCTIONS) or not isinstance(call, ast.Call) or called(call) != helper.name:
        raise NotApplicable("the graph is not cut in a helper")
    if cut.kind == "detach" and not request.context.cut.has_other_callers:
        raise NotApplicable("the `.detach()` can simply go")
    if scope_of(call) not in map(scope_of, request.backward_chain):
        raise NoEdit(f"`{helper.name}` is called through another function, which other code may use too")
    require_no_later_use(call, request.backward_chain)
    value = _result_with_graph(helper, inner, cut)
    text = _with_arguments(value, helper, call)
    if not isinstance(value, ast.Call) and isinstance(parent(call), ast.expr):
        text = f"({text})"
    effect = f"The other callers of `{helper.name}` still get a result without gradients."
    return restoring(
        f"Compute this value directly instead of calling `{helper.name}`.",
        [splices.replace(call, text)],
        request,
        effect,
    )


def _result_with_graph(helper: Function, inner: ast.AST, cut: Cut) -> ast.expr:
    """The one expression that the helper returns, without what cuts its graph."""
    body = helper.body[bool(ast.get_docstring(helper)) :]
    wrappers = list(helper.decorator_list)
    if len(body) == 1 and isinstance(body[0], ast.With):
        wrappers += [item.context_expr for item in body[0].items]
        body = body[0].body
    switches = calls_to(wrappers, torch.no_grad, torch.inference_mode)
    value = body[0].value if len(body) == 1 and isinstance(body[0], ast.Return) else None
    if cut.kind == "detach":
        value = receiver(value) if value is inner and not wrappers else None
    elif not switches:
        raise NotApplicable("it is not the helper that switches gradients off")
    if value is None or switches != wrappers:
        raise NoEdit(f"`{helper.name}` does more than compute one value without gradients")
    return value


def _with_arguments(value: ast.expr, helper: Function, call: ast.Call) -> str:
    """The helper's expression as the caller has to write it."""
    names = parameters(helper)
    given: dict[str, ast.expr] = dict(zip(names, call.args, strict=False))
    variables = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
    is_each_used_once = sorted(node.id for node in variables if node.id in names) == sorted(given)
    if owner := receiver(call):
        given["self"] = owner
    free = {node.id for node in variables} - given.keys()
    is_shadowed = free & (local_names(scope_of(call)) | local_names(helper))
    is_in_other_file = free and document_of(call).typed is None and document_of(call) is not document_of(helper)
    is_plain = len(call.args) == len(names) and not any(isinstance(each, ast.Starred) for each in call.args)
    if not (is_plain and is_each_used_once) or is_shadowed or is_in_other_file:
        raise NoEdit(f"the code of `{helper.name}` would mean something else in its caller")
    document, text = document_of(value), source_of(value)
    offset, _ = document.span(value)
    for node in sorted((node for node in variables if node.id in given), key=document.span, reverse=True):
        start, end = document.span(node)
        argument = given[node.id]
        spelled = source_of(argument) if isinstance(parent(node), ast.Call) else splices.bracketed(argument)
        text = text[: start - offset] + spelled + text[end - offset :]
    return text


@rule(
    Example("""
      - with torch.no_grad():
      -     y = net(x)
      + y = net(x)
        loss = y.sum()
        loss.backward()
        opt.step()
    """),
    Example(
        """
        with torch.no_grad():
            y = net(x)
            z = D(x)
        loss = y.sum()
        loss.backward()
        opt.step()
        """,
        declines="other things",
    ),
)
def leave_block(request: FixRequest) -> Candidate:
    """For a `with torch.no_grad():` around nothing but the forward pass."""
    cut = blamed_cut(request, "grad_off", "inference")
    backward = statement_of(request.backward_chain[0])
    forward = next((each for each in request.workspace.chain(cut.site) if scope_of(each) is scope_of(backward)), None)
    block = parent(statement_of(forward)) if forward else None
    if forward is None or not isinstance(block, ast.With) or len(block.items) > 1:
        raise NotApplicable("the forward pass is not in a block beside the backward")
    if not calls_to(block.items, torch.no_grad, torch.inference_mode):
        raise NotApplicable("it is not this block that switches gradients off")
    if block.body != [statement_of(forward)]:
        raise NoEdit("the block computes other things too, which may need gradients off")
    require_no_later_use(forward, request.backward_chain)
    lines = splices.lines_of(block.body[0], with_comments=True)
    summary = f"Run this line outside `{source_of(block.items[0].context_expr)}`."
    return restoring(summary, [splices.replace_lines(block, lines)], request)


@rule(
    Example("""
        def validate():
            torch.set_grad_enabled(False)
        validate()
      + torch.set_grad_enabled(True)
        loss = net(x).sum()
        loss.backward()
        opt.step()
    """),
)
def switch_on(request: FixRequest) -> Candidate:
    """For a `torch.set_grad_enabled(False)` that nothing undoes."""
    cut = blamed_cut(request, "grad_off")
    switch = request.workspace.chain(cut.switch)
    if not isinstance(parent(switch[0]), ast.Expr) or switch[0] not in calls_to(switch[:1], torch.set_grad_enabled):
        raise NotApplicable("gradients are off only within a block")
    backward = statement_of(request.backward_chain[0])
    block = [*before(backward), backward]
    switched_at = max((each.lineno for each in _containing(block, switch)), default=0)
    place = next((each for each in block if each.lineno > switched_at and each in feeding(backward)), backward)
    forward = _containing(block[block.index(place) :], request.workspace.chain(cut.site))
    module = name_of_torch(backward)
    if not module or not forward:
        raise NoEdit("the forward pass is not in the same block as `backward()`")
    line = splices.insert_before(place, [f"{module}.set_grad_enabled(True)"])
    return restoring("Switch gradients on again before the forward pass.", [line], request)


def _containing(statements: list[ast.stmt], chain: list[ast.AST]) -> list[ast.stmt]:
    """Those of the statements that were running when the chain's calls were."""
    return [statement for statement in statements if any(contains(statement, node) for node in chain)]


@rule(
    Example("""
        net.requires_grad_(False)
        opt = torch.optim.SGD(net[2].parameters())
      + net[2].requires_grad_(True)
        loss = net(x).sum()
        loss.backward()
        opt.step()
    """),
    Example(
        """
        net.requires_grad_(False)
        opt = torch.optim.SGD(net.parameters())
        loss = net(x).sum()
        loss.backward()
        opt.step()
        """,
        declines="which layers",
    ),
)
def unfreeze(request: FixRequest) -> Candidate:
    """For an optimizer that was given one part of a model, which was then frozen with the rest."""
    cut = blamed_cut(request, "frozen")
    backward = request.backward_chain[0]
    stepped = request.context.cut.optimizers
    layer = request.resolver.spelling(stepped[0].owner, backward) if len(stepped) == 1 else None
    if layer is None or not stepped[0].containers or not stepped[0].has_frozen:
        raise NoEdit("it is not known which layers are meant to learn")
    forward = [node for node in request.workspace.chain(cut.site) if scope_of(node) is scope_of(backward)]
    place = [statement_of(forward[0]), *loops_around(backward)][-1] if forward else None
    switch = request.workspace.chain(cut.switch) if cut.switch else []
    if place is None or any(contains(place, node) for node in switch):
        raise NoEdit("the layers are frozen within the training itself")
    line = splices.insert_before(place, [f"{layer}.requires_grad_(True)"])
    return Candidate("Unfreeze the optimizer's parameters.", [line], change=GraphChange(restored=[layer]))
