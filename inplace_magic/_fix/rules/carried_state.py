"""Fixes for a result that one pass of a loop hands to the next, with its graph."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._facts import Container, Holder
from ..code import splices
from ..code.documents import NoEdit, NotApplicable
from ..code.imports import receiver
from ..code.splices import Splice
from ..code.syntax import (
    FUNCTIONS,
    after,
    calls_in,
    class_of,
    contains,
    dotted,
    enclosing,
    loops_around,
    parent,
    scope_of,
    source_of,
    statement_of,
)
from ..code.variables import feeding, is_read_after, local_names, reads, sets
from ..references import root_name
from ..request import FixRequest
from ..retain_graph import needless_retain_graph
from ..rule import Candidate, Example, listed, rule

_TRUNCATES = "The value is carried over, but gradients no longer flow back into earlier passes."
_APPENDS = ("append", "appendleft")
_LOOP = """
        for _ in range(3):
            {}
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()
"""


def _example(setup: str, *body: str, adds: str | None = None, declines: str | None = None) -> Example:
    lines = [f"        {line}" for line in setup.split("\n")]
    return Example("\n".join(lines) + _LOOP.format("\n            ".join(body)), adds, declines)


@rule(
    _example("h = x", "h = net(h)", "loss = h.sum()", adds="h = h.detach()"),
    _example("s = (x, x)", "s = net(s[0]), net(s[1])", "loss = sum(s).sum()", adds="s = tuple(t.detach() for t in s)"),
    _example("s = {'h': x, 'n': 0}", "s['h'] = net(s['h'])", "loss = s['h'].sum()", adds="s['h'] = s['h'].detach()"),
    _example(
        "def keep(layer, inputs, out):\n    layer.v = out + getattr(layer, 'v', 0)\n    return layer.v\n"
        "net[1].register_forward_hook(keep)",
        "loss = net(net(x)).sum()",
        adds="net[1].v = net[1].v.detach()",
    ),
    _example("old = net(x)", "loss = net(old).sum()", declines="earlier pass"),
)
def detach_state(request: FixRequest) -> Candidate:
    holders = _holders(request)
    _require_learning_from_own_pass(request)
    changes: list[Splice] | None = None
    for node in _frames_from_loop(request):
        place = _end_of_pass(node, holders, request)
        chosen = _carrying_at(place, holders, request)
        if _cover_all(chosen, request):
            lines = [line for holder in chosen for line in _detaching(holder.reference.path, holder, request)]
            changes, names = [splices.insert_after(place, lines)], [holder.reference.path for holder in chosen]
            break
    if changes is None:
        changes, names = _detach_in_method(holders, request)
    summary = f"Detach {listed(names)} at the end of each pass."
    return Candidate(summary, changes, _TRUNCATES, changes_training=True, tidying=_tidying(request))


def _holders(request: FixRequest) -> list[Holder]:
    """What holds a carried result, or the one that this pass has made in its place."""
    old = request.old_graph
    if not old.carried or old.spoiled & old.behind(old.graph.roots, old.carried):
        raise NotApplicable("the old graph is not one that an earlier pass handed on")
    places = {old.place(made) for _, made in old.carried}
    return [holder for holder in request.context.holders if holder.places & places]


def _require_learning_from_own_pass(request: FixRequest) -> None:
    old = request.old_graph
    if not request.training.learners & old.behind(old.graph.roots, old.carried):
        raise NoEdit("the loss reads only results of earlier passes, so with a `.detach()` nothing would learn")


def _tidying(request: FixRequest) -> list[Splice]:
    old = request.old_graph
    return needless_retain_graph(request, old.behind(old.graph.roots, old.carried))


def _cover_all(holders: Sequence[Holder], request: FixRequest) -> bool:
    old = request.old_graph
    return {old.place(made) for _, made in old.carried} <= {place for holder in holders for place in holder.places}


def _frames_from_loop(request: FixRequest) -> list[ast.AST]:
    """The calls that lead to the backward, from the loop's frame inwards."""
    loop, chain = request.old_graph.loop, request.backward_chain
    if loop is not None:
        depth = next(depth for depth, node in enumerate(chain) if contains(loop, node))
        return chain[depth::-1]
    site = request.finding.backward.site  # the loop is a library's, and the backward may be too
    return [] if site is None or site.library else chain[:1]


