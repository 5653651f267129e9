"""Drops a `retain_graph=True` that a fix has made needless."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..._source.calls import calls_in, is_true, keyword
from ..._source.tree import following, loops_around
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit


def needless_retain_graph(request: FixRequest, still_used: Iterable[int]) -> list[Splice]:
    """`still_used` are the nodes that the failing backward will reach once it is fixed."""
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
    older = [number for number in still_used if number not in old.leaves and old.tick(number) < earlier.tick]
    if is_shared_helper or any(not old.place(number) or old.place(number) in earlier.reached for number in older):
        return []
    # A backward that the run did not get to may need the graph too.
    later = [*loops_around(call), *(statement for node in failing for statement in following(node))]
    if set(calls_in(later, "backward", "grad")) - {call, failing[0]}:
        return []
    return [splices.drop_argument(call, flag)]
