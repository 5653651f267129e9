"""The fix for a weight or a statistic that a layer saves by itself, where no `.clone()` can be placed."""

from __future__ import annotations

import ast

from ..._source.calls import called, has_call, name_of_torch
from ..._source.tree import source_of, statement_of
from ..candidate import Candidate
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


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
    finding, old = request.finding, request.old_graph
    if finding.mutation.route == "hooks" or finding.mutation.site is None or old.previous_pass:
        raise NotApplicable("copies of the weights would hide that each pass goes back through an old one")
    chains = [_from_layer_call(number, request) for number in old.spoiled if old.nodes[number].site is not None]
    if not chains:
        raise NotApplicable("it is not a layer that saves the tensor")
    layer_calls = {call for call, *_ in chains}
    calls = dict.fromkeys(call for call, *callers in chains if layer_calls.isdisjoint(callers))
    members = "named_buffers" if finding.kind == "buffer" else "named_parameters"
    changes = [change for call in calls for change in _call_on_copies(call, members, request)]
    if len({statement_of(call) for call in calls}) < len(calls):
        raise NoEdit("one statement calls several layers")
    effect = "A later change to the layer leaves the copies alone. The copies take memory until `backward()`."
    return Candidate("Run this forward pass on copies of the layer's tensors.", changes, effect, last_resort=True)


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


def _call_on_copies(call: ast.AST, members: str, request: FixRequest) -> list[Splice]:
    """The splices that copy the layer's `members`, and call the layer with the copies."""
    module, statement = name_of_torch(call), statement_of(call)
    if (
        not isinstance(call, ast.Call)
        or call.keywords
        or has_call(call.func)
        or not module
        or hasattr(statement, "body")
    ):
        raise NoEdit("the layer's call is too complex to rewrite")
    is_in_comprehension = any(isinstance(each, ast.comprehension) for each in ast.walk(statement))
    if is_in_comprehension or call in request.write_chain:
        raise NoEdit("the copies could not be made just before the layer's call")
    layer, name = source_of(call.func), splices.unused_name("copies", call)
    copying = f"{name} = {{name: tensor.clone() for name, tensor in {layer}.{members}()}}"
    arguments = ", ".join(map(source_of, call.args))
    if len(call.args) == 1:
        arguments += ","
    return [
        splices.insert_before(statement, [copying]),
        splices.replace(call, f"{module}.func.functional_call({layer}, {name}, ({arguments}))"),
    ]
