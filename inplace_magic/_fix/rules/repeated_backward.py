"""The fix for a loss that is backpropagated twice."""

from __future__ import annotations

import ast

from ..._source.calls import called
from ..._source.tree import FUNCTIONS, enclosing, following, parent, scope_of, statement_of
from ..candidate import Candidate
from ..editing import splices
from ..editing.extraction import statements_naming
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
        loss = net(x).sum()
        loss.backward()  # first
      - loss.backward()
        opt.step()
    """),
    Example("""
        loss = net(x).sum()
        if x is not None:
      -     loss.backward()
      +     pass
        loss.backward()
        opt.step()
    """),
    Example("""
        loss = net(x).sum()
      - loss.backward()
        (loss + w.sum()).backward()
        opt.step()
    """),
    Example(
        """
        loss = net(x).sum()
        loss.backward()
        print(net[0].bias.grad)
        (loss + w.sum()).backward()
        """,
        declines="neither",
    ),
    Example("y = net(x)\ny.sum().backward()\ny.mean().backward()", declines="another loss"),
)
def remove_backward(request: FixRequest) -> Candidate:
    old = request.old_graph
    if old.previous_pass or not request.training.reached_twice:
        raise NotApplicable("the earlier backward was for another loss, or its gradients are gone")
    earlier, later = request.write_chain, request.backward_chain
    effect = "The other call already computes these gradients."
    if old.is_same_loss and _runs_whenever(earlier, later) and (statement := _only_backward(later, earlier, request)):
        return Candidate("Remove the second `backward()` of this loss.", [splices.remove(statement)], effect)
    is_unused = not old.steps and not _reads_gradients(earlier, later)
    if is_unused and _runs_whenever(later, earlier) and (statement := _only_backward(earlier, later, request)):
        return Candidate("Remove the first `backward()` of this loss.", [splices.remove(statement)], effect)
    raise NoEdit("`backward()` is called twice for the same loss, and neither call is safe to remove")


def _own_part(chain: list[ast.AST], other: list[ast.AST]) -> list[ast.AST]:
    """The calls that lead to one backward and not to the other, innermost first."""
    return [node for node in chain if node not in other]


def _runs_whenever(chain: list[ast.AST], other: list[ast.AST]) -> bool:
    """Whether no `if` or loop stands around this backward that does not stand around the other too."""
    shared = {statement for node in other for statement in _branches(node)}
    return all(_branches(node) <= shared for node in _own_part(chain, other))


def _branches(node: ast.AST) -> set[ast.stmt]:
    return {each for each in enclosing(node) if isinstance(each, (ast.If, ast.For, ast.While, ast.Match))}


def _only_backward(chain: list[ast.AST], other: list[ast.AST], request: FixRequest) -> ast.stmt | None:
    """The statement that runs this backward, does nothing else, and serves no other caller."""
    own = _own_part(chain, other)
    if not own or not isinstance(parent(own[0]), ast.Expr) or not called(chain[0]).endswith("backward"):
        return None
    for inner in chain[: chain.index(own[0])]:  # in the helpers that both calls go through
        if getattr(scope_of(inner), "body", [])[-1:] != [statement_of(inner)] or _has_other_calls(inner):
            return None
    function = scope_of(own[0])
    is_helper = isinstance(function, FUNCTIONS) and function not in map(scope_of, other)
    if is_helper and isinstance(function, FUNCTIONS) and len(statements_naming(function, request.workspace)) > 1:
        return None
    return statement_of(own[0])


def _has_other_calls(call: ast.AST) -> bool:
    """Whether its function calls anything outside this call's statement."""
    calls = [node for node in ast.walk(scope_of(call)) if isinstance(node, ast.Call)]
    return any(statement_of(node) is not statement_of(call) for node in calls)


def _reads_gradients(earlier: list[ast.AST], later: list[ast.AST]) -> bool:
    """Whether the code between the two calls reads or clips what the first one left."""
    afterwards = {statement for node in later for statement in following(node)}
    passed = [each for node in _own_part(earlier, later) for each in following(node) if each not in afterwards]
    nodes = [node for statement in passed for node in ast.walk(statement)]
    return any(getattr(node, "attr", None) == "grad" or "clip_grad" in called(node) for node in nodes)
