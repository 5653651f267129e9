"""Fixes for an optimizer that steps between a forward and its backward."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._facts import OptimizerInfo
from ..._source.calls import called, calls_in, receiver
from ..._source.dataflow import reads, sets
from ..._source.tree import between, contains, following, source_of, statement_of
from ..candidate import Candidate, GraphChange, listed
from ..editing import splices
from ..editing.extraction import Extraction, extract
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule
from .backward_inputs import has_inputs, with_inputs
from .order import in_order


@rule(
    Example("""
        score = D(G(x)).mean()
        d_loss, g_loss = score - D(x).mean(), 1 - score
        if d_loss is not None:
            d_loss.backward(retain_graph=True)
      + opt_g.zero_grad()
      + g_loss.backward(inputs=list(G.parameters()))
      + if d_loss is not None:
            opt_d.step()
      - opt_g.zero_grad()
      - g_loss.backward()
        opt_g.step()
    """),
    Example("""
        score = D(G(x)).mean()
        d_loss, g_loss = score - D(x).mean(), 1 - score
        def update(optimizer, loss):
            optimizer.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward(retain_graph=True, inputs=[p for group in optimizer.param_groups for p in group["params"]])
            optimizer.step()
      - update(opt_d, d_loss)
      + opt_d.zero_grad()
      + d_loss.backward(retain_graph=True)
        update(opt_g, g_loss)
      + opt_d.step()
    """),
    Example(
        """
        score = D(G(x)).mean()
        d_loss, g_loss = score - D(x).mean(), 1 - score
        def reset():
            opt_d.zero_grad()
            opt_g.zero_grad()
        d_loss.backward(retain_graph=True)
        opt_d.step()
        reset()
        g_loss.backward()
        opt_g.step()
        """,
        declines="cleared",
    ),
    Example(
        "a, b = net(x).sum(), net(-x).sum()\na.backward()\nopt.step()\nb.backward()\nopt.step()",
        declines="both losses",
    ),
)
def delay_step(request: FixRequest) -> Candidate:
    old, training = request.old_graph, request.training
    stepped = _stepped(request)
    if any(optimizer.leaves & training.learners for optimizer in stepped) or request.finding.mutation.shared_with:
        raise NoEdit("both losses train the parameters that the step changed")
    updated = {leaf for optimizer in stepped for leaf in optimizer.leaves}
    if any(user not in old.old for leaf in updated for user in old.users[leaf]):
        raise NoEdit("this loss also uses the updated weights")
    if not old.spoiled & training.learning:
        raise NotApplicable("this loss has no need of the old graph")
    moves = _moves(request, stepped)
    if any(optimizer.is_cleared for optimizer in stepped) and not moves.ends_a_leak:
        raise NoEdit("the step's gradients are cleared before the later `backward()`")
    lines = [line for move in moves.extractions for line in move.lines]
    changes = [change for move in moves.extractions for change in move.splices]
    changes.append(splices.insert_after(moves.backward, lines))
    loss = f"`{request.finding.backward.loss}`" if request.finding.backward.loss else "the second loss"
    effect = "Both losses then use the weights from before the update."
    if not has_inputs(request):
        changes.append(with_inputs(request))
        effect += f" The added `inputs=` lists the only parameters that {loss} trains."
    names = listed([request.resolver.spelling(each.references, moves.backward) or "the optimizer" for each in stepped])
    change = GraphChange("`inputs=`", is_limited=True, rescheduled=updated if moves.ends_a_leak else ())
    return Candidate(f"Move the `step()` of {names} after the `backward()` of {loss}.", changes, effect, change)


def _stepped(request: FixRequest) -> list[OptimizerInfo]:
    """The optimizers whose steps have spoiled the graph."""
    old, optimizers = request.old_graph, request.context.optimizers
    if not old.spoiling_steps or old.previous_pass:
        raise NotApplicable("the step does not come between two losses of one pass")
    numbers = [step.optimizer for step in old.spoiling_steps if step.optimizer is not None]
    repeats = [step for step in old.steps if step.optimizer in numbers]
    if not numbers or len(repeats) > len(set(numbers)):
        raise NoEdit("an optimizer steps twice before this `backward()`")
    return [optimizers[number] for number in numbers]


class _Moves:
    """The statements to take out from before the backward."""

    def __init__(self, backward: ast.stmt) -> None:
        self.backward = backward
        self.extractions: list[Extraction] = []
        # Gradients that are cleared only after the step would have kept what the second loss leaked into them.
        self.ends_a_leak = False


def _moves(request: FixRequest, stepped: Sequence[OptimizerInfo]) -> _Moves:
    chains = [request.workspace.chain(step.site) for step in request.old_graph.spoiling_steps]
    parts = [in_order(chain, request.backward_chain) for chain in chains]
    backward = parts[0][1]
    if any(later is not backward for _, later in parts):
        raise NoEdit("the `step()` calls are in different blocks")
    backwards = [
        node for call in request.context.backwards[:-1] if call.site for node in request.workspace.chain(call.site)
    ]
    moves, taken = _Moves(backward), set[ast.stmt]()

    def is_companion(statement: ast.stmt, step: ast.stmt) -> bool:
        return _goes_with_step(statement, step, stepped, request) and not any(contains(statement, n) for n in backwards)

    for chain, (top, _) in zip(chains, parts, strict=True):
        if top in taken:
            continue
        extraction = extract(chain, top, backwards, is_companion, backward, request.workspace)
        moves.extractions.append(extraction)
        taken |= {top, *extraction.statements}
        moves.ends_a_leak |= bool(calls_in(extraction.statements, "zero_grad"))
    for statement in between(parts[0][0], backward):
        if statement not in taken and _disturbs(statement, stepped, request):
            raise NoEdit(f"line {statement.lineno} relies on the step, or clears its gradients")
    # A scaler is updated once for all the steps before it.
    repeated = {source_of(statement) for statement in following(backward)}
    for extraction in moves.extractions:
        extraction.lines[:] = [
            line for line in extraction.lines if not (line.endswith(".update()") and line in repeated)
        ]
    return moves


def _expressions(statement: ast.stmt) -> list[ast.AST]:
    return [node for node in ast.walk(statement) if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript))]


def _mentions(statement: ast.stmt, optimizer: OptimizerInfo, request: FixRequest) -> bool:
    own = (*optimizer.references, *optimizer.companions)
    return any(request.resolver.denotes(node, own) for node in _expressions(statement))


def _goes_with_step(statement: ast.stmt, step: ast.stmt, stepped: Sequence[OptimizerInfo], request: FixRequest) -> bool:
    """Whether it only finishes the update: clearing the gradients, a scheduler's step, clipping the weights."""
    old = request.old_graph
    others = [optimizer for optimizer in request.context.optimizers if optimizer not in stepped]
    if statement in old.statements(old.ops) or any(_mentions(statement, other, request) for other in others):
        return False
    if isinstance(statement, (ast.Assign, ast.AugAssign, ast.Return)):
        return False
    helpers = {source_of(each) for call in calls_in([step], "step") if (each := receiver(call))}  # such as a scaler
    is_helpers = any(
        source_of(receiver(call) or call) in helpers for call in calls_in([statement], "update", "zero_grad")
    )
    return is_helpers or any(_mentions(statement, optimizer, request) for optimizer in stepped)


