"""Fixes for a list or a queue that keeps the results of earlier passes, with their graphs."""

from __future__ import annotations

import ast

from ..._facts import Holder
from ..._source.calls import calls_in, receiver
from ..._source.dataflow import feeding, reads, sets
from ..._source.tree import contains, dotted, local_names, loops_around, scope_of, statement_of
from ..._util.paths import root_name
from ..analysis.detaching import detaching
from ..analysis.passes import carrying_holders, cut_between_passes, end_of_pass, frames_from_loop
from ..analysis.retained_graph import needless_once_cut
from ..candidate import Candidate, GraphChange, listed
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule

_APPENDS = ("append", "appendleft")


def _appends(request: FixRequest) -> list[ast.Call]:
    """The calls that add to a container which holds a carried result."""
    carried = {made for _, made in request.old_graph.carried}
    holders = [holder for holder in carrying_holders(request) if holder.nodes & carried]
    scopes = dict.fromkeys(map(scope_of, [*_makers(request), *request.backward_chain]))
    calls = dict.fromkeys(calls_in(scopes, *_APPENDS))
    found = [call for call in calls if any(_appends_to(holder, call, request) for holder in holders)]
    if not found:
        raise NotApplicable("no list collects the old results")
    return found


def _makers(request: FixRequest) -> list[ast.AST]:
    """What was running when the carried results were made."""
    old = request.old_graph
    return list(dict.fromkeys(node for _, made in old.carried for node in old.chain(made)))


def _appends_to(holder: Holder, call: ast.Call, request: FixRequest) -> bool:
    path, container = dotted(receiver(call)) or "", holder.reference.path.partition("[")[0]
    if path == container and request.resolver.visible([holder.reference], call):
        return True
    # The method has returned, so its `self` was not recorded.
    return path.startswith("self.") and container.endswith(path.removeprefix("self"))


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
    """For lists that an inner loop fills and nothing empties, as with the log-probabilities of an episode."""
    old, appends = request.old_graph, _appends(request)
    loop = old.loop
    around_makers = {each for node in _makers(request) for each in loops_around(node)} - {loop}
    inner_loops = [each for each in around_makers if loop and contains(loop, each)]
    if loop is None or not inner_loops:
        raise NotApplicable("no inner loop fills the list")
    backward, *inner_calls = frames_from_loop(request)
    helpers = {scope_of(node) for node in (*inner_calls, *appends)} - {scope_of(loop)}
    code = [loop, *helpers]
    own = {_last_part(receiver(call)) for call in appends}
    if _keeps_history_on_purpose(own, code, request):
        raise NoEdit("the list is meant to keep results from earlier iterations")

    # The lists that go with it, such as the rewards, must keep the same length.
    read_by_loss = reads(*feeding(statement_of(backward)), *map(scope_of, inner_calls))
    companions = {name.rpartition(".")[2] for name in read_by_loss} - _renewed_in(code)
    filling_code = [*inner_loops, *helpers.intersection(map(scope_of, appends))]
    fillers = [call for call in calls_in(filling_code, *_APPENDS) if _last_part(receiver(call)) in own | companions]
    lists = sorted({_as_seen_from(backward, call, request) for call in (*appends, *fillers)})
    return Candidate(
        f"Empty {listed(lists)} at the end of each iteration.",
        [splices.insert_after(end_of_pass(backward, [], request), [f"{name}.clear()" for name in lists])],
        "Each loss then uses only the results of its own iteration.",
        GraphChange(rescheduled=request.training.learners),  # no cut: new entries take the place of the old
        tidying=needless_once_cut(old.carried, request),
    )


def _keeps_history_on_purpose(lists: set[str], code: list[ast.AST], request: FixRequest) -> bool:
    """Whether one of the lists is a queue, or the code picks or drops its entries."""
    if any("deque" in holder.nesting for holder in carrying_holders(request)):
        return True
    indexed = {_last_part(node.value) for block in code for node in ast.walk(block) if isinstance(node, ast.Subscript)}
    return bool(lists & (indexed | _renewed_in(code)))


def _renewed_in(code: list[ast.AST]) -> set[str]:
    """The last parts of the names that the code assigns, deletes or takes entries from."""
    nodes = [node for block in code for node in ast.walk(block)]
    reassigned = [node for node in nodes if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))]
    shortened = [receiver(call) for call in calls_in(code, "clear", "pop", "popleft")]
    return {_last_part(node) for node in (*reassigned, *shortened)}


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
        declines="own iteration",
    ),
)
def detach_when_stored(request: FixRequest) -> Candidate:
    """For a memory bank or a replay buffer."""
    appends, makers = _appends(request), _makers(request)
    if any(_is_read_in_same_pass(call, request) for call in appends):
        raise NoEdit("the loss also reads the entry of its own iteration, which must not be detached")
    names = sets(*(statement for statement in map(statement_of, makers) if not hasattr(statement, "body")))
    parts = [part for call in appends for argument in call.args for part in _parts_of_entry(argument)]
    stored = [part for part in parts if part in makers or dotted(part) in names]
    if not stored:
        raise NoEdit("it is not known which part of the stored entry to detach")
    effect = "Later iterations then treat the stored values as constants."
    return detaching(stored, "when it is stored", effect, cut_between_passes(request), request)


def _parts_of_entry(entry: ast.expr) -> list[ast.expr]:
    """The entry itself, and what it packs up: the items of a tuple or a dict, or the arguments of a record."""
    packed = getattr(entry, "elts", None) or getattr(entry, "values", None) or getattr(entry, "args", [])
    return [entry, *packed, *(each.value for each in getattr(entry, "keywords", ()))]


def _is_read_in_same_pass(append: ast.Call, request: FixRequest) -> bool:
    """Whether a new entry can reach this pass's loss through the container."""
    old = request.old_graph
    containers = [holder for holder in carrying_holders(request) if "[" in holder.reference.path or holder.nesting]
    if all(holder.newest <= old.pass_began for holder in containers):
        return False
    readers = [node for user, _ in old.carried for node in old.chain(user) if scope_of(node) is scope_of(append)]
    return not readers or any(statement_of(node).lineno >= append.lineno for node in readers)
