"""Cuts the old graph off at the variable that carries it into the new loss."""

from __future__ import annotations

import ast

from ..code import splices
from ..code.documents import NoEdit
from ..code.splices import Splice
from ..code.syntax import (
    after,
    calls_in,
    contains,
    dotted,
    enclosing,
    loops_around,
    parent,
    receiver,
    scope_of,
    siblings,
    source_of,
    statement_of,
    statements_in,
)
from ..code.variables import feeding, reads, sets, uses
from .candidate import Candidate, FixRequest
from .old_graph import OldGraph, old_graph, steps_after


def detach_carrier(request: FixRequest) -> Candidate:
    old = old_graph(request)
    carriers = _carriers(old)
    names = list(dict.fromkeys(name for name, _ in carriers))
    listed = " and ".join(f"`{name}`" for name in names)
    cut = old.handovers
    if any(map(request.fix_context.container, names)):  # the edit detaches all that it holds
        cut = [(new, made) for new, _ in cut for made in old.graph.nodes[new].inputs if old.is_old(made)]
    still_used = old.reached(old.graph.roots, cut)
    tidying = old.needless_retain_graph(still_used)
    if old.loop and old.loop in old.statements(made for _, made in old.handovers):
        change = _detach_at_end_of_pass(names, old.loop, request)
        effect = "The value is carried over, but gradients no longer flow back into earlier passes."
        return Candidate(f"Detach {listed} at the end of each pass.", [change], effect, True, tidying)
    if index := _own_index(old, names, request):
        others = f"[part if n == {index} else part.detach() for n, part in enumerate({names[0]})]"
        changes = [splices.replace(use, others) for name, statement in carriers for use in _plain_uses(name, statement)]
        effect = "Each loss then trains only its own model, and takes the results of the others as given."
        return Candidate(f"Detach all of {listed} but the one that this pass trains.", changes, effect, differs=True)
    if old.learners - still_used:
        raise NoEdit  # something would stop learning
    changes = [_detached(use, name, request) for name, statement in carriers for use in _plain_uses(name, statement)]
    effect = f"This loss treats {listed} as a constant, and no longer trains what computed it."
    return Candidate(f"Detach {listed} where the later loss uses it.", changes, effect, True, tidying)


def empty_lists(request: FixRequest) -> Candidate:
    """An inner loop fills lists that nothing empties, as with the log-probabilities of an episode."""
    old = old_graph(request)
    names, loop = {name for name, _ in _carriers(old)}, old.loop
    if loop is None:
        raise NoEdit
    appends = {call: name for call in calls_in([loop], "append") if (name := dotted(receiver(call)))}
    inner = {loops_around(call)[0] for call, name in appends.items() if name in names} - {loop}
    needed = reads(*feeding(statement_of(next(node for node in request.backward if contains(loop, node)))))
    stored = {dotted(node) for node in ast.walk(loop) if isinstance(getattr(node, "ctx", None), ast.Store)}
    indexed = {dotted(node.value) for node in ast.walk(loop) if isinstance(node, ast.Subscript)}
    cleared = {dotted(receiver(call)) for call in calls_in([loop], "clear")}
    filled = {name for call, name in appends.items() if loops_around(call)[0] in inner} - stored - cleared
    if not names <= filled or names & indexed:
        raise NoEdit
    lists = sorted(names | filled & needed)
    change = splices.insert_after(_end_of_pass(lists, loop, request), [f"{name}.clear()" for name in lists])
    summary = f"Empty {' and '.join(f'`{name}`' for name in lists)} at the end of each pass."
    tidying = old.needless_retain_graph(old.reached(old.graph.roots, old.handovers))
    return Candidate(summary, [change], "Each loss then holds only the results of its own pass.", True, tidying)


def detach_for_earlier_loss(request: FixRequest) -> Candidate:
    """The earlier loss went through a graph that it does not train, as a discriminator's does without `.detach()`."""
    old, carrier, earlier = old_graph(request), request.finding.carrier, request.write
    optimizers = [
        request.fix_context.optimizer_info(source_of(receiver(step) or step)) for step in steps_after(earlier, request)
    ]
    if carrier is None or carrier.name is None or carrier.node is None or not (optimizers and all(optimizers)):
        raise NoEdit
    behind = old.reached([carrier.node])
    if any(optimizer_info.leaves & behind for optimizer_info in optimizers if optimizer_info):
        raise NoEdit
    used_later = feeding(statement_of(request.backward[0]))
    users = [each for each in feeding(statement_of(earlier[0])) if uses(carrier.name, each)]
    users = [each for each in users if carrier.name not in sets(each) and each not in used_later]
    changes = [_detached(use, carrier.name, request) for each in users for use in _plain_uses(carrier.name, each)]
    effect = f"The first loss then stops at `{carrier.name}`; the step after it never used those gradients."
    return Candidate(f"Detach `{carrier.name}` where the first loss uses it.", changes, effect, differs=True)


