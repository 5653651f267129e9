"""Fixes at the write: make a new tensor, or write to a copy."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import torch

from ..._source.calls import called, calls_in, has_call, imported_object, is_true, keyword, name_of_torch, receiver
from ..._source.dataflow import is_read_after, parameters, sets, uses
from ..._source.tree import (
    FUNCTIONS,
    Function,
    document_of,
    dotted,
    following,
    local_names,
    loops_around,
    parent,
    scope_of,
    source_of,
    statement_of,
)
from ..analysis.writing_line import WritingLine
from ..candidate import Candidate
from ..editing import splices
from ..editing.splices import Splice, call_instead
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule
from .copies import NOT_VALUES
from .leaves import is_step_of_forward

_NOT_THE_SAME_OP = ("bernoulli", "normal", "resize", "resize_as", "detach", "apply", "map")
_FILLS = {"zero_": "zeros_like", "fill_": "full_like"}
_LOOSER_THAN_ARITHMETIC = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Lambda, ast.Tuple)
_PRODUCTS = (ast.Mult, ast.Div, ast.MatMult, ast.Pow, ast.FloorDiv, ast.Mod)


@dataclass(frozen=True)
class _Rewrite:
    splices: list[Splice]
    changed: ast.expr  # what is no longer written to
    is_rebound: bool  # the result is assigned to that


@rule(
    Example("""
        y = w.exp()
      - y += 1
      + y = y + 1
        y.sum().backward()
    """),
    Example("""
        y = w.exp()
      - y *= \\
      -     x + 1
      + y = y * (x + 1)
        y.sum().backward()
    """),
    Example("""
        import torch as T
        y = w.exp()
      - T.relu_(y)
      + y = T.relu(y)
        y.sum().backward()
    """),
    Example("""
        y = w.half().exp()
      - y += x
      + y = (y + x).to(y.dtype)
        y.sum().backward()
    """),
    Example("""
        ys = [w.exp()]
      - ys[0] += 1
      + ys[0] = ys[0] + 1
        ys[0].sum().backward()
    """),
    Example("""
        t = x + 1
        y = w * t
      - torch.exp(x, out=t)
      + t = torch.exp(x)
        (y * t).sum().backward()
    """),
    Example("""
        a, b = w.exp().chunk(2)
      - a.relu_()
      + a = a.relu()
        (a * b).sum().backward()
    """),
    Example("""
        def hook(layer, inputs, output):
      -     output += 1
      +     output = output + 1
      +     return output
        D[1].register_forward_hook(hook)
        D(x).sum().backward()
    """),
    Example("""
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t):
      -         t.mul_(2)
      -         ctx.mark_dirty(t)
      +         t = t.mul(2)
                return t
            @staticmethod
            def backward(ctx, gradient):
                return 2 * gradient
        Double.apply(w.exp()).sum().backward()
    """),
    Example(
        "def bump(t):\n    t += 1\n    return t\nbump(x)\n(bump(w.exp()) * x).sum().backward()",
        declines="line 5 relies",
    ),
    Example("y = w.exp()\nbox = dict(y=y)\ny += 1\n(y * box['y']).sum().backward()", declines="`box['y']`"),
    Example(
        "y = w.exp()\nwith torch.set_grad_enabled(False):\n    y += 1\ny.sum().backward()", declines="gradients are off"
    ),
)
def make_new_tensor(request: FixRequest) -> Candidate:
    write, is_untracked = request.own_write, request.finding.mutation.route == "data"
    if is_untracked and request.finding.kind != "activation":
        raise NoEdit("the change seems to be hidden from torch on purpose")
    rewrite = _augmented(write, write.node) if isinstance(write.node, ast.AugAssign) else _call(write)
    rebound = rewrite.changed if rewrite.is_rebound else None
    if rebound is not None and not is_untracked and not write.is_whole_tensor(rebound):
        raise NotApplicable("a write to part of a tensor has no form that returns a new tensor")
    changes = [*rewrite.splices, *_handing_on(request, write, rebound, is_new_tensor=True)]
    summary = f"Make a new tensor instead of changing `{source_of(rewrite.changed)}`."
    if is_untracked and request.finding.mutation.has_zero_gradient:
        effect = (
            "Torch then sees this operation. Its gradient is zero, so the layers before it do not learn through it."
        )
        return Candidate(summary, changes, effect, changes_training=True)
    if is_untracked:
        effect = "Torch then sees this operation, and includes it in the gradients."
        return Candidate(summary, changes, effect, changes_training=True)
    if _is_own_piece(request, rebound) and (reader := write.later_reader(rebound)):
        return Candidate(summary, changes, f"The caller's `{reader}` keeps its values.", changes_training=True)
    return Candidate(summary, changes)


@rule(
    Example("""
        y = w.exp()
      + y = y.clone()
        y[0] = 1
        y.sum().backward()
    """),
    Example("""
        ys = {'a': w.exp()}
      + ys['a'] = ys['a'].clone()
        ys['a'][0] = 1
        ys['a'].sum().backward()
    """),
    Example("y = w.exp()\nrow = y[0]\nrow[0] = 1\ny.sum().backward()", declines="`y`"),
    Example("y = w * 1\ny[0] = y[0] * w[0]\ny.sum().backward()", declines="same statement"),
)
def write_to_copy(request: FixRequest) -> Candidate:
    write, finding = request.own_write, request.finding
    variable = write.variable_in(write.target)
    if variable is None or has_call(variable):
        raise NoEdit("no variable holds the tensor on that line")
    if finding.consumer.site and finding.kind != "view_inplace" and _is_saved_by(write.statement, request):
        raise NoEdit("the same statement saves the tensor and changes it, so a copy would not help")
    name = source_of(variable)
    changes = [splices.insert_before(write.statement, [f"{name} = {name}.clone()"])]
    changes += _handing_on(request, write, variable)
    summary = f"Clone `{name}` first, so that only the copy changes."
    if finding.mutation.route == "data" and finding.kind == "activation":
        effect = (
            "The gradients still ignore this change. "
            "Choose this fix only if you want that, as in a straight-through estimator."
        )
        return Candidate(summary, changes, effect)
    # In a loop it would copy the whole tensor for each part.
    is_wasteful = finding.mutation.op == "__setitem__" and bool(loops_around(write.node))
    return Candidate(summary, changes, last_resort=is_wasteful or _has_out_of_place_form(request))


def _is_saved_by(statement: ast.stmt, request: FixRequest) -> bool:
    return any(statement_of(node) is statement for node in request.save_chain)


def _has_out_of_place_form(request: FixRequest) -> bool:
    try:
        return bool(make_new_tensor.propose(request))
    except NoEdit:
        return False


def _is_own_piece(request: FixRequest, rebound: ast.expr | None) -> bool:
    """Whether torch refused a write to a piece from which a function only computes its result.

    The write never ran, so the function's caller has never seen it in the whole tensor.
    """
    write = request.write
    if request.finding.kind != "view_inplace" or not isinstance(rebound, ast.Name) or len(write.chain) < 2:
        return False
    if isinstance(parent(write.chain[1]), ast.Expr) or rebound.id in parameters(scope_of(write.node)):
        return False
    others = {alias.path for alias in request.resolver.visible(write.aliases, write.node)} - {rebound.id}
    later = [*following(write.statement), *loops_around(write.statement)]
    later_uses = [use for path in others for statement in later for use in uses(path, statement)]
    reads_only_shapes = all(getattr(parent(use), "attr", None) in NOT_VALUES for use in later_uses)
    return reads_only_shapes and all(map(str.isidentifier, others))


def _handing_on(
    request: FixRequest, write: WritingLine, rebound: ast.expr | None, is_new_tensor: bool = False
) -> list[Splice]:
    """What else it takes for the new tensor to get wherever the written one got. Declines where nothing would."""
    if write.leaves_graph:
        raise NoEdit("gradients are off on that line, so no gradient would flow through a new tensor")
    if request.finding.kind == "leaf_inplace":
        is_stored = rebound is not None and not isinstance(rebound, ast.Name)
        if is_stored or not is_step_of_forward(request):
            raise NoEdit("the line is meant to change the tensor itself")
    else:
        reader = write.later_reader(rebound)
        if reader and not (is_new_tensor and _is_own_piece(request, rebound)):
            raise NoEdit(f"later code reads the changed values through `{reader}`")
    scope = scope_of(write.node)
    if isinstance(rebound, ast.Name) and isinstance(scope, FUNCTIONS):
        if rebound.id not in local_names(scope):
            raise NoEdit(f"`{rebound.id}` is not this function's own variable")
        if write.within == "hook" and _is_unreturned_output(rebound.id, scope):
            return [splices.insert_after(scope.body[-1], [f"return {rebound.id}"])]
        if not is_read_after(rebound.id, write.statement):
            raise NoEdit("the function's caller relies on the in-place change")
        if call := _other_call_relying_on(rebound.id, scope, request):
            raise NoEdit(f"the call on line {call.lineno} relies on the in-place change")
    if write.within == "function forward":
        return _without_mark_dirty(scope)
    return []


def _is_unreturned_output(name: str, hook: Function) -> bool:
    """Whether the name is the hook's last parameter, and the hook returns nothing in its place."""
    has_return = any(isinstance(node, ast.Return) for node in ast.walk(hook))
    return not has_return and name == hook.args.args[-1].arg


