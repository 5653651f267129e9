"""Splits a failing graph at the write: which part is from before it, and how the newer part hangs on to that."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterable, Sequence

from ..._compat import torch_nodes
from ..._facts import BackwardInfo, Finding, FixContext, Graph, StepInfo
from ..._source.tree import Loop, contains, enclosing, loops_around
from ..workspace import NoEdit, Workspace

Edge = tuple[int, int]  # a node and one of its inputs


class OldGraph:
    def __init__(self, finding: Finding, graph: Graph, context: FixContext, workspace: Workspace) -> None:
        culprit = next((event for event in finding.timeline if event.role == "overwritten"), None)
        if not finding.path or not context.backwards:
            raise NoEdit("the operation that saved the tensor was not found")
        self.graph, self.nodes = graph, graph.nodes
        self._finding, self._context, self._workspace = finding, context, workspace
        self._chains: dict[int, list[ast.AST]] = {}
        self.write_tick = culprit.ticks[1] if culprit else self.tick(finding.path[-1]) + 1
        self.leaves = {number for number, node in enumerate(graph.nodes) if node.name == torch_nodes.LEAF}
        self.ops = [number for number in range(len(graph.nodes)) if number not in self.leaves]
        self.old = {number for number in self.ops if self.tick(number) < self.write_tick}

    def tick(self, number: int) -> int:
        return self.nodes[number].tick or 0

    def place(self, number: int) -> int:
        return self._context.places[number]

    @functools.cached_property
    def _inputs(self) -> list[tuple[int, ...]]:
        return [node.inputs for node in self.nodes]

    @functools.cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.nodes]
        for number, node in enumerate(self.nodes):
            for following in node.inputs:
                users[following].append(number)
        return users

    @functools.cached_property
    def spoiled(self) -> set[int]:
        """The nodes that can no longer run."""
        finding = self._finding
        if finding.kind == "freed_graph":
            return {finding.path[-1], *filter(self.was_in_earlier_backward, self.old)}
        writers = [finding.mutation.site, *finding.mutation.further_steps]
        saves = self._context.stale_saves
        own = {save.node for save in saves if any(site and site.same_line(save.written_at) for site in writers)}
        return {finding.path[-1], *own}

    def was_in(self, backward: BackwardInfo, number: int) -> bool:
        """Whether that backward ran the node. An older node whose place was not observed counts."""
        place = self.place(number)
        return self.tick(number) < backward.tick and (not place or place in backward.reached)

    def was_in_earlier_backward(self, number: int) -> bool:
        return self.earlier_backward is not None and self.was_in(self.earlier_backward, number)

    @functools.cached_property
    def earlier_losses(self) -> list[int]:
        """The nodes that the earlier backward started from, where the failing graph has them too."""
        earlier = self.earlier_backward
        if earlier is None:
            return []
        return [
            number for number in self.ops if self.place(number) in earlier.losses and self.tick(number) < earlier.tick
        ]

    @property
    def is_same_loss(self) -> bool:
        """Whether the failing backward starts from the earlier one's loss, but for a factor."""
        return any(self.place(number) in self._context.backwards[-1].losses for number in self.earlier_losses)

    def behind(self, starts: Iterable[int], cut: Collection[Edge] = ()) -> set[int]:
        """These nodes, and all that their gradients reach without crossing a cut edge."""
        return _reached(starts, self._inputs, set(cut))

    def computed_from(self, starts: Iterable[int], cut: Collection[Edge] = ()) -> set[int]:
        """These nodes, and all whose results came through one of them without crossing a cut edge."""
        return _reached(starts, self.users, {(made, user) for user, made in cut})

    @functools.cached_property
    def tainted(self) -> set[int]:
        """The old nodes whose results came through a spoiled one."""
        return self.computed_from(self.spoiled) & (self.old | self.spoiled)

    @functools.cached_property
    def handovers(self) -> list[Edge]:
        """Where a newer node takes a tainted result."""
        return [(user, old) for old in sorted(self.tainted) for user in self.users[old] if user not in self.tainted]

    def chain(self, number: int) -> list[ast.AST]:
        """What was running when the node was made; empty where that was not observed."""
        site = self.nodes[number].site
        if site is None:
            return []
        if site not in self._chains:
            self._chains[site] = self._workspace.chain(self.graph.sites[site])
        return self._chains[site]

    def finished_call(self, number: int) -> ast.AST | None:
        """The outermost call that made the node, of those that had ended by the time of the failing backward."""
        running = self._workspace.chain(self._finding.backward.site)
        return next((node for node in reversed(self.chain(number)) if node not in running), None)

    def statements(self, numbers: Iterable[int]) -> set[ast.stmt]:
        """Every statement that was running when one of these nodes was made."""
        one_for_each_site = {self.nodes[number].site: number for number in numbers}
        running = {node for number in one_for_each_site.values() for node in self.chain(number)}
        return {statement for node in running for statement in enclosing(node)}

    @functools.cached_property
    def earlier_backward(self) -> BackwardInfo | None:
        """The last one up to the write."""
        earlier = [call for call in self._context.backwards[:-1] if call.tick <= self.write_tick]
        return earlier[-1] if earlier else None

    @functools.cached_property
    def previous_pass(self) -> BackwardInfo | None:
        """The failing backward's own last run, if the spoiled forward is older than that."""
        *earlier, failing = self._context.backwards
        saved_at = self.tick(self._finding.path[-1])
        runs = [call for call in earlier if call.place == failing.place and call.tick > saved_at]
        return runs[-1] if runs else None

    @property
    def pass_began(self) -> int:
        """The tick of the previous pass's backward; 0 where there was none."""
        return self.previous_pass.tick if self.previous_pass else 0

    @functools.cached_property
    def loop(self) -> Loop | None:
        """The user's loop in whose previous pass the failing backward ran before."""
        if self.previous_pass is None:
            return None
        chain = self._workspace.chain(self._finding.backward.site)
        return next((loop for node in chain for loop in loops_around(node)), None)

    @functools.cached_property
    def carried(self) -> list[Edge]:
        """Where this pass takes a result that an earlier pass made."""
        if self.previous_pass is None:
            return []
        began = self.previous_pass.tick
        edges = [(user, made) for made in self.ops if self.tick(made) < began for user in self.users[made]]
        return [(user, made) for user, made in edges if self.tick(user) > began and self._is_made_in_each_pass(made)]

    def _is_made_in_each_pass(self, number: int) -> bool:
        if self.loop is not None:
            return any(contains(self.loop, node) for node in self.chain(number))
        place = self.place(number)  # the loop is a library's
        return any(place in each.places and each.newest > self.tick(number) for each in self._context.holders)

    @functools.cached_property
    def steps(self) -> list[StepInfo]:
        """Those since the spoiled forward."""
        saved_at = self.tick(self._finding.path[-1])
        return [step for step in self._context.steps if step.tick > saved_at]

    @functools.cached_property
    def spoiling_steps(self) -> list[StepInfo]:
        """The step that the finding blames, and those that were merged with it."""
        mutation = self._finding.mutation
        blamed = [step for step in self.steps if step.tick <= self.write_tick][-1:] if mutation.optimizer else []
        return [
            step
            for step in self.steps
            if step in blamed or any(site.same_line(step.site) for site in mutation.further_steps)
        ]

    def backwards_since(self, tick: int) -> list[BackwardInfo]:
        """Without the failing one."""
        return [call for call in self._context.backwards[:-1] if call.tick > tick]


def _reached(starts: Iterable[int], neighbours: Sequence[Sequence[int]], cut: set[tuple[int, int]]) -> set[int]:
    """The starts, and all that can be reached from them without going from the first of a cut pair to its second."""
    found = set(starts)
    ahead = list(found)
    for number in ahead:  # it grows as we go
        for neighbour in neighbours[number]:
            if neighbour not in found and not (cut and (number, neighbour) in cut):
                found.add(neighbour)
                ahead.append(neighbour)
    return found