def _end_of_pass(node: ast.AST, holders: Sequence[Holder], request: FixRequest) -> ast.stmt:
    """The last statement, of those that run whenever this backward does, that steps or sets the state."""
    names = {holder.reference.path.partition("[")[0] for holder in holders}
    steps = [call for step in request.old_graph.steps if step.site for call in request.workspace.chain(step.site)]
    place = statement_of(node)
    for outer in enclosing(node):
        for statement in after(outer):
            is_step = any(contains(statement, call) for call in steps) or calls_in([statement], "backward")
            # Where the backward runs only in some passes, the graph is meant to span the others.
            if sets(statement) & names or (is_step and (outer is place or parent(outer) is parent(place))):
                place = statement
        if not loops_around(outer) or parent(outer) is loops_around(node)[0]:
            break
    if isinstance(place, ast.Return):
        raise NoEdit("the function returns straight from its backward")
    return place


def _carrying_at(place: ast.stmt, holders: Sequence[Holder], request: FixRequest) -> list[Holder]:
    """One holder for each variable, attribute or entry whose value goes on into the next pass from here."""
    used, loop_variables = reads(scope_of(place)), _loop_variables(scope_of(place))

    def awkwardness(holder: Holder) -> tuple[bool, bool, int]:
        root = root_name(holder.reference.path)
        return root in loop_variables, root not in used, len(holder.reference.path)

    by_slot: dict[int, Holder] = {}
    for holder in sorted(holders, key=awkwardness):
        reference = holder.reference
        if not (holder.is_assignable and request.references.visible([reference], place)):
            continue
        is_plain_variable = reference.path.isidentifier()
        is_global = reference.frame.line is None and isinstance(scope_of(place), FUNCTIONS)
        if is_plain_variable and is_global and reference.path not in _declared_global(scope_of(place)):
            continue  # assigning it would make it a local
        is_a_log = holder.nesting and not _feeds_the_loss(holder, request)
        if "." in reference.path or (_is_live(root_name(reference.path), place) and not is_a_log):
            by_slot.setdefault(reference.slot, holder)
    return sorted(by_slot.values(), key=lambda holder: holder.reference.path)


def _loop_variables(scope: ast.AST) -> set[str]:
    return sets(*(node.target for node in ast.walk(scope) if isinstance(node, ast.For)))


def _is_live(name: str, place: ast.stmt) -> bool:
    """A function that the loop calls may read it as a global."""
    return is_read_after(name, place) or name in _declared_global(scope_of(place), is_inner=True)


def _declared_global(scope: ast.AST, is_inner: bool = False) -> set[str]:
    """In the scope itself, or with `is_inner` in the functions within it."""
    statements = [node for node in ast.walk(scope) if isinstance(node, ast.Global)]
    return {name for node in statements if (scope_of(node) is not scope) == is_inner for name in node.names}


def _feeds_the_loss(holder: Holder, request: FixRequest) -> bool:
    """False for a list that only collects results, to be looked at later."""
    name, old = root_name(holder.reference.path), request.old_graph
    readers = {statement_of(node) for user, _ in old.carried for node in old.chain(user)}
    return any(name in reads(*feeding(reader)) for reader in readers)


def _detaching(path: str, holder: Holder, request: FixRequest) -> list[str]:
    # `autograd.grad` raises for an input that needs no gradient.
    is_differentiated = any(holder.places & call.differentiated for call in request.context.backwards)
    method = "detach().requires_grad_()" if is_differentiated else "detach()"
    if holder.nesting[:1] == ("deque",):
        entry = f"{path}[index]"
        return [f"for index in range(len({path})):", f"    {entry} = {detached(entry, holder.nesting[1:], method)}"]
    return [f"{path} = {detached(path, holder.nesting, method)}"]


