"""What a line calls the things that it works on, as text for a report."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from types import CodeType

from .calls import arguments_by_name, arguments_of, has_call, has_starred_argument, keyword, write_target

_TORCH_NAMESPACE = re.compile(r"torch\b.*|F|(nn\.)?(init|functional)")


def spelled(node: ast.AST) -> str:
    """A node as text on one line, with no comments and in standard spacing."""
    return ast.unparse(node)


def variable_name(node: ast.AST | None) -> str | None:
    """The text of a name or an attribute; None for any other node."""
    return spelled(node) if isinstance(node, (ast.Name, ast.Attribute)) else None


def paths_on_line(statements: Iterable[ast.stmt], line: int) -> set[str]:
    """The names, attributes and items that the statements spell out on one line."""
    parts = (part for statement in statements for part in ast.walk(statement))
    paths = (part for part in parts if isinstance(part, (ast.Name, ast.Attribute, ast.Subscript)))
    return {spelled(path) for path in paths if path.lineno == line}


def only_operand_name(node: ast.AST | None, calls_layer: bool) -> str | None:
    """The `x` of `layer(x)`, `torch.sin(x)`, `x.sin()` and `x ** 2`, if all other operands are constants."""
    if isinstance(node, ast.BinOp):
        operands = [node.left, node.right]
    elif isinstance(node, ast.Call):
        operands = arguments_of(node)
        if not calls_layer and (tensor := _tensor_receiver(node)):
            operands.append(tensor)
    else:
        return None
    operands = [each for each in operands if not isinstance(each, ast.Constant)]
    return variable_name(operands[0]) if len(operands) == 1 else None


def written_expression(node: ast.AST | None) -> str | None:
    """The `y` of `y += x`, `y[0] = x`, `y.data.relu_()` and `f(x, out=y)`; None if it holds a call."""
    target: ast.expr | None
    match node:
        case ast.Assign(targets=[ast.Subscript(owner) | ast.Attribute(owner), *_]):
            target = owner
        case ast.Call() if not _is_spelled_in_place(node):
            return None
        case _:
            target = write_target(node, _tensor_receiver)
    while isinstance(target, ast.Attribute) and target.attr == "data":
        target = target.value
    return None if target is None or has_call(target) else spelled(target)


def loss_variable(node: ast.AST | None) -> str | None:
    """The `loss` of `loss.backward()` or `autograd.grad(loss, ...)`."""
    match node:
        case ast.Call(ast.Attribute(owner), arguments) if spelled(owner).endswith("autograd"):
            return variable_name(arguments[0]) if arguments else None
        case ast.Call(ast.Attribute(loss, "backward"), []):  # with an argument, it may be `accelerator.backward(loss)`
            return variable_name(loss)
    return None


def loss_expression(node: ast.AST | None) -> str | None:
    """The expression whose `backward` a call runs, or else the function that it calls; None if it is no call."""
    match node:
        case ast.Call(ast.Attribute(owner, "backward"), arguments):
            return spelled(arguments[0] if arguments else owner)
        case ast.Call(function):
            return f"{spelled(function)}(…)"
    return None


def optimizer_variable(node: ast.AST | None) -> str | None:
    """The `opt` of `opt.step()`."""
    match node:
        case ast.Call(ast.Attribute(optimizer, "step"), []):  # with an argument, it may be `scaler.step(opt)`
            return variable_name(optimizer)
    return None


def reads_a_gradient(statement: ast.AST | None) -> bool:
    """Whether a statement reads some `.grad`, as an update by hand does."""
    parts = ast.walk(statement) if statement else ()
    return any(isinstance(part, ast.Attribute) and part.attr == "grad" for part in parts)


def compares_with_none(statement: ast.AST | None) -> bool:
    """Whether a statement has a test such as `x.grad is None`."""
    parts = ast.walk(statement) if statement else ()
    return any(isinstance(part, ast.Compare) and spelled(part.comparators[0]) == "None" for part in parts)


def function_spelled(node: ast.AST | None) -> str | None:
    """The `torch.autograd.grad` of `torch.autograd.grad(...)`; None if the node is no call."""
    return spelled(node.func) if isinstance(node, ast.Call) else None


def argument_spelled(call: ast.AST | None, code: CodeType, parameter: str) -> str | None:
    """What a call wrote for one parameter of the function that it ran."""
    if not isinstance(call, ast.Call) or has_starred_argument(call):
        return None
    instance = call.func  # as a module is called
    if isinstance(call.func, ast.Attribute) and call.func.attr == code.co_name:
        instance = call.func.value
    positional = [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]
    given = {"self": instance, **arguments_by_name(call, positional)}
    return spelled(given[parameter]) if parameter in given else None


def _is_spelled_in_place(call: ast.Call) -> bool:
    has_underscore = isinstance(call.func, ast.Attribute) and call.func.attr.endswith("_")
    return has_underscore or bool(keyword(call, "out") or keyword(call, "inplace"))


def _tensor_receiver(call: ast.Call) -> ast.expr | None:
    """The `x` of `x.sin()`, but not the `torch` of `torch.sin(x)`. A trial does not have the cell with the imports."""
    if isinstance(call.func, ast.Attribute) and not _TORCH_NAMESPACE.fullmatch(spelled(call.func.value)):
        return call.func.value
    return None
