"""Fixes for a tensor that a model computes from a parameter once, when it is built."""

from __future__ import annotations

import ast

import torch

from ..._compat import torch_nodes
from ..._source.calls import called, calls_to
from ..._source.dataflow import reads, sets
from ..._source.tree import FUNCTIONS, class_of, document_of, dotted, local_names, scope_of, source_of, statement_of
from ..analysis.definitions import definition, value_of
from ..candidate import Candidate, GraphChange
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
      -         self.shift = 0.1 * nn.Parameter(x + 1).double()
      +         self.shift = nn.Parameter(0.1 * (x + 1).double())
            def forward(self, x):
                return x + self.shift
        model = Shifted()
        for _ in range(2):
            model(x).sum().backward()
    """),
    Example(
        """
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
                raw = nn.Parameter(x); self.shift = raw * 0.1
            def forward(self, x):
                return x + self.shift
        model = Shifted()
        for _ in range(2):
            model(x).sum().backward()
        """,
        declines="`self.shift`",
    ),
    Example(
        """
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.spread = nn.Parameter(x).exp()
            def forward(self, x):
                return x * self.spread
        model = Scaled()
        for _ in range(2):
            model(x).sum().backward()
        """,
        declines="`exp`",
    ),
)
def wrap_result(request: FixRequest) -> Candidate:
    maker, old = request.finding.tensor.maker, request.old_graph
    name, assignment = _assignment(maker, request)
    for node in (old.nodes[number] for number in old.behind([] if maker is None else [maker])):
        if torch_nodes.limits_its_result(node.name):
            op = torch_nodes.op_of(node.name).lower()
            raise NoEdit(f"`{op}` keeps `{name}` in a range, and a parameter could leave that range in training")
    value = value_of(name, assignment)
    return Candidate(
        f"Compute `{name}` inside `nn.Parameter(...)`.",
        [inside_parameter(name, value)],
        f"`{name}` starts from the same values, and becomes a parameter that an optimizer can train.",
        GraphChange(restored=[request.finding.tensor.label or name]),
    )


@rule(
    Example("""
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
                self.log = nn.Parameter(x); self.shift = self.log.exp()
            def forward(self, x):
      +         self.shift = self.log.exp()
                return x + self.shift
        model = Shifted()
        for _ in range(2):
            model(x).sum().backward()
    """),
    Example(
        """
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
                self.log = nn.Parameter(x); self.shift = self.log * torch.rand(4)
            def forward(self, x):
                return x + self.shift
        model = Shifted()
        for _ in range(2):
            model(x).sum().backward()
        """,
        declines="again",
    ),
)
def compute_when_used(request: FixRequest) -> Candidate:
    """For `self.std = self.log_std.exp()` in `__init__`."""
    old = request.old_graph
    made = {source for _, source in old.handovers}
    if len(made) != 1 or old.previous_pass is None or old.carried:
        raise NotApplicable("it is not one value from before the loop")
    try:
        name, assignment = _assignment(made.pop(), request)
    except NoEdit as unknown:
        raise NotApplicable("no constructor was seen to make the old value") from unknown
    constructor, owner = scope_of(assignment), class_of(assignment)
    if owner is None or getattr(constructor, "name", None) != "__init__" or not name.startswith("self."):
        raise NotApplicable("no constructor made the old value")
    value = value_of(name, assignment)
    if not _can_run_again(value, name, constructor):
        raise NoEdit(f"the line that sets `{name}` is not safe to run again")
    methods = [each for each in owner.body if isinstance(each, FUNCTIONS) and each is not constructor]
    users = []
    for method in methods:
        users += [statement for statement in method.body if name in reads(statement)][:1]
    if not users:
        raise NoEdit(f"no method of `{owner.name}` uses `{name}`")
    changes = [splices.insert_before(user, [f"{name} = {source_of(value)}"]) for user in users]
    change = GraphChange("the value computed again", rescheduled=old.leaves & old.behind(old.tainted))
    return Candidate(
        f"Compute `{name}` each time that it is used.", changes, f"`{name}` then uses the latest weights.", change
    )


def inside_parameter(name: str, value: ast.expr) -> splices.Splice:
    """The edit that moves the ops around a call of `nn.Parameter` into its argument."""
    calls = calls_to([value], torch.nn.Parameter)
    if len(calls) != 1 or not calls[0].args:
        raise NoEdit(f"the line that sets `{name}` does not call `nn.Parameter` itself")
    (call,), document = calls, document_of(value)
    data = call.args[0]
    options: list[ast.AST] = [*call.args[1:], *call.keywords]
    (start, end), (call_start, call_end) = document.span(value), document.span(call)
    computed = document.text[start:call_start] + splices.bracketed(data) + document.text[call_end:end]
    wrapped = f"{source_of(call.func)}({', '.join([computed, *map(source_of, options)])})"
    return splices.replace(value, wrapped)


def _can_run_again(value: ast.expr, name: str, constructor: ast.AST) -> bool:
    """Whether any method could compute the value, and get the same from the same parameters."""
    out_of_reach = (local_names(constructor) - {"self"}) | {name}
    calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)]
    return not reads(value) & out_of_reach and all(map(_is_pure, calls))


def _is_pure(call: ast.Call) -> bool:
    """Whether it computes something from the model's own tensors, and draws no random numbers."""
    return "self" in reads(call) and not called(call).endswith("_like")


def _assignment(number: int | None, request: FixRequest) -> tuple[str, ast.Assign]:
    """What the code that made the tensor calls it, and the statement that did."""
    for node in request.old_graph.chain(number)[:1] if number is not None else ():
        statement = statement_of(node)
        if isinstance(statement, ast.Assign) and (name := dotted(statement.targets[0])):
            return name, statement
    # It was made before the check began, so the class of its owner has to tell.
    backward = request.backward_chain[-1]
    for holder in (each for each in request.context.holders if number in each.nodes):
        path = holder.reference.path
        if not holder.owners:
            return path, definition(path, backward, request.workspace)
        length, class_names = holder.owners[-1]
        name = f"self{path[length:]}"
        for document in request.workspace.sharing_globals(document_of(backward)):
            for node in ast.walk(document.tree):
                if isinstance(node, ast.ClassDef) and node.name in class_names and name in sets(node):
                    return name, definition(name, node.body[0], request.workspace)
    raise NoEdit("the line that makes the parameter was not found")