def is_constant_to_loss(request: FixRequest) -> bool:
    """Whether the loss trains nothing behind the old value, or only compares with it, as with a target."""
    try:
        old = old_graph(request)
        return old.is_only_compared or not old.learners & old.reached(made for _, made in old.handovers)
    except NoEdit:
        return False


def _own_index(old: OldGraph, names: list[str], request: FixRequest) -> str | None:
    """The `i` of `optimizers[i].step()`, where a list carries one result for each of them."""
    optimizers = [receiver(step) for step in old.next_steps]
    if len(names) != 1 or len(optimizers) != 1 or not request.fix_context.container(names[0]):
        return None
    index = dotted(optimizers[0].slice) if isinstance(optimizers[0], ast.Subscript) else None
    return index if index not in ("n", "part") else None


def _carriers(old: OldGraph) -> list[tuple[str, ast.stmt]]:
    """Each variable that holds an old result, with the statement that reads it."""
    if any(root in old.tainted for root in old.graph.roots) or old.earlier_backward is None:
        raise NoEdit  # the loss is itself that old, or has not had its gradients yet
    nodes = old.graph.nodes
    distinct = {(nodes[new].site, nodes[made].site, nodes[made].label): (new, made) for new, made in old.handovers}
    found = []
    for new, made in distinct.values():
        label = (nodes[made].label or "").partition("[")[0]
        for reader in map(statement_of, reversed(old.chain(new))):
            writers = [statement_of(node) for node in old.chain(made)]
            held = {name for writer in writers for name in _handed_on(writer, reader)} or {label}
            if names := sorted(held & reads(*_evaluated(reader))):
                found += [(name, reader) for name in names]
                break
        else:
            raise NoEdit
    if not found:
        raise NoEdit
    return found


def _evaluated(statement: ast.stmt) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]


def _handed_on(writer: ast.stmt, reader: ast.stmt) -> set[str]:
    """What the writer sets, and the variables that are then simply given the same value."""
    names, scope = sets(*_evaluated(writer)), scope_of(writer)
    for later in statements_in(scope):
        if isinstance(later, ast.Assign) and dotted(later.value) in names:
            names |= sets(later)
    both_global = isinstance(scope, ast.Module) and isinstance(scope_of(reader), ast.Module)
    return names if both_global or scope is scope_of(reader) else {name for name in names if "." in name}


def _detach_at_end_of_pass(names: list[str], loop: ast.stmt, request: FixRequest) -> Splice:
    variables = [_as_seen_from(loop, name, request) for name in names]
    lines = [f"{variable} = {_detaching(variable, request)}" for variable in variables]
    return splices.insert_after(_end_of_pass(names, loop, request), lines)


def _end_of_pass(names: list[str], loop: ast.stmt, request: FixRequest) -> ast.stmt:
    backward = next(node for node in request.backward if contains(loop, node))
    place = next(each for each in enclosing(backward) if parent(each) is loop)
    try:
        update = siblings(request.write, request.backward)[0]
    except NoEdit:
        update = place
    if parent(update) is not loop or update is place:
        place = statement_of(backward)  # it may run only in some passes
    later = [
        each for each in after(place) if calls_in([each], "step") or contains(each, update) or sets(each) & {*names}
    ]
    return [place, *later][-1]


def _as_seen_from(loop: ast.stmt, name: str, request: FixRequest) -> str:
    """A module's `self.state` is `model.state` to the loop that calls it."""
    if name in sets(loop):
        return name
    visible = reads(loop)
    paths = [path for path in request.fix_context.variables if "." in name and path.endswith(name[name.index(".") :])]
    suffixes = [path.split(".", start)[-1] for path in paths for start in range(path.count("."))]
    spellings = [spelling for suffix in suffixes for spelling in (suffix, f"self.{suffix}")]
    usable = {each for each in spellings if any(each.startswith(f"{holder}.") for holder in visible - {"self"})}
    usable = {each for each in usable if all(part.isidentifier() for part in each.split("."))}
    usable = usable or ({name} if "self" in visible and paths else set())
    if len(usable) != 1:
        raise NoEdit
    return usable.pop()


def _detaching(variable: str, request: FixRequest) -> str:
    return {
        "tuple": f"tuple(part.detach() for part in {variable})",
        "list": f"[part.detach() for part in {variable}]",
    }.get(request.fix_context.container(variable) or "", f"{variable}.detach()")


def _plain_uses(name: str, statement: ast.stmt) -> list[ast.expr]:
    found = [use for part in _evaluated(statement) for use in uses(name, part)]
    return [use for use in found if getattr(parent(use), "attr", None) not in ("detach", "shape", "size", "item")]


def _detached(use: ast.expr, name: str, request: FixRequest) -> Splice:
    if not isinstance(getattr(use, "ctx", None), ast.Load):
        raise NoEdit
    return splices.replace(use, _detaching(name, request))