def _disturbs(statement: ast.stmt, stepped: Sequence[OptimizerInfo], request: FixRequest) -> bool:
    calls = calls_in([statement], "zero_grad", "step", "load_state_dict")
    return any(request.training.is_called_on(optimizer, call) for call in calls for optimizer in stepped)


@rule(
    Example("""
        a, b = net(x).sum(), net(-x).sum()
        a.backward()
      - opt.step()
        b.backward()
        opt.step()
    """),
    Example(
        """
        score = D(G(x)).mean()
        d_loss, g_loss = score - D(x).mean(), 1 - score
        d_loss.backward(retain_graph=True)
        opt_d.step()
        g_loss.backward()
        opt_g.step()
        """,
        declines="different",
    ),
)
def step_once(request: FixRequest) -> Candidate:
    """For two losses that train the same optimizer."""
    if request.finding.kind == "freed_graph":
        raise NotApplicable("the graph would still be freed")
    stepped = _stepped(request)
    if stepped != [step.optimizer for step in request.training.next_steps if step.expression]:
        raise NotApplicable("the two losses are for different optimizers")
    step, backward = in_order(request.write_chain, request.backward_chain)
    if statement_of(request.write_chain[0]) is not step or len(stepped) > 1 or sets(step):
        raise NoEdit("`step()` is not on a line of its own in the block of `backward()`")
    (optimizer,) = stepped
    clearing = _clearing_between(step, backward, optimizer, request)
    is_new_sum = bool(clearing) or request.old_graph.is_same_loss
    return Candidate(
        "Call `step()` once, after both backward passes.",
        [splices.remove(statement) for statement in (step, *clearing)],
        "The gradients of the two losses add up. The weights get one update instead of two.",
        GraphChange("one step for both", adds_to_earlier=is_new_sum, rescheduled=optimizer.leaves),
        last_resort=optimizer.is_cleared,  # then each step is meant to have gradients of its own
    )


