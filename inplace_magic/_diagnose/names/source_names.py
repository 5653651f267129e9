"""Reads from a line's source what it calls a tensor. Many tensors are in no variable by the time we look."""

from __future__ import annotations

from ..._record.reader import CallStack
from ..._source import spelling
from ..._source.running_code import statement_at, syntax_at
from ..sites.calls import is_in_layer, library_call, user_calls, users_expression
from ..sites.user_lines import first_line
from .results import receivers

_LONGEST_LABEL = 40


def assigned_name(stack: CallStack) -> str | None:
    """The variable that receives the value of the call at this place, through any number of `return`s."""
    line = first_line(stack, tick=0)
    found = next(receivers(line, comes_out_of=lambda _: False), None) if line else None
    return found.name if found else None


def only_operand(stack: CallStack) -> str | None:
    """The `x` of `layer(x)`, `torch.sin(x)`, `x.sin()` and `x ** 2`: all that the user's line hands to the op."""
    if library_call(stack):
        return None
    return spelling.only_operand_name(users_expression(stack), calls_layer=is_in_layer(stack))


def written_name(stack: CallStack) -> str | None:
    """The expression that the user's line writes to: `y` in `y += x`, `y[0] = x`, `y.relu_()` and `f(x, out=y)`."""
    calls = user_calls(stack)
    if not calls or is_in_layer(stack) or library_call(stack):  # those choose by themselves what to write to
        return None
    text = spelling.written_expression(syntax_at(calls[0]) or statement_at(calls[0]))
    return text if text and len(text) <= _LONGEST_LABEL else None


def loss_name(stack: CallStack) -> str | None:
    """The `loss` of `loss.backward()` or `autograd.grad(loss, ...)` on the user's line."""
    return spelling.loss_variable(users_expression(stack))


def stepped_name(stack: CallStack) -> str | None:
    """The `opt` of `opt.step()` on the user's line."""
    return spelling.optimizer_variable(users_expression(stack))


def calls_a_transform(stack: CallStack) -> bool:
    """Whether the user's line reached backward through some other function than `backward` or `autograd.grad`."""
    function = spelling.function_spelled(users_expression(stack))
    return function is not None and not function.endswith(("backward", "autograd.grad"))
