"""Cuts the old graph off where the failing loss takes a value from it."""

from __future__ import annotations

import ast

from ..._source.dataflow import feeding, sets
from ..._source.tree import contains, dotted, source_of, statement_of
from ..analysis.handovers import detach_edges, is_one_tensor, operands_from, reads_of_value, variables_holding
from ..analysis.old_graph import Edge
from ..analysis.retained_graph import needless_retain_graph
from ..candidate import DETACH, Candidate, GraphChange, listed
from ..editing import splices
from ..judge import require_harmless
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
      - data = nn.Linear(4, 4)(x)
      + data = nn.Linear(4, 4)(x).detach()
        for i in range(2):
            net(data[i]).sum().backward()
            opt.step()
    """),
    Example("z = G(x)\nfor _ in range(2):\n    D(z).sum().backward()\n    opt_d.step()", declines="trains"),
)
def detach_data(request: FixRequest) -> Candidate:
    """For data that came out of preprocessing with a graph."""
    old, optimizers = request.old_graph, request.context.optimizers
    trained = {leaf for optimizer in optimizers for leaf in optimizer.leaves}
    if request.finding.kind != "freed_graph" or not old.previous_pass or old.carried:
        raise NotApplicable("the old graph was not built once, before a loop")
    if not trained or trained & old.behind(old.tainted):
        raise NotApplicable("an optimizer trains what computed the old value")
    # The loop may have cut the data into batches first, so go back to what was made before it.
    makers = {made: _outermost_making(made, request) for _, made in old.handovers}
    expressions = list(dict.fromkeys(makers.values()))
    changes = [splices.call_method(expression, "detach()") for expression in expressions]
    names = [name for each in expressions for name in sorted(sets(statement_of(each)))]
    summary = f"Detach {listed(names) if names else 'the data'} once, where it is made."
    effect = "It is data: no optimizer holds the tensors that its graph leads to."
    tidying = needless_retain_graph(request, old.behind(old.graph.roots, old.handovers))
    return Candidate(summary, changes, effect, GraphChange(DETACH, cut=old.handovers), tidying)


def _outermost_making(number: int, request: FixRequest) -> ast.expr:
    """The expression before the loop whose value is this node's one result."""
    old = request.old_graph
    while old.chain(number) and old.loop and any(contains(old.loop, node) for node in old.chain(number)):
        sources = [each for each in old.nodes[number].inputs if each not in old.leaves]
        if len(sources) != 1:
            raise NoEdit("the data comes from several places")
        number = sources[0]
    expression = next(iter(old.chain(number)), None)
    newer = {old.nodes[each].site: each for each in old.ops if each not in old.old}
    if any(expression in old.chain(each) for each in newer.values()):
        raise NotApplicable("the loop runs the same line, and needs its graph")
    holders = [holder for holder in request.context.holders if number in holder.nodes]
    if (
        not isinstance(expression, ast.expr)
        or not is_one_tensor(expression)
        or any(each.nesting for each in holders if each.reference.path in sets(statement_of(expression)))
    ):
        raise NoEdit("the line that made the data was not observed, or makes several tensors")
    return expression


