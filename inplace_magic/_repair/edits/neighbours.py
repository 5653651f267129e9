"""Fixes that only the neighbouring errors need."""

from __future__ import annotations

import ast
import itertools

from ..source import splices
from ..source.documents import NoEdit
from ..source.syntax import after, between, called, keyword, receiver, siblings, source_of, statement_of
from .candidate import Bug, Candidate
from .copies import saved_operands

# What keeps the derivative of each op finite.
_SAFE_RANGES = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "pow"), "min=1e-12"),
    **dict.fromkeys(("acos", "asin", "arccos", "arcsin", "atanh"), "-1 + 1e-6, 1 - 1e-6"),
}


def update_without_gradients(bug: Bug) -> Candidate:
    statement = statement_of(bug.own_write[0])
    if not isinstance(statement, (ast.AugAssign, ast.Expr, ast.Assign)):
        raise NoEdit

    def is_another_update(other: ast.stmt) -> bool:
        return isinstance(other, ast.AugAssign) and ".grad" in source_of(other.value)

    block = splices.wrap(
        [statement, *itertools.takewhile(is_another_update, after(statement))], "with torch.no_grad():"
    )
    changes = [*splices.torch_import(statement, bug.workspace), block]
    return Candidate("Make the update under `torch.no_grad()`.", changes, "The write is no part of the loss's graph.")


def is_update(bug: Bug) -> bool:
    """As opposed to a step of the forward pass, which writes to an argument."""
    site = bug.finding.mutation.site
    return site is None or "grad" in site.code or site.function not in ("forward", "__call__")


def clone_source(bug: Bug) -> Candidate:
    write = bug.own_write[0]
    sources = write.args if isinstance(write, ast.Call) else [getattr(write, "value", None)]
    if bug.finding.detail != "partial" or len(sources) != 1 or sources[0] is None:
        raise NoEdit
    return Candidate("Read from a copy.", [splices.call_method(sources[0], "clone()")])


def clone_inference_tensor(bug: Bug) -> Candidate:
    if bug.finding.detail != "saved":
        raise NoEdit
    operands = saved_operands(bug.write[0], bug)
    changes = [splices.call_method(operand, "clone()") for operand in operands]
    return Candidate(f"Use a copy of `{source_of(operands[0])}`, which is an ordinary tensor.", changes)


def add_losses(bug: Bug) -> Candidate:
    first, second = siblings(bug.write, bug.backward)
    calls = [bug.write[0], bug.backward[0]]
    losses = [receiver(call) for call in calls if isinstance(call, ast.Call) and not (call.args or call.keywords)]
    is_plain = len(losses) == 2 and [statement_of(call) for call in calls] == [first, second]
    if not (is_plain and losses[0] and losses[1]) or first.lineno > second.lineno or between(first, second):
        raise NoEdit
    total = f"({splices.bracketed(losses[0])} + {splices.bracketed(losses[1])})"
    changes = [splices.remove(first), splices.replace(calls[1], f"{total}.backward()")]
    return Candidate("Add the losses up, and run one backward.", changes)


def retain_graph(bug: Bug) -> Candidate:
    call = bug.own_write[0]
    if bug.finding.stepped_between or not isinstance(call, ast.Call) or called(call) not in ("backward", "grad"):
        raise NoEdit
    flag = keyword(call, "retain_graph")
    change = splices.replace(flag.value, "True") if flag else splices.add_argument(call, "retain_graph=True")
    effect = "No weight that the graph needs changes between the two calls, so this is safe here."
    return Candidate("Keep the graph for the later backward.", [change], effect)


def clamp_input(bug: Bug) -> Candidate:
    infinite = bug.finding.infinite_at
    op = (bug.workspace.chain(infinite) if infinite and not infinite.in_layer else bug.own_write)[0]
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
