"""Splits a failing graph at the write: which part is from before it, and how the newer part hangs on to that."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable

from ..._facts import Graph, Site
from ..code import splices
from ..code.documents import NoEdit
from ..code.splices import Splice
from ..code.syntax import (
    after,
    calls_in,
    enclosing,
    is_true,
    keyword,
    loops_around,
    receiver,
    scope_of,
    source_of,
    statement_of,
)
from ..code.variables import feeding
from .candidate import FixRequest

Edge = tuple[int, int]  # a node and one of its inputs

_COMPARISONS = ("Sub", "Rsub", "Div", "MseLoss", "L1Loss", "SmoothL1Loss", "HuberLoss", "KlDiv")


class OldGraph:
    def __init__(self, request: FixRequest) -> None:
        finding = request.finding
        culprit = next((event for event in finding.timeline if event.role == "overwritten"), None)
        if request.graph is None or culprit is None or not finding.path:
            raise NoEdit
        self._bug, self._write_tick = request, culprit.ticks[1]
        self.graph: Graph = request.graph
        early = (number for number, node in enumerate(self.graph.nodes) if (node.tick or 0) < self._write_tick)
        self._old = set(itertools.filterfalse(self.is_leaf, early))

    def is_leaf(self, number: int) -> bool:
        return self.graph.nodes[number].name == "AccumulateGrad"

    def is_old(self, number: int) -> bool:
        return number in self._old

    @functools.cached_property
    def spoiled(self) -> set[int]:
        finding, sites = self._bug.finding, self.graph.sites
        places = {(other.node, other.site) for other in finding.others}
        return {finding.path[-1]} | {
            number
            for number, node in enumerate(self.graph.nodes)
            if any(save.stale for save in node.saves)
            and (node.name, None if node.site is None else sites[node.site]) in places
        }

    @functools.cached_property
    def tainted(self) -> set[int]:
        """The old nodes whose results came through a spoiled one."""
        users: dict[int, list[int]] = {}
        for number in self._old:
            for following in self.graph.nodes[number].inputs:
                users.setdefault(following, []).append(number)
        found, ahead = set(self.spoiled), list(self.spoiled)
        while ahead:
            fresh = [user for user in users.get(ahead.pop(), ()) if user not in found]
            found.update(fresh)
            ahead += fresh
        return found

    @functools.cached_property
    def handovers(self) -> list[Edge]:
        """Where a newer node takes a tainted result."""
        newer = (number for number in range(len(self.graph.nodes)) if number not in self._old)
        return [(number, old) for number in newer for old in self.graph.nodes[number].inputs if old in self.tainted]

    def reached(self, starts: Iterable[int], cut: Collection[Edge] = ()) -> set[int]:
        found = set(starts)
        ahead, cut = list(found), set(cut)
        while ahead:
            number = ahead.pop()
            fresh = {each for each in self.graph.nodes[number].inputs if (number, each) not in cut} - found
            found |= fresh
            ahead += fresh
        return found

    def chain(self, number: int) -> list[ast.AST]:
        """Empty where the node's making was not observed."""
        site = self.graph.nodes[number].site
        return [] if site is None else self._chains(site)

    @functools.cached_property
    def _chains(self) -> functools._lru_cache_wrapper[list[ast.AST]]:
        return functools.cache(lambda site: self._bug.workspace.chain(self.graph.sites[site]))

    def statements(self, numbers: Iterable[int]) -> set[ast.stmt]:
        """Every statement that was running when one of these nodes was made."""
        by_site = {self.graph.nodes[number].site: number for number in numbers}
        return {each for number in by_site.values() for node in self.chain(number) for each in enclosing(node)}

    @functools.cached_property
    def next_steps(self) -> list[ast.Call]:
        """The optimizer steps that would have used the failing backward's gradients."""
        return steps_after(self._bug.backward, self._bug)

    @functools.cached_property
    def learners(self) -> set[int]:
        """The leaves that the failing backward is meant to train, as far as that can be told."""
        optimizers = [
            self._bug.fix_context.optimizer_info(source_of(receiver(step) or step)) for step in self.next_steps
        ]
        if optimizers and all(optimizers):
            return {leaf for optimizer_info in optimizers if optimizer_info for leaf in optimizer_info.leaves}
        leaves, mutation = set(filter(self.is_leaf, range(len(self.graph.nodes)))), self._bug.finding.mutation
        stepped = self._bug.fix_context.optimizer_info(mutation.optimizer or "")
        takes_turns = stepped and self.next_steps and not mutation.shared_with
        return leaves - stepped.leaves if stepped and takes_turns else leaves

    @functools.cached_property
    def earlier_backward(self) -> Site | None:
        """The last one up to the write."""
        return next(
            (site for tick, site in reversed(self._bug.fix_context.backwards) if tick <= self._write_tick), None
        )

    @functools.cached_property
    def loop(self) -> ast.For | ast.While | None:
        """The loop in whose previous pass the failing line ran the earlier backward."""
        chain = self._bug.backward
        if self.earlier_backward is None or self._bug.workspace.chain(self.earlier_backward) != chain:
            return None
        return next((loop for node in chain for loop in loops_around(node)), None)

    @functools.cached_property
    def is_only_compared(self) -> bool:
        """Whether the new loss merely measures something against the old value, as against a target."""
        return bool(self.handovers) and all(
            self.graph.nodes[new].name.startswith(_COMPARISONS) for new, _ in self.handovers
        )

    def needless_retain_graph(self, still_used: Iterable[int]) -> list[Splice]:
        """Drops the earlier backward's `retain_graph=True`, if none of these nodes can have been in its graph."""
        with contextlib.suppress(NoEdit):
            earlier = self._bug.workspace.chain(self.earlier_backward)
            call, old = earlier[0], [number for number in still_used if self.is_old(number)]
            flag = keyword(call, "retain_graph")
            if not (isinstance(call, ast.Call) and flag and is_true(flag)):
                return []
            scope, failing = scope_of(call), self._bug.backward[0]
            later = [*loops_around(call), *(each for outer in enclosing(call) for each in after(outer))]
            if set(calls_in(later, "backward", "grad")) - {call, failing} or scope is not scope_of(failing):
                return []
            is_shared = call is failing or self.statements(old) & set(feeding(statement_of(call)))
            is_traceable = all(scope in map(scope_of, self.chain(number)) for number in old)
            if not old or (is_traceable and not is_shared):
                return [splices.drop_argument(call, flag)]
        return []


# One finding's strategies run in a row, and share its walks of the graph.
old_graph = functools.lru_cache(maxsize=1)(OldGraph)


def steps_after(backward: list[ast.AST], request: FixRequest) -> list[ast.Call]:
    steps: list[ast.Call] = []
    for statement in (each for outer in enclosing(backward[0])[:2] for each in after(outer)):
        if calls_in([statement], "backward"):
            break
        steps += [call for call in calls_in([statement], "step") if _steps_an_optimizer(call, request)]
    return steps


def _steps_an_optimizer(call: ast.Call, request: FixRequest) -> bool:
    name = source_of(receiver(call) or call)
    lists = {
        path.partition("[")[0].rpartition(".")[2] for each in request.fix_context.optimizers for path in each.names
    }
    return not call.args and name.partition("[")[0].rpartition(".")[2] in lists