@rule(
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
    old = request.old_graph
    cut = _edges_to_constants(request)
    changes, names = detach_edges(cut, request)
    effect = f"This loss takes {listed(names)} as a constant."
    tidying = needless_retain_graph(request, old.behind(old.graph.roots, cut))
    summary = f"Detach {listed(names)} where the later loss uses it."
    return Candidate(summary, changes, effect, GraphChange(DETACH, cut=cut), tidying)


def _edges_to_constants(request: FixRequest) -> list[Edge]:
    """Where a value that leads to a spoiled node, and to no learner, meets one that learns."""
    old, learning = request.old_graph, request.training.learning
    blocked = old.computed_from(old.spoiled) - learning
    cut = [(user, source) for source in sorted(blocked) for user in old.users[source] if user in learning]
    if old.earlier_backward is None or old.spoiled & learning or not cut:
        raise NotApplicable("this loss must learn through the old value")
    return cut


@rule(
    Example("""
        moves, optimizers = [G(x), net(x)], [opt_g, opt]
        for i in range(2):
      -     joint = torch.cat(moves)
      +     joint = torch.cat([t if n == i else t.detach() for n, t in enumerate(moves)])
            D(joint).sum().backward(retain_graph=True)
            optimizers[i].step()
    """),
)
def detach_others(request: FixRequest) -> Candidate:
    """For a list with one result for each agent, in a loop that trains one agent in each pass."""
    old, training = request.old_graph, request.training
    cut = _edges_to_constants(request)
    user, source = cut[0]
    lists = operands_from(source, user, request)
    holder = next((each for each in request.context.holders if each.reference.path == source_of(lists[0])), None)
    if holder is None or holder.nesting != ("list",) or {made for _, made in cut} - holder.nodes:
        raise NotApplicable("the old values are not the entries of one list")
    own = [
        str(position)
        for position, number in enumerate(sorted(holder.nodes, key=old.tick))
        if number in training.learning
    ]
    loop_variables = sets(old.loop.target) if isinstance(old.loop, ast.For) else set()
    indices = [name for _, name, value in request.context.indices if name in loop_variables and [value] == own]
    if len(indices) != 1 or indices[0] in ("n", "t"):
        raise NotApplicable("no loop variable picks the entry that this pass trains")
    others = f"[t if n == {indices[0]} else t.detach() for n, t in enumerate({holder.reference.path})]"
    effect = "Each loss then trains only its own model, and takes the results of the others as given."
    summary = f"Detach all of `{holder.reference.path}` but the one that this pass trains."
    change = GraphChange(DETACH, cut=cut, spares_other_passes=True)
    return Candidate(summary, [splices.replace(use, others) for use in lists], effect, change)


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
    old, training = request.old_graph, request.training
    cut = old.handovers
    has_update = old.steps or request.finding.kind == "stale_parameter" or request.finding.stepped_between
    if not (cut and has_update and old.earlier_backward) or old.carried:
        raise NotApplicable("the loss itself is from before the update")
    change = GraphChange(DETACH, cut=cut)
    require_harmless(change, request)  # the harm is worth telling even where no line could take the edit
    changes, names = detach_edges(cut, request)
    return Candidate(
        f"Detach {listed(names)} where the later loss uses it.",
        changes,
        f"This loss treats {listed(names)} as a constant.",
        change,
        tidying=needless_retain_graph(request, old.behind(old.graph.roots, cut)),
        last_resort=not training.is_only_a_target(cut),
    )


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
    Example("z = G(x)\nz.sum().backward()\nopt_g.step()\nD(z).sum().backward()\nopt_g.step()", declines="trains"),
)
def detach_for_earlier_loss(request: FixRequest) -> Candidate:
    """The earlier loss went through a graph that it does not train, as a discriminator's does without `.detach()`."""
    old, optimizers = request.old_graph, request.context.optimizers
    stepped = [optimizers[step.optimizer] for step in old.steps if step.optimizer is not None]
    if old.previous_pass or not stepped or not old.handovers:
        raise NotApplicable("no step shows what the earlier loss was for")
    if request.training.stepped_by(old.steps) & old.behind(old.spoiled):
        raise NotApplicable("the earlier loss trains what computed the shared value")
    shared = _last_shared(request)
    changes, names = [], []
    for made in shared:
        for name, use in _uses_by_earlier_loss(made, request):
            changes.append(splices.call_method(use, "detach()"))
            names.append(name)
    if not changes:
        raise NoEdit("the place where the earlier loss takes the shared value was not found")
    effect = f"The first loss then stops at {listed(names)}; the step after it never used those gradients."
    # Two heads on one trunk: nothing clears what the first loss gave the trunk, so the trunk is meant to keep it.
    is_kept = bool(old.behind(shared) & request.training.learners & request.context.with_gradient)
    has_two_heads = is_kept and not any(optimizer.leaves for optimizer in stepped)
    summary = f"Detach {listed(names)} where the first loss uses it."
    return Candidate(summary, changes, effect, GraphChange(DETACH, earlier_stops_at=shared), last_resort=has_two_heads)


def _last_shared(request: FixRequest) -> list[int]:
    """The results that both losses take."""
    old = request.old_graph
    return [made for made in sorted(old.spoiled) if any(user not in old.spoiled for user in old.users[made])]


def _uses_by_earlier_loss(made: int, request: FixRequest) -> list[tuple[str, ast.expr]]:
    old = request.old_graph
    later = old.statements(number for number in old.ops if number not in old.spoiled)
    for node in request.write_chain:
        statements = [
            each for each in feeding(statement_of(node)) if each not in later and each not in old.statements([made])
        ]
        found = [
            (dotted(use) or "", use)
            for statement in statements
            for name in variables_holding(made, statement, request)
            for use in reads_of_value(name, statement)
        ]
        if found:
            return found
    return []
