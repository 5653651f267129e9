"""Fixes that give an op its own copy of a tensor. They change no value, whatever else shares the tensor."""

from __future__ import annotations

import ast
import contextlib

from ..._source.calls import called, keyword, receiver
from ..._source.tree import dotted, parent, source_of, statement_of
from ..analysis.resolver import without_indices
from ..analysis.writing_line import inner_parts
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule

NOT_VALUES = ("shape", "size", "dim", "ndim", "numel", "item", "device", "dtype")
_INPUT_SLOTS = ("self", "input", "mat1")  # in which a layer keeps its own input
_NAMED_RESULT_SLOTS = ("tensors", "output", "values", "U", "S", "Vh", "Q", "R", "L", "eigenvalues")


@rule(
    Example("""
      - y = w.exp()
      + y = w.exp().clone()
        row = y[0]
        row += 1
        y.sum().backward()
    """),
    Example("""
        u, s, v = torch.linalg.svd(w)
      + s = s.clone()
        s += 1
        s.sum().backward()
    """),
    Example("t = w * 2\ny = t.sin()\nt += 1\ny.sum().backward()", declines="input"),
)
def clone_result(request: FixRequest) -> Candidate:
    finding, save = request.finding, request.save_chain[0]
    if not _saves_own_result(request):
        raise NotApplicable("the op saved an input, not its result")
    if finding.mutation.route == "data":
        raise NoEdit("torch would still not see the change through `.data`")
    if finding.mutation.site is not None and save in request.write_chain:
        raise NoEdit("the call that saves the result also overwrites it, so a copy would come too late")
    summary = f"Clone the result of `{called(save) or source_of(save)}`, so that later lines change only the copy."
    targets = _targets_taking(save)
    if targets and isinstance(targets[0], ast.Tuple):
        names = [source_of(part) for part in ast.walk(targets[0]) if _holds_tensor(part, request)]
        if not names:
            raise NoEdit("the call has several results, and the variable with the overwritten result was not found")
        lines = [f"{name} = {name}.clone()" for name in names]
        return Candidate(summary, [splices.insert_after(statement_of(save), lines)])
    if not isinstance(save, (ast.Call, ast.BinOp)) or isinstance(parent(save), ast.Expr):
        raise NoEdit("the line that saves the tensor does not assign its result")
    if isinstance(parent(save), ast.Subscript):  # it may pick one of several results
        save = parent(save) or save
    elif finding.consumer.slot not in ("result", "tensors"):
        raise NoEdit("the call that saves the tensor has several results")
    return Candidate(summary, [splices.call_method(save, "clone()")])


def _saves_own_result(request: FixRequest) -> bool:
    slot, save = request.finding.consumer.slot or "", request.save_chain[0]
    if slot.startswith("result"):
        return True
    if request.finding.kind != "activation" or _operands_holding_tensor(save, request):
        return False
    # A custom Function, and an op with named results, does not tell which of its saves are results.
    parts = [part for target in _targets_taking(save) for part in ast.walk(target)]
    return slot in _NAMED_RESULT_SLOTS and any(_holds_tensor(part, request) for part in parts)


def _targets_taking(value: ast.AST) -> list[ast.expr]:
    """What is assigned this very value."""
    statement = statement_of(value)
    return statement.targets if isinstance(statement, ast.Assign) and statement.value is value else []


@rule(
    Example("""
        t = w * 2
      - y = t.sin()
      + y = t.clone().sin()
        t += 1
        (y * t).sum().backward()
    """),
    Example("""
        def mix(rows):
            return rows @ w
        h = (x @ w).view(2, 2, 4)
        for b in range(2):
            for t in range(2):
      -         h[b][t] = mix(h[b][t])
      +         h[b][t] = mix(h[b][t].clone())
        h.sum().backward()
    """),
    Example("y = D(x)\nwith torch.no_grad():\n    D[2].weight += 1\ny.sum().backward()", declines="not an operand"),
)
def clone_operand(request: FixRequest) -> Candidate:
    finding = request.finding
    if finding.mutation.optimizer:
        raise NotApplicable("a copy of a weight would hide that the step came too early")
    if (finding.consumer.slot or "").startswith("result"):
        raise NotApplicable("the op saved its result, not an input")
    operands = _saved_operands(request.save_chain, request)
    for other in finding.others:
        with contextlib.suppress(NoEdit):  # that one is then the next finding
            operands += _saved_operands(request.workspace.chain(other.site), request)
    summary = f"Copy `{source_of(operands[0])}` where it is used. The copy stays unchanged, and passes gradients on."
    return Candidate(summary, [splices.call_method(operand, "clone()") for operand in dict.fromkeys(operands)])


