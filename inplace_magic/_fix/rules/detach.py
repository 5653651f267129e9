"""Cuts the old graph off where the failing loss takes a value from it."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import replace

from ..._facts import Holder
from ..._source.dataflow import feeding, sets
from ..._source.tree import contains, statement_of
from ..analysis.detaching import detaching, quoted
from ..analysis.handovers import holder_named, operands_from, reads_of_value, values_crossing, variables_holding
from ..analysis.old_graph import Edge
from ..candidate import DETACH, Candidate, GraphChange
from ..editing import splices
from ..judge import require_harmless
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
        data = nn.Linear(4, 4)(x)
        for i in range(2):
      -     net(data[i]).sum().backward()
      +     net(data[i].detach()).sum().backward()
            opt.step()
    """),
    Example("""
        def flat(t):
            return net(t.view(-1, 4))
        batch = {'features': D(x)}
        for _ in range(2):
      -     flat(batch['features']).sum().backward()
      +     flat(batch['features'].detach()).sum().backward()
            opt.step()
    """),
    Example("""
        fake = G(x)
      - D(fake).mean().backward(retain_graph=True)
      + D(fake).mean().backward()
        opt_g.step()
      - loss = D(fake).mean() - D(x).mean()
      + loss = D(fake.detach()).mean() - D(x).mean()
        loss.backward()
        opt_d.step()
    """),
    Example("""
        advantage = 1 - D(x)
      - critic_loss, actor_loss = advantage.square().mean(), (G(x) * advantage).mean()
      - critic_loss.backward(retain_graph=True)
      + critic_loss, actor_loss = advantage.square().mean(), (G(x) * advantage.detach()).mean()
      + critic_loss.backward()
        opt_d.step()
        actor_loss.backward()
        opt_g.step()
    """),
    Example(
        "score = D(G(x)).mean()\nscore.backward(retain_graph=True)\nopt_d.step()\n(1 - score).backward()\nopt_g.step()",
        declines="learn",
    ),
)
def detach_constant(request: FixRequest) -> Candidate:
    """For a value behind which there is nothing that this loss trains."""
    cut = _edges_to_constants(request)
    with contextlib.suppress(NoEdit):  # no expression stands for the argument
        return _detach_for_later_loss(_at_arguments(cut, request), request)
    return _detach_for_later_loss(cut, request)


def _constants(request: FixRequest) -> set[int]:
    """The nodes that lead to a spoiled one, and to no learner."""
    old = request.old_graph
    return old.computed_from(old.spoiled) - request.training.learning


def _edges_to_constants(request: FixRequest) -> list[Edge]:
    """Where a node that leads to a learner takes one of the constants."""
    old, learning = request.old_graph, request.training.learning
    cut = [(user, source) for source in sorted(_constants(request)) for user in old.users[source] if user in learning]
    if old.earlier_backward is None or old.spoiled & learning or not cut:
        raise NotApplicable("this loss must learn through the old value")
    return cut


def _at_arguments(cut: list[Edge], request: FixRequest) -> list[Edge]:
    """The cut, with each edge that lies within one call moved back to where the call takes its argument.

    A model may reshape its input before any weight meets it, and a `.detach()` in there would reach its other callers.
    """
    old, constants = request.old_graph, _constants(request)
    edges, outside = list(cut), []
    for user, source in edges:  # it grows as we go
        call = old.finished_call(source)
        if call is not None and call is old.finished_call(user) and source not in old.tainted:
            further = [(source, each) for each in old.nodes[source].inputs if each in constants]
            edges += [edge for edge in further if edge not in edges]
        else:
            outside.append((user, source))
    return outside


@rule(
    Example("""
        moves, optimizers = [G(x), net(x)], [opt_g, opt]
        for i in range(2):
      -     joint = torch.cat(moves)
      +     joint = torch.cat([t if n == i else t.detach() for n, t in enumerate(moves)])
            D(joint).sum().backward(retain_graph=True)
            optimizers[i].step()
    """),
    Example(
        """
        moves, optimizers = [G(x), net(x)], [opt_g, opt]
        joint = torch.cat(moves)
        for i in range(2):
            D(joint).sum().backward(retain_graph=True)
            optimizers[i].step()
        """,
        declines="before the loop",
    ),
)
def detach_others(request: FixRequest) -> Candidate:
    """For a list with one result for each agent, in a loop that trains one agent in each pass."""
    cut, loop = _edges_to_constants(request), request.old_graph.loop
    user, source = cut[0]
    uses = operands_from(source, user, request)
    holder = holder_named(uses[0], request)
    if holder is None or holder.nesting != ("list",) or any(made not in holder.nodes for _, made in cut):
        raise NotApplicable("the old values are not the entries of one list")
    if not isinstance(loop, ast.For) or not all(contains(loop, use) for use in uses):
        raise NotApplicable("the entries are joined before the loop, once for all agents")
    name, index = holder.reference.path, _index_of_trained_entry(holder, loop, request)
    others = f"[t if n == {index} else t.detach() for n, t in enumerate({name})]"
    return Candidate(
        f"Detach each entry of `{name}`, except the entry that this iteration trains.",
        [splices.replace(use, others) for use in uses],
        "Each loss then trains only its own model. The results of the other models are constants.",
        GraphChange(DETACH, cut=cut, spares_other_passes=True),
    )


