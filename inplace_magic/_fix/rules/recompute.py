"""Runs the spoiled part of the forward pass after the update, or again in each pass of a loop."""

from __future__ import annotations

import ast

from ..._source.calls import called, calls_in
from ..._source.dataflow import reads, sets
from ..._source.tree import (
    before,
    between,
    class_of,
    contains,
    dotted,
    enclosing,
    parent,
    scope_of,
    source_of,
    statement_of,
)
from ..analysis.definitions import definition
from ..analysis.retained_graph import needless_retain_graph
from ..candidate import Candidate, GraphChange, listed
from ..editing import splices
from ..editing.splices import Splice
from ..judge import harms
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable, siblings
from . import Example, rule


@rule(
    Example("""
        u = net(-x)
        for _ in range(2):
      +     u = net(-x)
            (net(x).sum() + u.square().sum()).backward()
            opt.step()
    """),
    Example("h = x\nfor _ in range(2):\n    h = net(h)\n    h.sum().backward()\n    opt.step()", declines="once"),
)
def recompute_in_each_pass(request: FixRequest) -> Candidate:
    old = request.old_graph
    loop = old.loop
    if loop is None or loop in old.statements(old.tainted):
        raise NotApplicable("the old value is not computed once, before a loop")
    statements = _repeatable(_leading_to(loop), request) or _from_before_the_check(loop, request)
    head = loop.test if isinstance(loop, ast.While) else loop.iter
    results, inputs = sets(*statements), reads(*statements)
    if results & reads(head) or (results | inputs) & sets(loop):
        raise NoEdit("the loop iterates over the old value, or changes the inputs of that value")
    first_use = next((each for each in loop.body if reads(each) & results), loop.body[0])
    lines = [line for each in statements for line in splices.lines_of(each)]
    return Candidate(
        f"Compute {_results(statements, [loop])} again in each iteration.",
        [splices.insert_before(first_use, lines)],
        "This costs one more forward pass in each iteration.",
        _recomputing(request),
        tidying=needless_retain_graph(request, _still_used(statements, request)),
        last_resort=_is_meant_as_target(request),  # a target that is computed afresh is no target
    )


def _recomputing(request: FixRequest) -> GraphChange:
    return GraphChange("the value computed again", recomputed=request.old_graph.tainted)


def _leading_to(statement: ast.stmt) -> list[ast.stmt]:
    """The statements before it in its block, and before that block in those around it, in order."""
    return [each for outer in reversed(enclosing(statement)) for each in before(outer)]


def _from_before_the_check(loop: ast.stmt, request: FixRequest) -> list[ast.stmt]:
    """The statements that define the old values, where the check did not see them run."""
    old = request.old_graph
    labels = dict.fromkeys(old.nodes[made].label for _, made in old.handovers)
    statements: list[ast.stmt] = [definition(label or "", loop, request.workspace) for label in labels]
    for statement in statements:
        builds_on_itself = sets(statement) & reads(statement)
        if builds_on_itself or contains(loop, statement) or not _is_in_reach(statement):
            raise NoEdit("the line that computed the old value cannot run inside the loop")
    return statements


def _is_meant_as_target(request: FixRequest) -> bool:
    """Whether the loss only measures new results against the old ones, and these could be detached without harm."""
    handovers = request.old_graph.handovers
    return request.training.is_only_a_target(handovers) and not any(harms(GraphChange(cut=handovers), request))


def _is_in_reach(statement: ast.stmt) -> bool:
    """Whether the variables that it reads mean the same in the loop."""
    return isinstance(scope_of(statement), ast.Module) or all(name.startswith("self") for name in reads(statement))