def _saved_operands(chain: list[ast.AST], request: FixRequest) -> list[ast.expr]:
    """Where the tensor is handed on its way to the op: on the op's own line, or else in a call that leads there."""
    write_chain = request.write_chain if request.finding.mutation.site else []
    for node in chain:
        if node is not chain[0] and node in write_chain:  # the write would get the copy too
            break
        if operands := _operands_holding_tensor(node, request):
            return operands
    return _only_operand(chain[0], request)


def _only_operand(node: ast.AST, request: FixRequest) -> list[ast.expr]:
    """For an op whose frame is gone: if it has one operand that can be a tensor, that is the one."""
    operands = [each for each in _operands_of(node) if not isinstance(each, (ast.Constant, ast.UnaryOp))]
    if len(operands) == 1 and _saves_what_the_line_passes(request) and node is not request.write_chain[0]:
        return operands
    raise NotApplicable("the saved tensor is not an operand on any line of yours")


def _saves_what_the_line_passes(request: FixRequest) -> bool:
    """Whether the saved tensor comes from the user's line, and not from inside a layer or a library."""
    consumer = request.finding.consumer
    if request.finding.kind not in ("activation", "input") or consumer.site is None or consumer.site.library:
        return False
    return not consumer.site.in_layer or consumer.slot in _INPUT_SLOTS


def _operands_holding_tensor(node: ast.AST, request: FixRequest) -> list[ast.expr]:
    found = []
    for operand in _operands_of(node):
        variable = next((part for part in inner_parts(operand) if _holds_tensor(part, request)), None)
        if variable is None or getattr(parent(variable), "attr", None) in NOT_VALUES:
            continue
        while variable is not operand and isinstance(outer := parent(variable), ast.Subscript):
            variable = outer  # a copy of the slice will do
        found.append(variable)
    return found


def _holds_tensor(expression: ast.AST, request: FixRequest) -> bool:
    if not isinstance(expression, (ast.Name, ast.Attribute, ast.Subscript)):
        return False
    aliases = request.aliases
    if request.resolver.matching(expression, aliases):
        return True
    # The saving method has returned, so its `self` was not recorded. Its attributes are still there.
    owner, dot, attributes = without_indices(ast.unparse(expression)).partition(".")
    return owner == "self" and any(without_indices(alias.path).endswith(dot + attributes) for alias in aliases if dot)


def _operands_of(node: ast.AST) -> list[ast.expr]:
    """What an op reads, without what it writes to."""
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Subscript):
        given = [node.value, node.slice]
    elif isinstance(node, (ast.Assign, ast.AugAssign)):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        given = [node.value, target.slice] if isinstance(target, ast.Subscript) else [node.value]
    elif isinstance(node, ast.Call) and called(node) not in ("grad", "backward"):  # they save what the graph holds
        given = _arguments_of(node)
    else:
        return []
    return [part for each in given for part in (each.elts if isinstance(each, (ast.Tuple, ast.List)) else [each])]


def _arguments_of(call: ast.Call) -> list[ast.expr]:
    own = receiver(call)
    is_operand = own is not None and dotted(own) != "self" and called(call) != "apply"
    given = [own, *call.args] if own and is_operand else list(call.args)
    if called(call).endswith("_") or keyword(call, "inplace"):
        given = given[1:]
    given += [each.value for each in call.keywords if each.arg not in ("out", "inplace")]
    return [each for each in given if not isinstance(each, ast.Starred)]


@rule(
    Example("""
        y = w * 1
      - y[1:] = y[:-1]
      + y[1:] = y[:-1].clone()
        y.sum().backward()
    """),
)
def clone_source(request: FixRequest) -> Candidate:
    write = request.own_write.node
    sources = write.args if isinstance(write, ast.Call) else [getattr(write, "value", None)]
    if len(sources) != 1 or sources[0] is None:
        raise NoEdit("the line reads from several tensors")
    return Candidate("Clone the part that is read.", [splices.call_method(sources[0], "clone()")])


@rule(
    Example("""
        with torch.inference_mode():
            t = x + 1
      - (w * t).sum().backward()
      + (w * t.clone()).sum().backward()
    """),
)
def clone_inference_tensor(request: FixRequest) -> Candidate:
    names = request.finding.tensor.names
    operands = [each for each in _operands_of(request.write_chain[0]) if dotted(each) in names]
    if not operands:
        raise NoEdit("the tensor from inference mode is not a variable on that line")
    changes = [splices.call_method(operand, "clone()") for operand in operands]
    return Candidate(f"Clone `{source_of(operands[0])}`. The copy is an ordinary tensor.", changes)