def _index_of_trained_entry(results: Holder, loop: ast.For, request: FixRequest) -> str:
    """The loop's variable whose value is the position of the one result that this pass trains."""
    entries = sorted(results.nodes, key=request.old_graph.tick)
    trained = [str(position) for position, number in enumerate(entries) if number in request.training.learning]
    names = [name for _, name, value in request.context.indices if name in sets(loop.target) and [value] == trained]
    if len(names) != 1 or names[0] in ("n", "t"):  # the edit uses those two itself
        raise NotApplicable("no loop variable picks the entry that this pass trains")
    return names[0]


@rule(
    Example("""
        target = net(-x)
        for _ in range(2):
      -     F.mse_loss(net(x), target).backward()
      +     F.mse_loss(net(x), target.detach()).backward()
            opt.step()
    """),
    Example(
        "u = net(-x)\nfor _ in range(2):\n    (net(x).sum() + (u - 1).square().sum()).backward()\n    opt.step()",
        declines="term of the loss",
    ),
)
def detach_target(request: FixRequest) -> Candidate:
    """For an old result that the loss only measures new ones against."""
    old, finding = request.old_graph, request.finding
    has_update = old.steps or finding.kind == "stale_parameter" or finding.stepped_between
    if not (old.handovers and has_update and old.earlier_backward) or old.carried:
        raise NotApplicable("the loss itself is from before the update")
    candidate = _detach_for_later_loss(old.handovers, request)
    return replace(candidate, last_resort=not request.training.is_only_a_target(old.handovers))


def _detach_for_later_loss(cut: list[Edge], request: FixRequest) -> Candidate:
    change = GraphChange(DETACH, cut=cut)
    require_harmless(change, request)  # the harm is worth telling even where no line could take the edit
    values = values_crossing(cut, request)
    effect = f"This loss then treats {quoted(values)} as a constant."
    return detaching(values, "where the later loss uses it", effect, change, request)


@rule(
    Example("""
        fake = G(x)
      - d_loss = D(fake).mean() - D(x).mean()
      + d_loss = D(fake.detach()).mean() - D(x).mean()
        d_loss.backward()
        opt_d.step()
        opt_g.zero_grad()
        (-D(fake).mean()).backward()
        opt_g.step()
    """),
    Example("""
        pair = G(x), G(-x)
      - D(torch.cat(pair)).mean().backward()
      + D(torch.cat(tuple(t.detach() for t in pair))).mean().backward()
        opt_d.step()
        opt_g.zero_grad()
        (-D(torch.cat(pair)).mean()).backward()
        opt_g.step()
    """),
    Example("z = G(x)\nz.sum().backward()\nopt_g.step()\nD(z).sum().backward()\nopt_g.step()", declines="no gradient"),
)
def detach_for_earlier_loss(request: FixRequest) -> Candidate:
    """For an earlier loss that went through a graph which it does not train, as a discriminator's does."""
    old, optimizers = request.old_graph, request.context.optimizers
    stepped = [optimizers[step.optimizer] for step in old.steps if step.optimizer is not None]
    if old.previous_pass or not stepped or not old.handovers:
        raise NotApplicable("no step shows what the earlier loss was for")
    shared = [made for made in sorted(old.spoiled) if not old.spoiled.issuperset(old.users[made])]
    change = GraphChange(DETACH, earlier_stops_at=shared)
    require_harmless(change, request)
    values = [use for made in shared for use in _uses_by_earlier_loss(made, request)]
    if not values:
        raise NoEdit("the line on which the earlier loss uses the shared result was not found")
    effect = (
        f"The first loss then treats {quoted(values)} as a constant. "
        "Its optimizer never used the gradients that this removes."
    )
    candidate = detaching(values, "where the first loss uses it", effect, change, request)
    # Two heads on one trunk: nothing clears what the first loss gave the trunk, so the trunk is meant to keep it.
    trunk_has_gradients = bool(old.behind(shared) & request.training.learners & request.context.with_gradient)
    has_own_head = not any(optimizer.leaves for optimizer in stepped)
    return replace(candidate, last_resort=trunk_has_gradients and has_own_head)


def _uses_by_earlier_loss(made: int, request: FixRequest) -> list[ast.expr]:
    """Where the statements that compute only the earlier loss read this node's result."""
    old = request.old_graph
    of_later_loss = old.statements(number for number in old.ops if number not in old.spoiled)
    left_alone = of_later_loss | old.statements([made])
    for node in request.write_chain:
        statements = [each for each in feeding(statement_of(node)) if each not in left_alone]
        found = [
            use
            for statement in statements
            for name in variables_holding(made, statement, request)
            for use in reads_of_value(name, statement)
        ]
        if found:
            return found
    return []