def detached(path: str, nesting: Sequence[Container], method: str = "detach()") -> str:
    """An expression for the same structure, with every tensor in it detached."""
    if not nesting:
        return f"{path}.{method}"
    item = "t" if len(nesting) == 1 else f"part{len(nesting) - 1}".removesuffix("1")
    inner = detached(item, nesting[1:], method)
    match nesting[0]:
        case "tuple":
            return f"tuple({inner} for {item} in {path})"
        case "named tuple":
            return f"{path}._make({inner} for {item} in {path})"
        case "dict":
            return f"{{key: {inner} for key, {item} in {path}.items()}}"
        case _:
            return f"[{inner} for {item} in {path}]"


def _detach_in_method(holders: Sequence[Holder], request: FixRequest) -> tuple[list[Splice], list[str]]:
    """Where a library has the loop: at the end of the user's method that it calls once in each pass."""
    old = request.old_graph
    making = {node for _, made in old.carried for node in _outermost_in_pass(old.chain(made), request)}
    methods = set(map(scope_of, making))
    method = methods.pop() if methods else request.backward_chain[0]
    owner = class_of(method)
    if methods or old.loop or owner is None or not isinstance(method, FUNCTIONS):
        raise NoEdit("no variable that holds the old result can be reached from the loop")
    by_slot: dict[int, tuple[str, Holder]] = {}
    for holder in holders:
        for length, types in holder.owners:
            if owner.name in types and holder.is_assignable:
                by_slot[holder.reference.slot] = (method.args.args[0].arg + holder.reference.path[length:], holder)
    last = method.body[-1]
    is_covered = _cover_all([holder for _, holder in by_slot.values()], request)
    returns_result = isinstance(last, ast.Return)
    makes_state = any(contains(last, node) for node in making)
    reads_state = reads(last) & {path for path, _ in by_slot.values()}
    if not is_covered or (returns_result and (makes_state or reads_state)):
        raise NoEdit("the method still needs the state's graph when it returns")
    lines = [line for path, holder in by_slot.values() for line in _detaching(path, holder, request)]
    change = splices.insert_before(last, lines) if returns_result else splices.insert_after(last, lines)
    return [change], [path for path, _ in by_slot.values()]


def _outermost_in_pass(chain: list[ast.AST], request: FixRequest) -> list[ast.AST]:
    """The outermost call that had ended by the time of the backward, if there is one."""
    return [node for node in chain if node not in request.backward_chain][-1:]


def _appends(request: FixRequest) -> dict[ast.Call, str]:
    """The calls that add to a container which holds a carried result, each with the container's path."""
    old = request.old_graph
    carried = {made for _, made in old.carried}
    holders = [holder for holder in _holders(request) if holder.nodes & carried]
    makers = [node for made in carried for node in old.chain(made)]
    found = {}
    for scope in dict.fromkeys(map(scope_of, [*makers, *request.backward_chain])):
        for call in calls_in([scope], *_APPENDS):
            path = dotted(receiver(call)) or ""
            owner, dot, attributes = path.partition(".")
            for holder in holders:
                container = holder.reference.path.partition("[")[0]
                is_same = container == path and request.references.visible([holder.reference], call)
                if is_same or (owner == "self" and container.endswith(dot + attributes)):
                    found[call] = path
    if not found:
        raise NotApplicable("no list collects the old results")
    return found


