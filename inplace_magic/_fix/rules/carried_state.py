"""Fixes for a result that one pass of a loop hands to the next, with its graph."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from ..._facts import Holder
from ..._source.dataflow import feeding, is_read_after, reads, sets
from ..._source.tree import FUNCTIONS, class_of, contains, scope_of, statement_of
from ..._util.paths import root_name
from ..analysis.detaching import detached
from ..analysis.passes import carrying_holders, cut_between_passes, end_of_pass, frames_from_loop
from ..analysis.resolver import without_indices
from ..candidate import Candidate, listed
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit
from . import Example, rule


@rule(
    Example("""
        h = x
        for _ in range(3):
            h = net(h)
            loss = h.sum()
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
      +     h = h.detach()
    """),
    Example("""
        s = (x, x)
        for _ in range(3):
            s = net(s[0]), net(s[1])
            loss = sum(s).sum()
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
      +     s = tuple(t.detach() for t in s)
    """),
    Example("""
        s = {'h': x, 'n': 0}
        for _ in range(3):
            s['h'] = net(s['h'])
            loss = s['h'].sum()
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
      +     s['h'] = s['h'].detach()
    """),
    Example("""
        def keep(layer, inputs, out):
            layer.v = out + getattr(layer, 'v', 0)
            return layer.v
        net[1].register_forward_hook(keep)
        for _ in range(3):
            loss = net(net(x)).sum()
            opt.zero_grad()
      -     loss.backward(retain_graph=True)
      +     loss.backward()
            opt.step()
      +     net[1].v = net[1].v.detach()
    """),
    Example(
        """
        old = net(x)
        for _ in range(3):
            loss = net(old).sum()
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()
        """,
        declines="earlier pass",
    ),
    Example(
        """
        bank = [{'key': x, 'age': 0}]
        for _ in range(3):
            key = net(x)
            loss = (key * bank[-1]['key']).sum()
            bank.append({'key': key, 'age': 0})
            loss.backward()
        """,
        declines="grows",
    ),
)
def detach_state(request: FixRequest) -> Candidate:
    holders = carrying_holders(request)
    change, names = _detach_in_loop(holders, request) or _detach_in_method(holders, request)
    if _has_entries_of_several_passes([each for each in holders if each.reference.path in names], request):
        raise NoEdit("the list of old results grows in each iteration, so its entries cannot be detached one by one")
    summary = f"Detach {listed(names)} at the end of each iteration."
    effect = "Detaching is the usual way to carry values over: it keeps them, but forgets how they were computed."
    return Candidate(summary, [change], effect, cut_between_passes(request))


def _detach_in_loop(holders: Sequence[Holder], request: FixRequest) -> tuple[Splice, list[str]] | None:
    """The edit and what it detaches, in the outermost function that can reach all of the state."""
    for node in frames_from_loop(request):
        place = end_of_pass(node, holders, request)
        chosen = _carrying_at(place, holders, request)
        if _cover_all(chosen, request):
            lines = [line for holder in chosen for line in _detaching_lines(holder.reference.path, holder, request)]
            return splices.insert_after(place, lines), [holder.reference.path for holder in chosen]
    return None


def _has_entries_of_several_passes(holders: Sequence[Holder], request: FixRequest) -> bool:
    """Whether one list holds both this pass's result of an op and an earlier pass's."""
    began = request.old_graph.pass_began
    entries = [holder for holder in holders if re.search(r"\[\d+\]", holder.reference.path)]
    older = {(without_indices(each.reference.path), each.places) for each in entries if each.newest < began}
    newer = {(without_indices(each.reference.path), each.places) for each in entries if each.newest > began}
    return bool(older & newer)


def _cover_all(holders: Sequence[Holder], request: FixRequest) -> bool:
    old = request.old_graph
    return {old.place(made) for _, made in old.carried} <= {place for holder in holders for place in holder.places}


def _carrying_at(place: ast.stmt, holders: Sequence[Holder], request: FixRequest) -> list[Holder]:
    """One holder for each variable, attribute or entry whose value goes on into the next pass from here."""
    used, loop_variables = reads(scope_of(place)), _loop_variables(scope_of(place))

    def awkwardness(holder: Holder) -> tuple[bool, bool, int]:
        root = root_name(holder.reference.path)
        return root in loop_variables, root not in used, len(holder.reference.path)

    by_slot: dict[int, Holder] = {}
    for holder in sorted(holders, key=awkwardness):
        if _can_assign_at(place, holder, request) and _reaches_next_pass(place, holder, request):
            by_slot.setdefault(holder.reference.slot, holder)
    return sorted(by_slot.values(), key=lambda holder: holder.reference.path)


def _can_assign_at(place: ast.stmt, holder: Holder, request: FixRequest) -> bool:
    reference, scope = holder.reference, scope_of(place)
    if not (holder.is_assignable and request.resolver.visible([reference], place)):
        return False
    is_global_variable = reference.path.isidentifier() and reference.frame.line is None
    if is_global_variable and isinstance(scope, FUNCTIONS):
        return reference.path in _declared_global(scope)  # or else assigning it would make it a local
    return True


def _reaches_next_pass(place: ast.stmt, holder: Holder, request: FixRequest) -> bool:
    if "." in holder.reference.path:  # any method may read an attribute
        return True
    if holder.nesting and not _feeds_the_loss(holder, request):
        return False
    return _is_live(root_name(holder.reference.path), place)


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


def _detaching_lines(path: str, holder: Holder, request: FixRequest) -> list[str]:
    # `autograd.grad` raises for an input that needs no gradient.
    is_differentiated = any(holder.places & call.differentiated for call in request.context.backwards)
    method = "detach().requires_grad_()" if is_differentiated else "detach()"
    if holder.nesting[:1] == ("deque",):
        entry = f"{path}[index]"
        return [f"for index in range(len({path})):", f"    {entry} = {detached(entry, holder.nesting[1:], method)}"]
    return [f"{path} = {detached(path, holder.nesting, method)}"]


def _detach_in_method(holders: Sequence[Holder], request: FixRequest) -> tuple[Splice, list[str]]:
    """The edit and what it detaches, where a library has the loop and calls a method of the user's in each pass."""
    old = request.old_graph
    making = {call for _, made in old.carried if (call := old.finished_call(made))}
    methods = set(map(scope_of, making))
    method = methods.pop() if len(methods) == 1 else None
    if old.loop or not isinstance(method, FUNCTIONS) or (owner := class_of(method)) is None:
        raise NoEdit("no variable that holds the old result can be reached from the loop")
    state = _attributes_of(owner, method.args.args[0].arg, holders)
    last = method.body[-1]
    returns = isinstance(last, ast.Return)
    last_needs_graph = any(contains(last, node) for node in making) or bool(reads(last) & state.keys())
    if not _cover_all(list(state.values()), request) or (returns and last_needs_graph):
        raise NoEdit("the state must still carry gradients when the method returns")
    lines = [line for path, holder in state.items() for line in _detaching_lines(path, holder, request)]
    insert = splices.insert_before if returns else splices.insert_after
    return insert(last, lines), list(state)


def _attributes_of(owner: ast.ClassDef, self_name: str, holders: Sequence[Holder]) -> dict[str, Holder]:
    """The holders within an object of this class, by the paths that its methods would write."""
    by_slot: dict[int, tuple[str, Holder]] = {}
    for holder in holders:
        for length, class_names in holder.owners:
            if owner.name in class_names and holder.is_assignable:
                by_slot[holder.reference.slot] = (self_name + holder.reference.path[length:], holder)
    return dict(by_slot.values())
