"""Fixes that only the neighbouring errors need."""

from __future__ import annotations

import ast
import itertools

from ..code import splices
from ..code.documents import NoEdit
from ..code.syntax import (
    after,
    before,
    between,
    called,
    dotted,
    enclosing,
    is_true,
    keyword,
    receiver,
    scope_of,
    siblings,
    source_of,
    statement_of,
)
from ..code.variables import definition, feeding, is_read_after, parameters, reads, value_of
from .candidate import Candidate, FixRequest
from .copies import saved_operands

# What keeps the derivative of each op finite.
_SAFE_RANGES = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "pow"), "min=1e-12"),
    **dict.fromkeys(("acos", "asin", "arccos", "arcsin", "atanh"), "-1 + 1e-6, 1 - 1e-6"),
}


def update_without_gradients(request: FixRequest) -> Candidate:
    statement = statement_of(request.own_write[0])
    if not isinstance(statement, (ast.AugAssign, ast.Expr, ast.Assign)):
        raise NoEdit

    def is_another_update(other: ast.stmt) -> bool:
        return isinstance(other, ast.AugAssign) and ".grad" in source_of(other.value)

    block = splices.wrap(
        [statement, *itertools.takewhile(is_another_update, after(statement))], "with torch.no_grad():"
    )
    changes = [*splices.torch_import(statement, request.workspace), block]
    effect = "The tensor itself changes, for good, and no gradient flows through the write."
    return Candidate("Make the update under `torch.no_grad()`.", changes, effect)


def is_update(request: FixRequest) -> bool:
    """As opposed to a step of the forward pass, which writes to an argument and goes on with it."""
    site = request.finding.mutation.site
    if site is None or "grad" in site.code:
        return True
    try:
        statement = statement_of(request.write[0])
    except NoEdit:
        return False
    arguments = reads(statement) & {*parameters(scope_of(statement))}
    is_used_on = isinstance(statement, ast.Return) or any(is_read_after(name, statement) for name in arguments)
    return not (site.in_layer or site.function in ("forward", "__call__") or (arguments and is_used_on))


def drop_requires_grad(request: FixRequest) -> Candidate:
    name, statement = request.finding.tensor.label or "", statement_of(request.own_write[0])
    earlier = (each for outer in enclosing(statement) for each in reversed(before(outer)))
    making = next((each for each in earlier if isinstance(each, ast.Assign) and dotted(each.targets[0]) == name), None)
    made = value_of(name, making or definition(name, statement, request.workspace))
    flag = keyword(made, "requires_grad")
    if not (isinstance(made, ast.Call) and flag and is_true(flag)):
        raise NoEdit
    effect = "Gradients still reach whatever is written into it."
    return Candidate(f"Make `{name}` without `requires_grad=True`.", [splices.drop_argument(made, flag)], effect)


def clone_source(request: FixRequest) -> Candidate:
    write = request.own_write[0]
    sources = write.args if isinstance(write, ast.Call) else [getattr(write, "value", None)]
    if request.finding.detail != "partial" or len(sources) != 1 or sources[0] is None:
        raise NoEdit
    return Candidate("Read from a copy.", [splices.call_method(sources[0], "clone()")])


def clone_inference_tensor(request: FixRequest) -> Candidate:
    if request.finding.detail != "saved":
        raise NoEdit
    operands = saved_operands(request.write[0], request)
    changes = [splices.call_method(operand, "clone()") for operand in operands]
    return Candidate(f"Use a copy of `{source_of(operands[0])}`, which is an ordinary tensor.", changes)


def add_losses(request: FixRequest) -> Candidate:
    first, second = siblings(request.write, request.backward)
    calls = [request.write[0], request.backward[0]]
    losses = [receiver(call) for call in calls if isinstance(call, ast.Call) and not (call.args or call.keywords)]
    is_plain = len(losses) == 2 and [statement_of(call) for call in calls] == [first, second]
    if not (is_plain and losses[0] and losses[1]) or first.lineno > second.lineno or between(first, second):
        raise NoEdit
    total = f"({splices.bracketed(losses[0])} + {splices.bracketed(losses[1])})"
    changes = [splices.remove(first), splices.replace(calls[1], f"{total}.backward()")]
    return Candidate("Add the losses up, and run one backward.", changes)


def _is_gradient_in_loss(request: FixRequest) -> bool:
    """Whether the earlier call was an `autograd.grad` whose result the failing loss is computed from."""
    sources = {each for node in request.backward for each in feeding(statement_of(node))[1:]}
    return called(request.write[0]) == "grad" and any(statement_of(node) in sources for node in request.write)


def create_graph(request: FixRequest) -> Candidate:
    call = request.own_write[0]
    if not (isinstance(call, ast.Call) and _is_gradient_in_loss(request)) or keyword(call, "retain_graph"):
        raise NoEdit
    flag = keyword(call, "create_graph")
    change = splices.replace(flag.value, "True") if flag else splices.add_argument(call, "create_graph=True")
    effect = "The loss can then train the model through that gradient, as a penalty or a PDE term must."
    return Candidate("Give the gradient a graph of its own.", [change], effect, differs=True)


def retain_graph(request: FixRequest) -> Candidate:
    call = request.own_write[0]
    if request.finding.stepped_between or not isinstance(call, ast.Call) or called(call) not in ("backward", "grad"):
        raise NoEdit
    flag = keyword(call, "retain_graph")
    change = splices.replace(flag.value, "True") if flag else splices.add_argument(call, "retain_graph=True")
    effect = "No weight that the graph needs changes between the two calls, and both add to the gradients."
    if _is_gradient_in_loss(request):
        effect = "The loss then takes that gradient as a constant, and trains nothing through it."
    return Candidate("Keep the graph for the later backward.", [change], effect)


def clamp_input(request: FixRequest) -> Candidate:
    infinite = request.finding.infinite_at
    op = (request.workspace.chain(infinite) if infinite and not infinite.in_layer else request.own_write)[0]
    if isinstance(op, ast.BinOp) and isinstance(op.op, ast.Pow):
        name, operand = "pow", op.left
    elif isinstance(op, ast.Call) and (given := receiver(op) or next(iter(op.args), None)):
        name, operand = called(op), given
    else:
        raise NoEdit
    exponent = op.right if isinstance(op, ast.BinOp) else op.args[-1] if op.args else None
    is_root = isinstance(exponent, ast.Constant) and isinstance(exponent.value, float) and 0 < exponent.value < 1
    if name not in _SAFE_RANGES or (name == "pow" and not is_root):
        raise NoEdit
    change = splices.call_method(operand, f"clamp({_SAFE_RANGES[name]})")
    effect = "Values at the limit get a gradient of zero."
    return Candidate(f"Keep the input of `{name}` where its derivative is finite.", [change], effect, differs=True)
