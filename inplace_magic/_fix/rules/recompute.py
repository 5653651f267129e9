"""Runs the spoiled part of the forward pass after the update, or again in each pass of a loop."""

from __future__ import annotations

import ast

from ..code import splices
from ..code.documents import NoEdit
from ..code.splices import Splice
from ..code.syntax import before, between, calls_in, contains, enclosing, parent, siblings
from ..code.variables import definition, reads, sets
from .candidate import Candidate, FixRequest
from .old_graph import OldGraph, old_graph


def recompute(request: FixRequest) -> Candidate:
    old = old_graph(request)
    if old.earlier_backward is None:
        raise NoEdit  # the write is no update, and may itself be part of the forward pass
    if old.loop and old.loop not in old.statements(old.tainted):
        return _in_each_pass(old, old.loop, request)
    return _after_the_update(old, request)


def _in_each_pass(old: OldGraph, loop: ast.For | ast.While, request: FixRequest) -> Candidate:
    tainted = old.statements(old.tainted)
    earlier = [each for outer in reversed(enclosing(loop)) for each in before(outer)]
    statements = _repeatable([each for each in earlier if each in tainted], earlier)
    if not statements:  # they ran before the check began
        labels = dict.fromkeys(old.graph.nodes[made].label for _, made in old.handovers)
        statements = [definition(label or "", loop, request.workspace) for label in labels]
        if any(contains(loop, each) or sets(each) & reads(each) for each in statements):
            raise NoEdit
    head = loop.iter if isinstance(loop, ast.For) else loop.test
    if sets(*statements) & (sets(loop) | reads(head)) or reads(*statements) & sets(loop):
        raise NoEdit
    first_use = next((each for each in loop.body if reads(each) & sets(*statements)), loop.body[0])
    change = splices.insert_before(first_use, [line for each in statements for line in splices.lines_of(each)])
    return Candidate(
        f"Compute {_results(statements, [loop])} again in each pass.",
        [change],
        "Each pass then learns through a fresh graph, at the price of one more forward.",
        differs=True,
        last_resort=old.is_only_compared,  # a target that is computed afresh is no target
        tidying=old.needless_retain_graph(_still_used(old, statements)),
    )


def _after_the_update(old: OldGraph, request: FixRequest) -> Candidate:
    update, backward = siblings(request.write, request.backward)
    earlier, tainted = before(update), old.statements(old.tainted)
    statements = _repeatable([each for each in earlier if each in tainted], earlier)
    if update.lineno > backward.lineno or not statements or update in tainted:
        raise NoEdit
    if any(each in tainted and parent(each) is parent(update) for each in between(update, backward)):
        raise NoEdit
    moved = _with_dependents(statements, update) if _runs_own_backward(update, old, request) else None
    changes: list[Splice] = []
    lines: list[str] = []
    for statement in moved or statements:
        rest = [each for each in (*between(statement, update), update) if each not in (moved or statements)]
        is_moved = bool(moved) or not _is_needed(statement, rest, statements)
        changes += [splices.remove(statement)] if is_moved else []
        lines += splices.lines_of(statement, with_comments=is_moved)
    return Candidate(
        f"Compute {_results(statements, [*between(update, backward), backward])} after the update.",
        [*changes, splices.insert_after(update, lines)],
        "This loss then sees the updated weights: the two updates take turns.",
        differs=True,
        tidying=old.needless_retain_graph(_still_used(old, statements)),
    )


def _is_needed(statement: ast.stmt, staying: list[ast.stmt], repeated: list[ast.stmt]) -> bool:
    """Whether a statement that stays before the update reads its result, if only through another repeated one."""
    if sets(statement) & reads(*staying):
        return True
    users = [each for each in repeated if each.lineno > statement.lineno and sets(statement) & reads(each)]
    return any(_is_needed(user, [each for each in staying if each.lineno > user.lineno], repeated) for user in users)


def _repeatable(statements: list[ast.stmt], block: list[ast.stmt]) -> list[ast.stmt]:
    """With the earlier statements that they need in order to give the same kind of result a second time."""
    chosen = set(statements)
    for position in reversed(range(len(block))):
        statement = block[position]
        if statement not in chosen:
            continue
        if calls_in([statement], "backward", "step") or not sets(statement):
            raise NoEdit
        own = sets(statement) if isinstance(statement, ast.For) else set()
        for name in reads(statement) & sets(*block[position:]):
            source = next((each for each in reversed(block[:position]) if name in sets(each)), None)
            if source is None and name not in own:
                raise NoEdit  # its first value is gone
            chosen.update([source] if source else [])
    return [statement for statement in block if statement in chosen]


def _runs_own_backward(update: ast.stmt, old: OldGraph, request: FixRequest) -> bool:
    """Then it depends on nothing but the variables that it names."""
    return any(contains(update, node) for node in request.workspace.chain(old.earlier_backward))


def _with_dependents(statements: list[ast.stmt], update: ast.stmt) -> list[ast.stmt] | None:
    moved = statements[:1]
    for statement in between(statements[0], update):
        if statement in statements or reads(statement) & sets(*moved):
            moved.append(statement)
    return None if reads(update) & sets(*moved) else moved


def _still_used(old: OldGraph, repeated: list[ast.stmt]) -> list[int]:
    nodes = old.graph.nodes
    one_for_each_site = {nodes[number].site: number for number in range(len(nodes)) if old.is_old(number)}
    observed = [number for site, number in one_for_each_site.items() if site is not None]
    return [number for number in observed if not old.statements([number]) & set(repeated)]


def _results(statements: list[ast.stmt], users: list[ast.stmt]) -> str:
    names = sorted(sets(*statements) & reads(*users)) or sorted(sets(statements[-1]))
    return " and ".join(f"`{name}`" for name in names)
