"""What the fixes for a loop share: what holds the results of earlier passes, and where a pass ends."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._facts import Holder
from ..._source.calls import calls_in
from ..._source.dataflow import sets
from ..._source.tree import after, contains, following, loops_around, statement_of
from ..candidate import DETACH, GraphChange
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable


def carrying_holders(request: FixRequest) -> list[Holder]:
    """What holds a carried result, or the one that this pass has made in its place."""
    old = request.old_graph
    if not old.carried or old.spoiled & old.behind(old.graph.roots, old.carried):
        raise NotApplicable("the old graph is not one that an earlier pass handed on")
    places = {old.place(made) for _, made in old.carried}
    return [holder for holder in request.context.holders if holder.places & places]


def cut_between_passes(request: FixRequest) -> GraphChange:
    return GraphChange(DETACH, cut=request.old_graph.carried, is_between_passes=True)


def frames_from_loop(request: FixRequest) -> list[ast.AST]:
    """The calls that lead to the backward, from the loop's frame inwards."""
    loop, chain = request.old_graph.loop, request.backward_chain
    if loop is not None:
        depth = next(depth for depth, node in enumerate(chain) if contains(loop, node))
        return chain[depth::-1]
    site = request.finding.backward.site  # the loop is a library's, and the backward may be too
    return [] if site is None or site.library else chain[:1]


def end_of_pass(node: ast.AST, holders: Sequence[Holder], request: FixRequest) -> ast.stmt:
    """The last statement, of those that run whenever this backward does, that steps or sets the state."""
    names = {holder.reference.path.partition("[")[0] for holder in holders}
    steps = [call for step in request.old_graph.steps if step.site for call in request.workspace.chain(step.site)]
    place = statement_of(node)
    for statement in after(place):
        if sets(statement) & names or any(contains(statement, call) for call in steps):
            place = statement
    # Where the backward runs only in some passes, the graph is meant to span the others. So the place leaves the
    # backward's block only for another backward, whose loss may still need the state's graph.
    loops = loops_around(node)[:1]
    for statement in following(node):
        is_in_pass = all(contains(loop, statement) for loop in loops)
        if is_in_pass and calls_in([statement], "backward") and statement.lineno > place.lineno:
            place = statement
    if isinstance(place, ast.Return):
        raise NoEdit("the function returns on the line of its `backward()`")
    return place
