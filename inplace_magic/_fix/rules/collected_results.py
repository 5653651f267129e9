"""Fixes for a list or a queue that keeps the results of earlier passes, with their graphs."""

from __future__ import annotations

import ast

from ..._source.calls import calls_in, receiver
from ..._source.dataflow import feeding, reads, sets
from ..._source.tree import contains, dotted, local_names, loops_around, scope_of, source_of, statement_of
from ..._util.paths import root_name
from ..analysis.passes import carrying_holders, cut_between_passes, end_of_pass, frames_from_loop, needless_once_cut
from ..candidate import Candidate, GraphChange, listed
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule

_APPENDS = ("append", "appendleft")


def _appends(request: FixRequest) -> dict[ast.Call, str]:
    """The calls that add to a container which holds a carried result, each with the container's path."""
    old = request.old_graph
    carried = {made for _, made in old.carried}
    holders = [holder for holder in carrying_holders(request) if holder.nodes & carried]
    makers = [node for made in carried for node in old.chain(made)]
    found = {}
    for scope in dict.fromkeys(map(scope_of, [*makers, *request.backward_chain])):
        for call in calls_in([scope], *_APPENDS):
            path = dotted(receiver(call)) or ""
            owner, dot, attributes = path.partition(".")
            for holder in holders:
                container = holder.reference.path.partition("[")[0]
                is_same = container == path and request.resolver.visible([holder.reference], call)
                if is_same or (owner == "self" and container.endswith(dot + attributes)):
                    found[call] = path
    if not found:
        raise NotApplicable("no list collects the old results")
    return found


@rule(
    Example("""
        scores, rewards, log = [], [], []
        for _ in range(3):
            for step in range(2):
                scores.append(net(x).sum())
                rewards.append(step)
                log.append(step)
            loss = sum(score * reward for score, reward in zip(scores, rewards))
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
      +     rewards.clear()
      +     scores.clear()
    """),
    Example(
        """
        bank = []
        for _ in range(3):
            bank.append(net(x))
            loss = sum(bank).sum()
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()
        """,
        declines="inner loop",
    ),
)
def empty_lists(request: FixRequest) -> Candidate:
    """An inner loop fills lists that nothing empties, as with the log-probabilities of an episode."""
    old, appends = request.old_graph, _appends(request)
    loop = old.loop
    making = {node for _, made in old.carried for node in old.chain(made)}
    inner_loops = {each for node in making for each in loops_around(node) if loop and contains(loop, each)}
    inner_loops -= {loop}
    if loop is None or not inner_loops:
        raise NotApplicable("no inner loop fills the list")
    backward = frames_from_loop(request)[0]
    helpers = {scope_of(node) for node in (*frames_from_loop(request)[1:], *appends)} - {scope_of(loop)}
    code = [node for block in (loop, *helpers) for node in ast.walk(block)]
    reassigned = {_last_part(node) for node in code if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))}
    indexed = {_last_part(node.value) for node in code if isinstance(node, ast.Subscript)}
    cleared = {_last_part(receiver(call)) for call in calls_in([loop, *helpers], "clear", "pop", "popleft")}
    own = {_last_part(receiver(call)) for call in appends}
    if own & (reassigned | cleared | indexed) or _is_bounded(request):
        raise NoEdit("the list is meant to keep results from earlier passes")
    # The lists that go with it, such as the rewards, must keep the same length.
    readers = [*feeding(statement_of(backward)), *map(scope_of, frames_from_loop(request)[1:])]
    needed = {name.rpartition(".")[2] for name in reads(*readers)} - reassigned - cleared
    fillers = calls_in([*inner_loops, *(scope_of(call) for call in appends if scope_of(call) in helpers)], *_APPENDS)
    chosen = [call for call in (*appends, *fillers) if _last_part(receiver(call)) in own | needed]
    lists = sorted({_as_seen_from(backward, call, request) for call in chosen})
    place = end_of_pass(backward, [], request)
    clearing = splices.insert_after(place, [f"{name}.clear()" for name in lists])
    change = GraphChange(rescheduled=request.training.learners)  # no cut: new entries take the place of the old
    effect = "Each loss then holds only the results of its own pass."
    summary = f"Empty {listed(lists)} at the end of each pass."
    return Candidate(summary, [clearing], effect, change, tidying=needless_once_cut(request))


