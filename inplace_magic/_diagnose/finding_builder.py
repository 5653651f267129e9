"""Everything that is known at the end of one backward call, and the findings that follow from it."""

from __future__ import annotations

import ast
import functools
import math
import sys
import traceback
from collections import Counter
from dataclasses import replace

from .._facts import (
    Backward,
    Consumer,
    Finding,
    FixContext,
    Graph,
    GraphSave,
    Kind,
    Mutation,
    OptimizerInfo,
    OtherSave,
    Status,
)
from .._record.reader import (
    BackwardCall,
    Reader,
    Write,
)
from .._util.tensors import Layout, memory_of, parameters_of
from . import tensor_facts
from .carrier import find_carrier
from .graph_snapshot import GraphSnapshot, SoundSaves, module_path
from .live_graph import LiveGraph, name_of
from .names import Names
from .regions import as_index
from .saved_tensors import StaleTensor
from .sites import Sources, syntax_at, user_calls
from .timeline import build_timeline, optimizer_name


class FindingBuilder:
    def __init__(
        self,
        live: LiveGraph,
        call: BackwardCall,
        reader: Reader,
        sources: Sources,
        effort: int,
    ) -> None:
        self.live, self.call, self.activity, self.sources = live, call, reader.activity(), sources
        self.reader = reader
        self.names = Names.in_frames((frame for frame, _ in traceback.walk_stack(sys._getframe())), effort)

    def snapshot(self, saves: SoundSaves | None = None) -> GraphSnapshot:
        return GraphSnapshot(self.live, self.names, saves or SoundSaves(self.live, self.names), self.call.moment)

    def explain(self, found: list[tuple[StaleTensor, Status]], snapshot: GraphSnapshot) -> tuple[list[Finding], Graph]:
        """One finding for each cause: a kind of tensor and a writing line."""
        causes: dict[object, list[StaleTensor]] = {}
        statuses: dict[object, Status] = {}
        label_of = functools.partial(self._short_label, labels={})
        for stale_tensor, status in found:
            write = stale_tensor.write
            site = self.sources.of(write.moment.stack) if write and write.route != "numpy" else None
            cause = (tensor_facts.kind_of(stale_tensor, self.names), site and (site.where, site.line))
            causes.setdefault(cause, []).append(stale_tensor)
            statuses.setdefault(cause, status)
        stale = [(each.node, _as_graph_save(each, label_of(each))) for each, _ in found if each.node is not None]
        graph = snapshot.to_graph(self.sources, stale)
        findings = []
        for (first, *rest), status in zip(causes.values(), statuses.values(), strict=True):
            others = Counter(_as_other_save(stale_tensor, label_of(stale_tensor), graph) for stale_tensor in rest)
            listed = tuple(replace(other, count=count) for other, count in others.items())
            findings.append(replace(self._finding(first, status, graph), others=listed))
        return findings, graph

    def fix_context(self) -> FixContext:
        leaves = {id(leaf): number for number, leaf in self.live.leaves.items()}
        optimizers = []
        for optimizer in self.names.optimizers:
            parameters = parameters_of(optimizer)
            held = frozenset(leaves[id(parameter)] for parameter in parameters if id(parameter) in leaves)
            has_frozen = not all(parameter.requires_grad for parameter in parameters)
            optimizers.append(OptimizerInfo(tuple(self.names.paths(optimizer)), held, has_frozen))
        moments = (entry.moment for entry in self.activity if isinstance(entry, BackwardCall))
        backwards = tuple((moment.tick, site) for moment in moments if (site := self.sources.of(moment.stack)))
        return FixContext(
            tuple(optimizers), backwards, self.names.holders_of_results(), tuple(self.names.in_place_layers())
        )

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

    def _short_label(self, stale_tensor: StaleTensor, labels: dict[object, str | None]) -> str | None:
        key = stale_tensor.saved and (stale_tensor.saved.history.key, stale_tensor.saved.layout)
        if key not in labels:
            aliases = tensor_facts.known_aliases(stale_tensor, self.names)
            labels[key] = self.names.best(aliases[0]) if aliases else None
        return labels[key]

    def _finding(self, stale_tensor: StaleTensor, status: Status, graph: Graph) -> Finding:
        kind, write = tensor_facts.kind_of(stale_tensor, self.names), stale_tensor.write
        consumer = self.consumer(stale_tensor.node, stale_tensor.slot)
        maker = self._maker(stale_tensor, kind, graph)
        tensor, whole = tensor_facts.describe(
            stale_tensor, self.names, consumer.site, None if maker is None else graph.nodes[maker].label
        )
        path = [] if stale_tensor.node is None else self.live.path_to(stale_tensor.node)
        carrier = None
        if write and (
            (kind == "stale_parameter" and not write.moment.stack.module) or self._is_optimizers(write, stale_tensor)
        ):
            carrier = find_carrier(self.live, graph, path, lambda n: self.live.tick(n) < write.tick, self.sources)
        error = stale_tensor.gradient_error
        finding = Finding(
            kind,
            status,
            replace(tensor, maker=maker),
            consumer,
            self._mutation(write, stale_tensor, whole, status) if write else Mutation(),
            self.backward(graph),
            None if write and write.recalled else carrier,
            message=stale_tensor.message.text if stale_tensor.message else None,
            gradient_error=error if error is not None and math.isfinite(error) else None,
            path=tuple(path),
        )
        writes = self._writes_to(stale_tensor)
        culprit = write.moment.tick if write and not write.recalled else None
        events = build_timeline(finding, graph, culprit, writes, self.activity, self.call, self.names, self.sources)
        return replace(finding, timeline=events)

    def _writes_to(self, stale_tensor: StaleTensor) -> list[Write]:
        history = stale_tensor.saved and stale_tensor.saved.history
        known = [*history.recent, *(history.escapes.writes if history.escapes else ())] if history else []
        known += [stale_tensor.write] if stale_tensor.write and not stale_tensor.write.recalled else []
        return list({write.moment.tick: write for write in known}.values())

    def _mutation(self, write: Write, stale_tensor: StaleTensor, whole: Layout | None, status: Status) -> Mutation:
        if write.route == "numpy":
            return Mutation(route="numpy", between=(self.sources.at(write.since), self.sources.at(write.moment)))
        stack = write.moment.stack
        region = None if write.recalled else write.region
        unguarded = stale_tensor.versions is not None and stale_tensor.versions[0] != stale_tensor.versions[1]
        mutation = Mutation(
            op=write.op,
            module=module_path(stack, self.names),
            module_type=stack.module_type,
            site=self.sources.of(stack) if write.recalled else self.sources.at(write.moment),
            region=as_index(region, whole) if region and whole else None,
            disjoint=status != "silent" and _misses_saved_part(stale_tensor),
            route=(write.route or ("hooks" if unguarded else "data")) if status == "silent" else None,
        )
        if write.step is None or not self._is_optimizers(write, stale_tensor):
            return mutation
        own = write.step.optimizer()
        sharing = [
            self.names.best(other)
            for other in self.names.optimizers
            if other is not own and _holds(other, stale_tensor)
        ]
        return replace(
            mutation,
            op=f"{write.step.optimizer_type}.step",
            optimizer=optimizer_name(write.step, self.names),
            step=None if write.recalled else write.step.number,
            shared_with=tuple(filter(None, sharing)),
        )

    def _is_optimizers(self, write: Write, stale_tensor: StaleTensor) -> bool:
        step = write.step
        if step is None or not step.made(write.moment.stack):
            return False
        optimizer = step.optimizer()
        return step.moment is write.moment or optimizer is None or _holds(optimizer, stale_tensor)

    def _maker(self, stale_tensor: StaleTensor, kind: Kind, graph: Graph) -> int | None:
        if stale_tensor.node is None or stale_tensor.saved is None:
            return None
        if stale_tensor.saved.is_parameter:
            return next((number for number, leaf in self.live.leaves.items() if leaf is stale_tensor.root), None)
        if (stale_tensor.slot or "").startswith("result"):
            return stale_tensor.node
        shape = stale_tensor.saved.layout and stale_tensor.saved.layout.shape
        fitting = {number for number in graph.nodes[stale_tensor.node].inputs if graph.nodes[number].shape == shape}
        return fitting.pop() if kind == "activation" and len(fitting) == 1 else None