@rule(
    Example("""
        y = net(x)
      - y.sum().backward(retain_graph=True)
      + y.sum().backward()
        opt.step()
      + y = net(x)
        y.mean().backward()
    """),
    Example("""
        class Phases:
            def run(self):
                self.y = net(x)
            def improve(self):
                self.y.sum().backward(retain_graph=True)
                opt.step()
      +         self.run()
                self.y.mean().backward()
        phases = Phases()
        phases.run()
        phases.improve()
    """),
    Example("x = net(x)\nx.sum().backward(retain_graph=True)\nopt.step()\nx.mean().backward()", declines="gone"),
)
def recompute_after_update(request: FixRequest) -> Candidate:
    old = request.old_graph
    if old.earlier_backward is None or old.previous_pass:
        raise NotApplicable("the write is not an update between two losses")
    if request.finding.kind == "freed_graph" and not (old.steps or request.finding.stepped_between):
        raise NotApplicable("no update comes between the two backward calls")
    if request.finding.mutation.is_reset:
        raise NoEdit("a loss that is computed after the reset would not see the adapted weights")
    update, backward = _last_update(request)
    tainted = old.statements(old.tainted)
    earlier = _leading_to(update)
    if tainted.isdisjoint(earlier):
        return _call_again(update, request)
    # What the loop around the update carries over would be missing.
    block = earlier if tainted.isdisjoint(before(update)) else before(update)
    statements = _repeatable(block, request)
    left_out = [each for each in earlier if each not in block and not contains(each, update)]
    if not tainted.isdisjoint([*left_out, update, *between(update, backward)]):
        raise NoEdit("part of the forward pass cannot be run again after the update")
    changes, lines = _moved_or_copied(statements, update, request)
    return Candidate(
        f"Compute {_results(statements, [*between(update, backward), backward])} after the update.",
        [*changes, _insert_for_later_loss(lines, sets(*statements), update, backward)],
        change=_recomputing(request),
        tidying=needless_retain_graph(request, _still_used(statements, request)),
    )


def _last_update(request: FixRequest) -> tuple[ast.stmt, ast.stmt]:
    """The last statement that writes or steps before the failing backward, and the backward's own in that block."""
    old, optimizers = request.old_graph, request.context.optimizers
    steps = [step for step in old.steps if step.optimizer is None or optimizers[step.optimizer].leaves]
    chain = request.workspace.chain(steps[-1].site) if steps else request.write_chain
    update, backward = siblings(chain, request.backward_chain)
    if update.lineno > backward.lineno:
        raise NoEdit("the update belongs to an earlier iteration")
    # What follows the step and still changes the weights, such as clipping them, comes first too.
    stepped = [optimizers[step.optimizer] for step in steps if step.optimizer is not None]
    own = [reference for each in stepped for reference in (*each.references, *each.companions)]
    for statement in between(update, backward):
        if statement in old.statements(old.ops):
            break
        is_loop = isinstance(statement, (ast.For, ast.With))
        if is_loop and any(request.resolver.denotes(node, own) for node in ast.walk(statement) if dotted(node)):
            update = statement
    return update, backward


def _insert_for_later_loss(lines: list[str], names: set[str], update: ast.stmt, backward: ast.stmt) -> Splice:
    """Inside the later loss's `if`, where only that needs the values."""
    is_needed_before = reads(*between(update, backward)) & names
    if isinstance(backward, ast.If) and not (is_needed_before or reads(backward.test, *backward.orelse) & names):
        return splices.insert_before(backward.body[0], lines)
    return splices.insert_after(update, lines)


def _moved_or_copied(
    statements: list[ast.stmt], update: ast.stmt, request: FixRequest
) -> tuple[list[Splice], list[str]]:
    """A statement moves if nothing before the update needs its result, and is repeated if something does."""
    if any(parent(statement) is not parent(update) for statement in statements):
        return [], [line for statement in statements for line in splices.lines_of(statement)]
    moved = _with_dependents(statements, update) if _runs_own_backward(update, request) else None
    changes, lines = [], []
    for statement in moved or statements:
        staying = [each for each in (*between(statement, update), update) if each not in (moved or statements)]
        is_moved = bool(moved) or not _is_needed(statement, staying, statements)
        if is_moved and not _is_used_by_earlier_loss(statement, request):
            changes.append(splices.remove(statement))
        lines += splices.lines_of(statement, with_comments=is_moved)
    return changes, lines


def _is_used_by_earlier_loss(statement: ast.stmt, request: FixRequest) -> bool:
    """Its result may get there through an attribute, which the text does not show."""
    old = request.old_graph
    shared = old.statements(number for number in old.ops if old.was_in_earlier_backward(number))
    return statement in shared


def _is_needed(statement: ast.stmt, staying: list[ast.stmt], repeated: list[ast.stmt]) -> bool:
    """Whether a statement that stays before the update reads its result, if only through another repeated one."""
    if not sets(statement) or sets(statement) & reads(*staying):
        return True
    users = [each for each in repeated if each.lineno > statement.lineno and sets(statement) & reads(each)]
    return any(_is_needed(user, [each for each in staying if each.lineno > user.lineno], repeated) for user in users)


