"""Reads from a line's source what it calls a tensor. Many tensors are in no variable by the time we look."""

from __future__ import annotations

import ast
import re

from ..._record.reader import CallStack
from ..._source.running_code import statement_at, syntax_at
from ..sites.calls import is_in_layer, library_call, user_calls
from ..sites.user_lines import first_line
from .results import receivers

_LONGEST_LABEL = 40
_TORCH_NAMESPACE = re.compile(r"torch\b.*|F|(nn\.)?(init|functional)")


def assigned_name(stack: CallStack) -> str | None:
    """The variable that receives the value of the call at this place, through any number of `return`s."""
    line = first_line(stack, tick=0)
    found = next(receivers(line, comes_out_of=lambda _: False), None) if line else None
    return found.name if found else None


def only_operand(stack: CallStack) -> str | None:
    """The `x` of `layer(x)`, `torch.sin(x)`, `x.sin()` and `x ** 2`: all that the user's line hands to the op."""
    calls = user_calls(stack)
    node = syntax_at(calls[0]) if calls and not library_call(stack) else None
    if isinstance(node, ast.BinOp):
        operands = [node.left, node.right]
    elif isinstance(node, ast.Call):
        operands = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(node.func, ast.Attribute) and not is_in_layer(stack) and not _is_torchs(node.func):
            operands.append(node.func.value)
    else:
        return None
    operands = [each for each in operands if not isinstance(each, ast.Constant)]
    return _variable(operands[0]) if len(operands) == 1 else None


def written_name(stack: CallStack) -> str | None:
    """The expression that the user's line writes to: `y` in `y += x`, `y[0] = x`, `y.relu_()` and `f(x, out=y)`."""
    calls = user_calls(stack)
    if not calls or is_in_layer(stack) or library_call(stack):  # those choose by themselves what to write to
        return None
    target = _write_target(syntax_at(calls[0]) or statement_at(calls[0]))
    while isinstance(target, ast.Attribute) and target.attr == "data":
        target = target.value
    if target is None or any(isinstance(part, ast.Call) for part in ast.walk(target)):
        return None
    text = ast.unparse(target)
    return text if len(text) <= _LONGEST_LABEL else None


def loss_name(stack: CallStack) -> str | None:
    """The `loss` of `loss.backward()` or `autograd.grad(loss, ...)` on the user's line."""
    call = _users_call(stack)
    if call is None or not isinstance(call.func, ast.Attribute):
        return None
    if ast.unparse(call.func.value).endswith("autograd"):
        return _variable(call.args[0]) if call.args else None
    if call.func.attr == "backward" and not call.args:  # with an argument, it may be `accelerator.backward(loss)`
        return _variable(call.func.value)
    return None


def stepped_name(stack: CallStack) -> str | None:
    """The `opt` of `opt.step()` on the user's line."""
    call = _users_call(stack)
    if call is None or call.args:  # with an argument, it may be `scaler.step(opt)`
        return None
    return _variable(call.func.value) if isinstance(call.func, ast.Attribute) and call.func.attr == "step" else None


def calls_a_transform(stack: CallStack) -> bool:
    """Whether the user's line reached backward through some other function than `backward` or `autograd.grad`."""
    call = _users_call(stack)
    return call is not None and not ast.unparse(call.func).endswith(("backward", "autograd.grad"))


def _users_call(stack: CallStack) -> ast.Call | None:
    """The call that the user's innermost line was making."""
    calls = user_calls(stack)
    node = syntax_at(calls[0]) if calls else None
    return node if isinstance(node, ast.Call) else None


def _variable(expression: ast.expr) -> str | None:
    return ast.unparse(expression) if isinstance(expression, (ast.Name, ast.Attribute)) else None


def _is_torchs(function: ast.Attribute) -> bool:
    """Whether it is a function of torch's, and not a tensor's method."""
    return _TORCH_NAMESPACE.fullmatch(ast.unparse(function.value)) is not None


def _write_target(node: ast.AST | None) -> ast.expr | None:
    """What a statement or call writes to in place."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], (ast.Subscript, ast.Attribute)):
        return node.targets[0].value
    if not isinstance(node, ast.Call):
        return None
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    first_argument = node.args[0] if node.args else None
    if "out" in keywords:
        return keywords["out"]
    if "inplace" in keywords:
        return first_argument
    if isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_"):
        return first_argument if _is_torchs(node.func) else node.func.value
    return None