def _without_mark_dirty(forward: ast.AST) -> list[Splice]:
    """The splices that remove `ctx.mark_dirty`, which torch refuses for a tensor that is not an input."""
    marks = calls_in([forward], "mark_dirty")
    if any(len(mark.args) > 1 for mark in marks):
        raise NoEdit("the Function marks several tensors as changed")
    return [splices.remove(statement_of(mark)) for mark in marks]


def _other_call_relying_on(name: str, function: Function, request: FixRequest) -> ast.Call | None:
    """A call of the function that drops its result, or goes on to read what it passed as this parameter."""
    if name not in parameters(function) or function.name == "forward":  # many classes have a method of that name
        return None
    position = parameters(function).index(name)
    trees = [document.tree for document in request.workspace.sharing_globals(document_of(function))]
    for call in calls_in(trees, function.name):
        if call in request.write_chain:
            continue
        given = keyword(call, name)
        argument = dotted(given.value if given else next(iter(call.args[position:]), None))
        statement = statement_of(call)
        is_read = argument is not None and argument not in sets(statement) and is_read_after(argument, statement)
        if is_read or isinstance(parent(call), ast.Expr):
            return call
    return None


def _without_data(target: ast.expr) -> ast.expr:
    return target.value if isinstance(target, ast.Attribute) and target.attr == "data" else target