@rule(
    _example(
        "scores, rewards, log = [], [], []",
        "for step in range(2):",
        "    scores.append(net(x).sum())",
        "    rewards.append(step)",
        "    log.append(step)",
        "loss = sum(score * reward for score, reward in zip(scores, rewards))",
        adds="rewards.clear()",
    ),
    _example("bank = []", "bank.append(net(x))", "loss = sum(bank).sum()", declines="inner loop"),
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
    backward = _frames_from_loop(request)[0]
    helpers = {scope_of(node) for node in (*_frames_from_loop(request)[1:], *appends)} - {scope_of(loop)}
    code = [node for block in (loop, *helpers) for node in ast.walk(block)]
    reassigned = {_last_part(node) for node in code if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))}
    indexed = {_last_part(node.value) for node in code if isinstance(node, ast.Subscript)}
    cleared = {_last_part(receiver(call)) for call in calls_in([loop, *helpers], "clear", "pop", "popleft")}
    own = {_last_part(receiver(call)) for call in appends}
    if own & (reassigned | cleared | indexed) or _is_bounded(request):
        raise NoEdit("the list is meant to keep results from earlier passes")
    # The lists that go with it, such as the rewards, must keep the same length.
    readers = [*feeding(statement_of(backward)), *map(scope_of, _frames_from_loop(request)[1:])]
    needed = {name.rpartition(".")[2] for name in reads(*readers)} - reassigned - cleared
    fillers = calls_in([*inner_loops, *(scope_of(call) for call in appends if scope_of(call) in helpers)], *_APPENDS)
    chosen = [call for call in (*appends, *fillers) if _last_part(receiver(call)) in own | needed]
    lists = sorted({_as_seen_from(backward, call, request) for call in chosen})
    place = _end_of_pass(backward, [], request)
    change = splices.insert_after(place, [f"{name}.clear()" for name in lists])
    effect = "Each loss then holds only the results of its own pass."
    summary = f"Empty {listed(lists)} at the end of each pass."
    return Candidate(summary, [change], effect, changes_training=True, tidying=_tidying(request))


def _last_part(variable: ast.AST | None) -> str:
    """ "rewards" for both `self.rewards` and `agent.rewards`."""
    return (dotted(variable) or "").rpartition(".")[2]


def _as_seen_from(node: ast.AST, append: ast.Call, request: FixRequest) -> str:
    """The list that a call appends to, as the node's function must write it."""
    path = dotted(receiver(append)) or ""
    owner, _, attribute = path.rpartition(".")
    if scope_of(append) is scope_of(node) or root_name(path) not in local_names(scope_of(append)):
        return path
    holders = [holder for holder in _holders(request) if "." in holder.reference.path]
    spelled = request.references.spelling([holder.reference for holder in holders], node)
    if not owner or spelled is None:
        raise NoEdit(f"the loop has no name for `{path}`")
    return f"{spelled.partition('[')[0].rpartition('.')[0]}.{attribute}"


def _is_bounded(request: FixRequest) -> bool:
    return any("deque" in holder.nesting for holder in _holders(request))


@rule(
    _example(
        "import collections\nbank = collections.deque([(x, 0)], maxlen=2)",
        "key = net(x)",
        "loss = sum((key * old).sum() for old, _ in bank)",
        "bank.append((key, 1))",
        adds="bank.append((key.detach(), 1))",
    ),
    _example("bank = []", "bank.append(net(x))", "loss = sum(bank).sum()", declines="own pass"),
)
def detach_when_stored(request: FixRequest) -> Candidate:
    """For a memory bank or a replay buffer."""
    old, appends = request.old_graph, _appends(request)
    _require_learning_from_own_pass(request)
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
    return Candidate(summary, changes, effect, changes_training=True, tidying=_tidying(request))


def _parts_of_entry(entry: ast.expr) -> list[ast.expr]:
    """The entry itself, and what it packs up: the items of a tuple or a dict, or the arguments of a record."""
    packed = getattr(entry, "elts", None) or getattr(entry, "values", None) or getattr(entry, "args", [])
    return [entry, *packed, *(each.value for each in getattr(entry, "keywords", ()))]


def _is_read_in_same_pass(append: ast.Call, request: FixRequest) -> bool:
    """Whether a new entry can reach this pass's loss through the container."""
    old = request.old_graph
    began = old.previous_pass.tick if old.previous_pass else 0
    has_new_entry = any(
        holder.newest > began for holder in _holders(request) if "[" in holder.reference.path or holder.nesting
    )
    readers = [node for user, _ in old.carried for node in old.chain(user) if scope_of(node) is scope_of(append)]
    return has_new_entry and not (readers and all(statement_of(node).lineno < append.lineno for node in readers))
