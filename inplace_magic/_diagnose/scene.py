"""Everything that is known at the end of one backward call, and the findings that follow from it."""

from __future__ import annotations

import ast
import functools
import math
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from .._facts import Backward, Clues, Consumer, Finding, Graph, GraphSave, Kind, Mutation, OtherSave, Status, Trainer
from .._record.log import Write
from .._record.memory import Layout, memory_of
from .._record.optimizers import Step, parameters_of
from .._record.recorder import BackwardCall
from . import tensors
from .carrier import find_carrier
from .live_graph import LiveGraph, name_of
from .names import Names
from .regions import as_index
from .saves import Spoiled
from .sketch import Sketch, SoundSaves, module_path
from .source import Sources, syntax_at, user_calls
from .timeline import build_timeline, optimizer_name


class Scene:
    def __init__(
        self,
        live: LiveGraph,
        call: BackwardCall,
        activity: Iterable[Step | BackwardCall],
        sources: Sources,
        effort: int,
    ) -> None:
        self.live, self.call, self.activity, self.sources = live, call, list(activity), sources
        self.names = Names.in_frames((frame for frame, _ in traceback.walk_stack(sys._getframe())), effort)

    def sketch(self, saves: SoundSaves | None = None) -> Sketch:
        return Sketch(self.live, self.names, saves or SoundSaves(self.live, self.names), self.call.moment)

    def explain(self, found: list[tuple[Spoiled, Status]], sketch: Sketch) -> tuple[list[Finding], Graph]:
        """One finding for each cause: a kind of tensor and a writing line."""
        causes: dict[object, list[Spoiled]] = {}
        statuses: dict[object, Status] = {}
        label_of = functools.partial(self._short_label, labels={})
        for spoiled, status in found:
            write = spoiled.write
            site = self.sources.of(write.moment.stack) if write and write.route != "numpy" else None
            cause = (tensors.kind_of(spoiled, self.names), site and (site.where, site.line))
            causes.setdefault(cause, []).append(spoiled)
            statuses.setdefault(cause, status)
        stale = [(each.node, _as_graph_save(each, label_of(each))) for each, _ in found if each.node is not None]
        graph = sketch.to_graph(self.sources, stale)
        findings = []
        for (first, *rest), status in zip(causes.values(), statuses.values(), strict=True):
            others = Counter(_as_other_save(spoiled, label_of(spoiled), graph) for spoiled in rest)
            listed = tuple(replace(other, count=count) for other, count in others.items())
            findings.append(replace(self._finding(first, status, graph), others=listed))
        return findings, graph

    def clues(self) -> Clues:
        leaves = {id(leaf): number for number, leaf in self.live.leaves.items()}
        trainers = []
        for optimizer in self.names.optimizers:
            parameters = parameters_of(optimizer)
            held = frozenset(leaves[id(parameter)] for parameter in parameters if id(parameter) in leaves)
            has_frozen = not all(parameter.requires_grad for parameter in parameters)
            trainers.append(Trainer(tuple(self.names.paths(optimizer)), held, has_frozen))
        moments = (entry.moment for entry in self.activity if isinstance(entry, BackwardCall))
        backwards = tuple((moment.tick, site) for moment in moments if (site := self.sources.of(moment.stack)))
        return Clues(tuple(trainers), backwards, self.names.holders_of_results(), tuple(self.names.in_place_layers()))

    def consumer(self, number: int | None, slot: str | None = None) -> Consumer:
        if number is None:
            return Consumer()
        name, moment = name_of(self.live.nodes[number]), self.live.moments[number]
        if moment is None:
            return Consumer(name, slot)
        stack = moment.stack
        return Consumer(name, slot, module_path(stack, self.names), stack.module_type, self.sources.at(moment))

    def backward(self, graph: Graph) -> Backward:
        """The loss goes by what the line calls it, since a helper has a name of its own for it."""
        calls = user_calls(self.call.moment.stack)
        call = syntax_at(calls[0]) if calls else None
        loss = _loss_in(call)
        # A transform such as `jacobian` makes a loss of its own, which would go by the name of its result.
        is_explicit = not isinstance(call, ast.Call) or ast.unparse(call.func).endswith(("backward", "autograd.grad"))
        if loss is None and len(graph.roots) == 1 and is_explicit:
            loss = graph.nodes[graph.roots[0]].label
        return Backward(self.sources.at(self.call.moment), loss, self.call.retains_graph)

    def _short_label(self, spoiled: Spoiled, labels: dict[object, str | None]) -> str | None:
        key = spoiled.saved and (spoiled.saved.history.key, spoiled.saved.layout)
        if key not in labels:
            aliases = tensors.known_aliases(spoiled, self.names)
            labels[key] = self.names.best(aliases[0]) if aliases else None
        return labels[key]

    def _finding(self, spoiled: Spoiled, status: Status, graph: Graph) -> Finding:
        kind, write = tensors.kind_of(spoiled, self.names), spoiled.write
        consumer = self.consumer(spoiled.node, spoiled.slot)
        maker = self._maker(spoiled, kind, graph)
        tensor, whole = tensors.describe(
            spoiled, self.names, consumer.site, None if maker is None else graph.nodes[maker].label
        )
        path = [] if spoiled.node is None else self.live.path_to(spoiled.node)
        carrier = None
        if write and (
            (kind == "stale_parameter" and not write.moment.stack.module) or self._is_optimizers(write, spoiled)
        ):
            carrier = find_carrier(self.live, graph, path, lambda n: self.live.tick(n) < write.tick, self.sources)
        error = spoiled.gradient_error
        finding = Finding(
            kind,
            status,
            replace(tensor, maker=maker),
            consumer,
            self._mutation(write, spoiled, whole, status) if write else Mutation(),
            self.backward(graph),
            None if write and write.recalled else carrier,
            message=spoiled.message.text if spoiled.message else None,
            gradient_error=error if error is not None and math.isfinite(error) else None,
            path=tuple(path),
        )
        writes = self._writes_to(spoiled)
        culprit = write.moment.tick if write and not write.recalled else None
        events = build_timeline(finding, graph, culprit, writes, self.activity, self.call, self.names, self.sources)
        return replace(finding, timeline=events)

    def _writes_to(self, spoiled: Spoiled) -> list[Write]:
        history = spoiled.saved and spoiled.saved.history
        known = [*history.recent, *(history.escapes.writes if history.escapes else ())] if history else []
        known += [spoiled.write] if spoiled.write and not spoiled.write.recalled else []
        return list({write.moment.tick: write for write in known}.values())

    def _mutation(self, write: Write, spoiled: Spoiled, whole: Layout | None, status: Status) -> Mutation:
        if write.route == "numpy":
            return Mutation(route="numpy", between=(self.sources.at(write.since), self.sources.at(write.moment)))
        stack = write.moment.stack
        region = None if write.recalled else write.region
        unguarded = spoiled.versions is not None and spoiled.versions[0] != spoiled.versions[1]
        mutation = Mutation(
            op=write.op,
            module=module_path(stack, self.names),
            module_type=stack.module_type,
            site=self.sources.of(stack) if write.recalled else self.sources.at(write.moment),
            region=as_index(region, whole) if region and whole else None,
            disjoint=status != "silent" and _misses_saved_part(spoiled),
            route=(write.route or ("hooks" if unguarded else "data")) if status == "silent" else None,
        )
        if write.step is None or not self._is_optimizers(write, spoiled):
            return mutation
        own = write.step.optimizer()
        sharing = [
            self.names.best(other) for other in self.names.optimizers if other is not own and _holds(other, spoiled)
        ]
        return replace(
            mutation,
            op=f"{write.step.optimizer_type}.step",
            optimizer=optimizer_name(write.step, self.names),
            step=None if write.recalled else write.step.number,
            shared_with=tuple(filter(None, sharing)),
        )

    def _is_optimizers(self, write: Write, spoiled: Spoiled) -> bool:
        step = write.step
        if step is None or not step.made(write.moment.stack):
            return False
        optimizer = step.optimizer()
        return step.moment is write.moment or optimizer is None or _holds(optimizer, spoiled)

    def _maker(self, spoiled: Spoiled, kind: Kind, graph: Graph) -> int | None:
        if spoiled.node is None or spoiled.saved is None:
            return None
        if spoiled.saved.is_parameter:
            return next((number for number, leaf in self.live.leaves.items() if leaf is spoiled.root), None)
        if (spoiled.slot or "").startswith("result"):
            return spoiled.node
        shape = spoiled.saved.layout and spoiled.saved.layout.shape
        fitting = {number for number in graph.nodes[spoiled.node].inputs if graph.nodes[number].shape == shape}
        return fitting.pop() if kind == "activation" and len(fitting) == 1 else None


