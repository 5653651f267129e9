"""Drops a `retain_graph=True` that a fix has made needless."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

from ..._source.calls import calls_in, is_true, keyword
from ..._source.tree import following, loops_around
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit
from .old_graph import Edge


def needless_once_cut(cut: Collection[Edge], request: FixRequest) -> list[Splice]:
    """`needless_retain_graph`, for a failing backward that will no longer cross these edges."""
    old = request.old_graph
    return needless_retain_graph(request, old.behind(old.graph.roots, cut))


def needless_retain_graph(request: FixRequest, still_used: Iterable[int]) -> list[Splice]:
    """The splice that drops the earlier backward's flag, if no backward needs that graph any more.

    `still_used` are the nodes that the failing backward will reach once it is fixed.
    """
    old = request.old_graph
    earlier = old.previous_pass or old.earlier_backward
    if earlier is None or old.backwards_since(earlier.tick):
        return []
    try:
        chain, failing = request.workspace.chain(earlier.site), request.backward_chain
    except NoEdit:
        return []
    call, flag = chain[0], keyword(chain[0], "retain_graph")
    if not (isinstance(call, ast.Call) and flag and is_true(flag)):
        return []
    is_shared_helper = call is failing[0] and chain != failing
    if is_shared_helper or _has_another_backward(call, failing):
        return []
    if any(old.was_in(earlier, number) for number in still_used if number not in old.leaves):
        return []
    return [splices.drop_argument(call, flag)]


def _has_another_backward(earlier: ast.Call, failing: list[ast.AST]) -> bool:
    """Whether the code has a backward that the run did not get to, which may need the graph too."""
    later = [statement for node in failing for statement in following(node)]
    calls = calls_in([*loops_around(earlier), *later], "backward", "grad")
    return any(call not in (earlier, failing[0]) for call in calls)