def _as_graph_save(stale_tensor: StaleTensor, label: str | None) -> GraphSave:
    layout = stale_tensor.saved.layout if stale_tensor.saved else None
    shape = stale_tensor.message.shape if stale_tensor.message else tuple(layout.shape) if layout else None
    saved_version, current_version = stale_tensor.versions or (None, None)
    return GraphSave(stale_tensor.slot or "saved", shape, label, saved_version, current_version, stale=True)


def _as_other_save(stale_tensor: StaleTensor, label: str | None, graph: Graph) -> OtherSave:
    if stale_tensor.node is None:
        return OtherSave(label, None)
    node = graph.nodes[stale_tensor.node]
    return OtherSave(label, node.name, None if node.site is None else graph.sites[node.site])


def _holds(optimizer: object, stale_tensor: StaleTensor) -> bool:
    key = stale_tensor.saved and stale_tensor.saved.history.key
    return any(id(memory_of(parameter)) == key for parameter in parameters_of(optimizer))


def _misses_saved_part(stale_tensor: StaleTensor) -> bool:
    """Whether every write since the save is known, and none of them touched the saved elements."""
    saved = stale_tensor.saved
    if saved is None or saved.layout is None or stale_tensor.versions is None:
        return False
    first, last = stale_tensor.versions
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