def _as_graph_save(spoiled: Spoiled, label: str | None) -> GraphSave:
    layout = spoiled.saved.layout if spoiled.saved else None
    shape = spoiled.message.shape if spoiled.message else tuple(layout.shape) if layout else None
    saved_version, current_version = spoiled.versions or (None, None)
    return GraphSave(spoiled.slot or "saved", shape, label, saved_version, current_version, stale=True)


def _as_other_save(spoiled: Spoiled, label: str | None, graph: Graph) -> OtherSave:
    if spoiled.node is None:
        return OtherSave(label, None)
    node = graph.nodes[spoiled.node]
    return OtherSave(label, node.name, None if node.site is None else graph.sites[node.site])


def _holds(optimizer: object, spoiled: Spoiled) -> bool:
    key = spoiled.saved and spoiled.saved.history.key
    return any(id(memory_of(parameter)) == key for parameter in parameters_of(optimizer))


def _misses_saved_part(spoiled: Spoiled) -> bool:
    """Whether every write since the save is known, and none of them touched the saved elements."""
    saved = spoiled.saved
    if saved is None or saved.layout is None or spoiled.versions is None:
        return False
    first, last = spoiled.versions
    writes = [write for write in saved.history.recent if first <= write.before < last]
    if sum(write.after - write.before for write in writes) != last - first:
        return False
    return all((region := write.region) is not None and not region.overlaps(saved.layout) for write in writes)


def _loss_in(call: ast.AST | None) -> str | None:
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    if ast.unparse(call.func.value).endswith("autograd"):
        loss = next(iter(call.args), None)
    else:  # with an argument, it may be `accelerator.backward(loss)`
        loss = call.func.value if call.func.attr == "backward" and not call.args else None
    return ast.unparse(loss) if isinstance(loss, (ast.Name, ast.Attribute)) else None