def _repeatable(block: list[ast.stmt], request: FixRequest) -> list[ast.stmt]:
    """The statements that made the tainted nodes, with those that they need in order to run a second time."""
    old = request.old_graph
    chosen = old.statements(old.tainted) & set(block)
    sites = [step.site for step in request.context.steps] + [call.site for call in request.context.backwards]
    chains = [request.workspace.chain(site) for site in dict.fromkeys(sites) if site]
    updating = [node for chain in chains if called(chain[0]) != "grad" for node in chain]  # `grad` changes nothing
    for position in reversed(range(len(block))):
        statement = block[position]
        if statement not in chosen:
            continue
        if any(contains(statement, node) for node in updating) or calls_in([statement], "step"):
            raise NoEdit(f"line {statement.lineno} does more than compute the old value")
        for name in _read_before_set(statement) & sets(*block[position:]):
            source = next((each for each in reversed(block[:position]) if name in sets(each)), None)
            if source is None:
                raise NoEdit(f"the value that `{name}` had at first is gone by then")
            chosen.add(source)
    return [statement for statement in block if statement in chosen]


def _read_before_set(statement: ast.stmt) -> set[str]:
    """The variables that it takes from outside itself."""
    if isinstance(statement, (ast.For, ast.With)):
        head = [statement.iter] if isinstance(statement, ast.For) else [item.context_expr for item in statement.items]
        found = reads(*head)
        assigned = sets(statement.target) if isinstance(statement, ast.For) else set()
        for inner in statement.body:
            found |= _read_before_set(inner) - assigned
            assigned |= sets(inner) - reads(inner) if isinstance(inner, ast.Assign) else set()
        return found
    return reads(statement)


def _runs_own_backward(update: ast.stmt, request: FixRequest) -> bool:
    """Then it depends on nothing but the variables that it names."""
    earlier = request.old_graph.earlier_backward
    return earlier is not None and any(contains(update, node) for node in request.workspace.chain(earlier.site))


def _with_dependents(statements: list[ast.stmt], update: ast.stmt) -> list[ast.stmt] | None:
    moved = statements[:1]
    for statement in between(statements[0], update):
        if statement in statements or reads(statement) & sets(*moved):
            moved.append(statement)
    return None if reads(update) & sets(*moved) else moved


def _call_again(update: ast.stmt, request: FixRequest) -> Candidate:
    """For a forward that another method keeps on `self`."""
    old = request.old_graph
    scopes = [[scope_of(node) for node in old.chain(number)] for number in sorted(old.tainted)]
    shared = [scope for scope in scopes[0] if all(scope in others for others in scopes)]
    method = shared[0] if shared else None
    if not isinstance(method, ast.FunctionDef) or class_of(method) is None or class_of(method) is not class_of(update):
        raise NoEdit("the forward pass runs in another function")
    kept = {name for name in sets(method) if name.startswith("self.")}
    if len(method.args.args) > 1 or not kept or _reads_own_state(method, kept):
        raise NoEdit(f"`{method.name}` is not safe to call again")
    call = f"self.{method.name}()"
    return Candidate(
        f"Run `{call}` again after the update.",
        [splices.insert_after(update, [call])],
        change=_recomputing(request),
    )


def _reads_own_state(method: ast.FunctionDef, kept: set[str]) -> bool:
    """Whether a second call would build on what the first one left."""
    assigned: set[str] = set()
    for statement in method.body:
        if (_read_before_set(statement) - assigned) & kept:
            return True
        assigned |= sets(statement)
    return False


def _still_used(repeated: list[ast.stmt], request: FixRequest) -> set[int]:
    """The old nodes that are not made again, and all behind them: a kept term holds on to its old inputs."""
    old = request.old_graph
    one_for_each_place = {old.place(number): number for number in old.old if old.place(number)}
    return old.behind(number for number in one_for_each_place.values() if not old.statements([number]) & set(repeated))


def _results(statements: list[ast.stmt], users: list[ast.stmt]) -> str:
    names = sorted(sets(*statements) & reads(*users)) or sorted(sets(statements[-1]))
    return listed(names or [source_of(statement_of(statements[-1]))])