def _last_part(variable: ast.AST | None) -> str:
    """ "rewards" for both `self.rewards` and `agent.rewards`."""
    return (dotted(variable) or "").rpartition(".")[2]


def _as_seen_from(node: ast.AST, append: ast.Call, request: FixRequest) -> str:
    """The list that a call appends to, as the node's function must write it."""
    path = dotted(receiver(append)) or ""
    owner, _, attribute = path.rpartition(".")
    if scope_of(append) is scope_of(node) or root_name(path) not in local_names(scope_of(append)):
        return path
    holders = [holder for holder in carrying_holders(request) if "." in holder.reference.path]
    spelled = request.resolver.spelling([holder.reference for holder in holders], node)
    if not owner or spelled is None:
        raise NoEdit(f"the loop has no name for `{path}`")
    return f"{spelled.partition('[')[0].rpartition('.')[0]}.{attribute}"


def _is_bounded(request: FixRequest) -> bool:
    return any("deque" in holder.nesting for holder in carrying_holders(request))


@rule(
    Example("""
        import collections
        bank = collections.deque([(x, 0)], maxlen=2)
        for _ in range(3):
            key = net(x)
            loss = sum((key * old).sum() for old, _ in bank)
      -     bank.append((key, 1))
      +     bank.append((key.detach(), 1))
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
    """),
    Example(
        """
        bank = []
        for _ in range(3):
            bank.append(net(x))
            loss = sum(bank).sum()
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()
        """,
        declines="own pass",
    ),
)
def detach_when_stored(request: FixRequest) -> Candidate:
    """For a memory bank or a replay buffer."""
    old, appends = request.old_graph, _appends(request)
    makers = {node for _, made in old.carried for node in old.chain(made)}
    names = sets(*(statement for node in makers if not hasattr(statement := statement_of(node), "body")))
    stored: list[ast.AST] = []
    for call in appends:
        if _is_read_in_same_pass(call, request):
            raise NoEdit("the loss also reads the entry of its own pass, which must keep its graph")
        entries = [part for argument in call.args for part in _parts_of_entry(argument)]
        stored += [entry for entry in entries if entry in makers or dotted(entry) in names]
    if not stored:
        raise NoEdit("it is not known which part of the entry has the graph")
    effect = "Later passes then take the stored values as constants."
    summary = f"Detach {listed([source_of(entry) for entry in stored])} when it is stored."
    changes = [splices.call_method(entry, "detach()") for entry in stored]
    return Candidate(summary, changes, effect, cut_between_passes(request), tidying=needless_once_cut(request))


def _parts_of_entry(entry: ast.expr) -> list[ast.expr]:
    """The entry itself, and what it packs up: the items of a tuple or a dict, or the arguments of a record."""
    packed = getattr(entry, "elts", None) or getattr(entry, "values", None) or getattr(entry, "args", [])
    return [entry, *packed, *(each.value for each in getattr(entry, "keywords", ()))]


def _is_read_in_same_pass(append: ast.Call, request: FixRequest) -> bool:
    """Whether a new entry can reach this pass's loss through the container."""
    old = request.old_graph
    began = old.previous_pass.tick if old.previous_pass else 0
    has_new_entry = any(
        holder.newest > began for holder in carrying_holders(request) if "[" in holder.reference.path or holder.nesting
    )
    readers = [node for user, _ in old.carried for node in old.chain(user) if scope_of(node) is scope_of(append)]
    return has_new_entry and not (readers and all(statement_of(node).lineno < append.lineno for node in readers))
