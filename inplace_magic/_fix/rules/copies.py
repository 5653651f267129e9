"""Fixes at the save: give it a copy of its own. These change no value, whatever else shares the tensor."""

from __future__ import annotations

import ast
import contextlib

from ..._source.calls import called, has_call, keyword, name_of_torch, receiver
from ..._source.tree import dotted, parent, source_of, statement_of
from ..analysis.resolver import without_indices
from ..analysis.writing_line import inner_parts
from ..candidate import Candidate
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule

NOT_VALUES = ("shape", "size", "dim", "ndim", "numel", "item", "device", "dtype")
_INPUT_SLOTS = ("self", "input", "mat1")  # in which a layer keeps its own input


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
    statement = statement_of(save)
    if not _saves_own_result(request):
        raise NotApplicable("the op saved an input, not its result")
    if finding.mutation.route == "data":
        raise NoEdit("the op that was done through `.data` would stay hidden from autograd")
    if finding.mutation.site is not None and save in request.write_chain:
        raise NoEdit("the call that saves the result also overwrites it, so a copy would come too late")
    summary = f"Go on with a copy of the result of `{called(save) or source_of(save)}`, which keeps the original."
    if isinstance(statement, ast.Assign) and statement.value is save and isinstance(statement.targets[0], ast.Tuple):
        parts = [part for part in ast.walk(statement.targets[0]) if _holds_tensor(part, request)]
        if not parts:
            raise NoEdit("the op has several results, and it is not known which variable has this one")
        lines = [f"{source_of(part)} = {source_of(part)}.clone()" for part in parts]
        return Candidate(summary, [splices.insert_after(statement, lines)])
    if not isinstance(save, (ast.Call, ast.BinOp)) or isinstance(parent(save), ast.Expr):
        raise NoEdit("nothing takes the op's result on that line")
    if isinstance(parent(save), ast.Subscript):  # it may pick one of several results
        save = parent(save) or save
    elif finding.consumer.slot not in ("result", "tensors"):
        raise NoEdit("the op has several results")
    return Candidate(summary, [splices.call_method(save, "clone()")])


def _saves_own_result(request: FixRequest) -> bool:
    slot, save = request.finding.consumer.slot or "", request.save_chain[0]
    if slot.startswith("result"):
        return True
    if request.finding.kind != "activation" or _operands_holding_tensor(save, request):
        return False
    # A custom Function, and an op with named results, does not tell which of its saves are results.
    statement = statement_of(save)
    targets = statement.targets if isinstance(statement, ast.Assign) and statement.value is save else []
    is_named_otherwise = slot in ("tensors", "output", "values", "U", "S", "Vh", "Q", "R", "L", "eigenvalues")
    return is_named_otherwise and any(_holds_tensor(part, request) for each in targets for part in ast.walk(each))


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
    summary = f"Give the op its own copy of `{source_of(operands[0])}` to keep."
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
    site, is_activation = request.finding.consumer.site, request.finding.kind in ("activation", "input")
    operands = [each for each in operands_of(node) if not isinstance(each, (ast.Constant, ast.UnaryOp))]
    is_plain = (
        site is not None and not site.library and (not site.in_layer or request.finding.consumer.slot in _INPUT_SLOTS)
    )
    if is_activation and is_plain and len(operands) == 1 and node not in request.write_chain[:1]:
        return operands
    raise NotApplicable("the saved tensor is not an operand on any line of yours")


def _operands_holding_tensor(node: ast.AST, request: FixRequest) -> list[ast.expr]:
    found = []
    for operand in operands_of(node):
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


def operands_of(node: ast.AST) -> list[ast.expr]:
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
        start, total = {name: p.clone() for name, p in D.state_dict().items()}, 0
        for scale in (1, 2):
      -     total = total + D(x * scale).sum()
      +     copies = {name: tensor.clone() for name, tensor in D.named_parameters()}
      +     total = total + torch.func.functional_call(D, copies, (x * scale,)).sum()
            D.load_state_dict(start)
        total.backward()
    """),
    Example("y = x @ w @ w\nwith torch.no_grad():\n    w += 1\ny.sum().backward()", declines="layer"),
)
def run_on_copies(request: FixRequest) -> Candidate:
    """For the weights and statistics that a layer saves by itself."""
    finding, old = request.finding, request.old_graph
    if finding.mutation.route == "hooks" or finding.mutation.site is None or old.previous_pass:
        raise NotApplicable("copies of the weights would hide that each pass goes back through an old one")
    chains = [_from_layer_call(number, request) for number in old.spoiled if old.nodes[number].site is not None]
    if not chains:
        raise NotApplicable("it is not a layer that saves the tensor")
    layer_calls = {call for call, *_ in chains}
    calls = dict.fromkeys(call for call, *callers in chains if layer_calls.isdisjoint(callers))
    members = "named_buffers" if finding.kind == "buffer" else "named_parameters"
    changes = [change for call in calls for change in _on_copies(call, members, request)]
    if len({statement_of(call) for call in calls}) < len(calls):
        raise NoEdit("one statement calls several layers")
    effect = "The gradients belong to the values that this forward saw. The copies cost memory until backward."
    return Candidate("Run this forward on copies of its layers' tensors.", changes, effect, last_resort=True)


def _from_layer_call(number: int, request: FixRequest) -> list[ast.AST]:
    """The call of the layer whose own tensor a node saved, and then that call's callers."""
    old = request.old_graph
    node, chain = old.nodes[number], old.chain(number)
    site = old.graph.sites[node.site or 0]
    if site.in_layer and not site.library:
        return chain
    paths = [alias.path for save in request.context.stale_saves if save.node == number for alias in save.aliases]
    is_own_tensor = any(path.rpartition(".")[0] == node.module for path in paths)
    is_called_as_layer = site.function == "forward" and len(chain) > 1 and called(chain[1]) != "forward"
    mutation = request.finding.mutation  # a write that a forward makes would go to the copies, and be lost
    if site.library or mutation.module_type or not (is_own_tensor and is_called_as_layer):
        raise NotApplicable("it is not a layer that saves the tensor")
    return chain[1:]


def _on_copies(call: ast.AST, members: str, request: FixRequest) -> list[Splice]:
    module = name_of_torch(call)
    statement = statement_of(call)
    is_plain = isinstance(call, ast.Call) and not call.keywords and not has_call(call.func)
    if not (isinstance(call, ast.Call) and is_plain and module) or hasattr(statement, "body"):
        raise NoEdit("the layer is not called in a plain way")
    if call in request.write_chain or any(isinstance(each, ast.comprehension) for each in ast.walk(statement)):
        raise NoEdit("the copies could not be made just before the layer's call")
    layer, name = source_of(call.func), splices.unused_name("copies", call)
    arguments = ", ".join(map(source_of, call.args)) + "," * (len(call.args) == 1)
    return [
        splices.insert_before(
            statement, [f"{name} = {{name: tensor.clone() for name, tensor in {layer}.{members}()}}"]
        ),
        splices.replace(call, f"{module}.func.functional_call({layer}, {name}, ({arguments}))"),
    ]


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
        raise NoEdit("the write has several sources")
    return Candidate("Read from a copy.", [splices.call_method(sources[0], "clone()")])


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
    operands = [each for each in operands_of(request.write_chain[0]) if dotted(each) in names]
    if not operands:
        raise NoEdit("the inference tensor is not a variable on that line")
    changes = [splices.call_method(operand, "clone()") for operand in operands]
    return Candidate(f"Use a copy of `{source_of(operands[0])}`, which is an ordinary tensor.", changes)