def _clearing_between(
    step: ast.stmt, backward: ast.stmt, optimizer: OptimizerInfo, request: FixRequest
) -> list[ast.stmt]:
    """The plain calls of `zero_grad` between the two. Declines where something else may clear the gradients."""
    passed = between(step, backward)
    clearing: list[ast.stmt] = [
        each for each in passed if isinstance(each, ast.Expr) and called(each.value) == "zero_grad"
    ]
    others = [each for each in passed if each not in clearing]
    is_cleared_in_sight = calls_in(others, "zero_grad", "update") or calls_in([backward], "zero_grad")
    is_cleared_out_of_sight = optimizer.is_cleared and not clearing
    is_in_helper = statement_of(request.backward_chain[0]) is not backward
    if is_cleared_in_sight or is_cleared_out_of_sight or is_in_helper:
        raise NoEdit("something between the two losses clears the gradients")
    return clearing


@rule(
    Example("""
        for _ in range(2):
            loss = net(x).sum()
      -     opt.step()
            opt.zero_grad()
            loss.backward()
      +     opt.step()
    """),
    Example(
        """
        score = D(G(x)).mean()
        d_loss, g_loss = score - D(x).mean(), 1 - score
        d_loss.backward(retain_graph=True)
        opt_d.step()
        g_loss.backward()
        opt_g.step()
        """,
        declines="own backward",
    ),
)
def step_after_backward(request: FixRequest) -> Candidate:
    """For a step that stands before the backward whose gradients it is meant to use."""
    old, stepped = request.old_graph, _stepped(request)
    has_later_step = any(step.expression and step.optimizer in stepped for step in request.training.next_steps)
    if has_later_step or len(stepped) > 1 or not stepped[0].leaves <= request.training.learners:
        raise NotApplicable("the step has had its own backward")
    if old.backwards_since(old.tick(request.finding.path[-1])) and not _is_only_for(stepped[0], request):
        raise NotApplicable("the step has had its own backward")
    chain = request.workspace.chain(old.spoiling_steps[0].site)
    step, backward = in_order(chain, request.backward_chain)
    extraction = extract(chain, step, [], lambda *_: False, backward, request.workspace)
    changes = [*extraction.splices, splices.insert_after(backward, extraction.lines)]
    effect = "The optimizer then uses the gradients of this loss."
    return Candidate("Move `step()` after `backward()`.", changes, effect, GraphChange(rescheduled=stepped[0].leaves))


def _is_only_for(optimizer: OptimizerInfo, request: FixRequest) -> bool:
    """Whether the failing backward's gradients could serve nothing but this optimizer's step."""
    old = request.old_graph
    # A leaf with a path through a model is a weight, which something else may be meant to train.
    has_other_weights = any("." in (old.nodes[leaf].label or "") for leaf in old.leaves - optimizer.leaves)
    later = following(request.backward_chain[0])
    reads_gradients = any(name.endswith(".grad") for name in reads(*later))
    return not (has_other_weights or reads_gradients or optimizer.is_cleared)
