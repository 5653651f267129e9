"""The fix for `nn.Parameter(...) * 0.1`, which keeps the product and loses the parameter."""

from __future__ import annotations

import ast

import torch

from ..code import splices
from ..code.documents import NoEdit
from ..code.imports import calls_to
from ..code.syntax import document_of, dotted, source_of, statement_of
from ..code.variables import definition, sets, value_of
from ..request import FixRequest
from ..rule import Candidate, Example, GraphChange, rule

_MODEL = """
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
                {}
            def forward(self, x):
                return x + self.shift
        model = Shifted()
        for _ in range(2):
            model(x).sum().backward()
"""


@rule(
    Example(
        _MODEL.format("self.shift = 0.1 * nn.Parameter(x + 1).double()"),
        adds="self.shift = nn.Parameter(0.1 * (x + 1).double())",
    ),
    Example(_MODEL.format("raw = nn.Parameter(x); self.shift = raw * 0.1"), declines="`self.shift`"),
)
def wrap_result(request: FixRequest) -> Candidate:
    name, assignment = _assignment(request)
    value = value_of(name, assignment)
    calls = calls_to([value], torch.nn.Parameter)
    if len(calls) != 1 or not calls[0].args:
        raise NoEdit(f"the line that sets `{name}` does not call `nn.Parameter` itself")
    (call,), document = calls, document_of(value)
    data = call.args[0]
    options: list[ast.AST] = [*call.args[1:], *call.keywords]
    (start, end), (call_start, call_end) = document.span(value), document.span(call)
    computed = document.text[start:call_start] + splices.bracketed(data) + document.text[call_end:end]
    wrapped = f"{source_of(call.func)}({', '.join([computed, *map(source_of, options)])})"
    return Candidate(
        f"Compute `{name}` inside `{source_of(call.func)}(...)`.",
        [splices.replace(value, wrapped)],
        "It starts from the same values, and is now a parameter that an optimizer can train.",
        GraphChange(restored=[request.finding.tensor.label or name]),
    )


def _assignment(request: FixRequest) -> tuple[str, ast.Assign]:
    """What the code that made the tensor calls it, and the statement that did."""
    number = request.finding.tensor.maker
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