def _augmented(write: WritingLine, node: ast.AugAssign) -> _Rewrite:
    target, document = _without_data(node.target), document_of(node)
    if has_call(target):
        raise NoEdit("the left-hand side would be computed twice")
    operator, _, value = document.text[document.span(node.target)[1] : document.span(node)[1]].partition("=")
    operator, value = operator.strip(" \t\\\n"), value.strip(" \t\\\n")
    right = node.value
    binds_tighter = isinstance(right, ast.BinOp) and isinstance(right.op, _PRODUCTS) and operator in "+-"
    if isinstance(right, _LOOSER_THAN_ARITHMETIC) and not binds_tighter and value == source_of(right):
        value = f"({value})"
    name = source_of(target)
    result = f"{name} {operator} {value}"
    if write.changes_dtype:
        result = f"({result}).to({name}.dtype)"
    return _Rewrite([splices.replace(node, f"{name} = {result}")], target, is_rebound=True)


def _call(write: WritingLine) -> _Rewrite:
    call, target, statement = write.node, write.target, write.statement
    if not isinstance(call, ast.Call) or target is None:
        raise NotApplicable("a write to part of a tensor has no form that returns a new tensor")
    if write.changes_dtype:
        raise NoEdit("a new tensor would have a different dtype")
    outermost = call
    flag = keyword(call, "out") or keyword(call, "inplace")
    if called(call) in _FILLS and receiver(call) and parent(call) is statement and (module := name_of_torch(call)):
        arguments = ", ".join(map(source_of, [target, *call.args]))
        changes = [splices.replace(call, f"{module}.{_FILLS[called(call)]}({arguments})")]
    elif flag and (flag.arg == "out" or is_true(flag)):
        changes = [splices.drop_argument(call, flag)]
    else:
        links = _chain_of_writes(call)
        changes = [change for link in links for change in _out_of_place_name(link)]
        outermost, target = links[0], _written_by(links[-1])
    if _without_data(target) is not target:
        changes.append(splices.replace(target, source_of(_without_data(target))))
    target = _without_data(target)
    if not (isinstance(statement, ast.Expr) and statement.value is outermost):
        return _Rewrite(changes, target, is_rebound=False)
    if has_call(target) or not (dotted(target) or isinstance(target, ast.Subscript)):
        raise NoEdit("no variable could take the new tensor")
    return _Rewrite([splices.prefix(statement, f"{source_of(target)} = "), *changes], target, is_rebound=True)


def _chain_of_writes(call: ast.Call) -> list[ast.Call]:
    """The in-place calls that write to the same tensor, as in `y.add_(1).clamp_(0)`, outermost first."""
    while (outer := _method_called_on(call)) and called(outer).endswith("_"):
        call = outer
    links = [call]
    while isinstance(inner := _written_by(links[-1]), ast.Call) and called(inner).endswith("_"):
        links.append(inner)
    return links


def _written_by(call: ast.Call) -> ast.expr:
    written = receiver(call) or next(iter(call.args), None)
    if written is None:
        raise NoEdit(f"`{called(call)}` has no form that returns a new tensor")
    return written


def _method_called_on(node: ast.AST) -> ast.Call | None:
    attribute = parent(node)
    call = parent(attribute) if isinstance(attribute, ast.Attribute) else None
    return call if isinstance(call, ast.Call) and call.func is attribute else None


def _out_of_place_name(call: ast.Call) -> list[Splice]:
    name = called(call).removesuffix("_")
    function = imported_object(call.func)
    modules = [each for each in (torch, torch.nn.functional) if function and vars(each).get(called(call)) is function]
    owner = torch.Tensor if receiver(call) else next(iter(modules), None)
    if name == called(call) or name in _NOT_THE_SAME_OP or owner is None or not hasattr(owner, name):
        raise NoEdit(f"`{called(call)}` has no form that returns a new tensor")
    return [splices.rename_call(call, name)] if receiver(call) else call_instead(call, modules[0], name)
