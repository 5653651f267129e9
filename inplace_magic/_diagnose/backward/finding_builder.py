"""Everything that is known at the end of one backward call, and the findings that follow from it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ..._facts import Backward, Carrier, Consumer, Finding, Graph, GraphSave, Kind, OtherSave, Status
from ..._record.reader import BackwardCall, Moment, Reader, Write
from ..graph.live_graph import LiveGraph, name_of
from ..graph.saved_tensors import StaleTensor
from ..names.carrier import Carriers
from ..names.labels import Labels
from ..names.left_over import left_over_carrier
from ..names.names import Names
from ..names.source_names import calls_a_transform, loss_name
from ..names.write_facts import WriteNotes
from ..overwrites import tensor_facts
from ..overwrites.mutations import describe_mutation, is_optimizers_write, is_reset, optimizers_holding
from ..sites.sites import Sources
from .graph_snapshot import GraphSnapshot, SoundSaves
from .timeline import TimelineBuilder


class FindingBuilder:
    """Builds the findings of one backward call. It holds the user's objects, so it must not outlive that call."""

    def __init__(
        self,
        reader: Reader,
        live: LiveGraph,
        call: BackwardCall,
        sources: Sources,
        names: Names,
        write_notes: WriteNotes,
    ) -> None:
        self.reader = reader
        self.live = live
        self.call = call
        self.sources = sources
        self._activity = reader.activity()
        self.names = names
        self.timeline = TimelineBuilder(call, self._activity, self.names, sources)
        self.carriers = Carriers(live, call.moment, names, sources)
        self._labels = Labels(live, call.moment, names, write_notes)
        self._short_labels: dict[object, str | None] = {}  # by storage and layout

    def snapshot(self, saves: SoundSaves | None = None) -> GraphSnapshot:
        """A copy of the graph. Pass `saves` where they were read before backward freed them."""
        if saves is None:
            saves = SoundSaves(self.live, self.names)
        return GraphSnapshot(self.live, self.names, saves, self.call.moment)

    def explain(self, found: list[tuple[StaleTensor, Status]], snapshot: GraphSnapshot) -> tuple[list[Finding], Graph]:
        """One finding for each cause, and the graph with every stale save marked in it."""
        by_cause: dict[object, list[tuple[StaleTensor, Status]]] = {}
        for stale, status in found:
            by_cause.setdefault(self._cause(stale), []).append((stale, status))
        marks = [(stale.node, self._as_graph_save(stale)) for stale, _ in found if stale.node is not None]
        graph = snapshot.to_graph(self.sources, marks)

        findings = []
        for (first, status), *rest in by_cause.values():
            finding = self._finding(first, status, graph)
            if first.saved:  # a second name would pass for a second tensor
                self._short_labels[first.saved.history.key, first.saved.layout] = finding.tensor.label
            counts = Counter(self._as_other_save(stale, graph) for stale, _ in rest)
            others = tuple(replace(other, count=count) for other, count in counts.items())
            findings.append(replace(finding, others=others))
        return findings, graph

    def consumer(self, number: int | None, slot: str | None = None) -> Consumer:
        """The op that made a node."""
        if number is None:
            return Consumer()
        name = name_of(self.live.nodes[number])
        moment = self.live.moments[number]
        if moment is None:
            return Consumer(node=name, slot=slot)
        return Consumer(
            node=name,
            slot=slot,
            module=self.names.of_module(moment.stack),
            module_type=moment.stack.module_type,
            site=self.sources.at(moment),
        )

    def backward(self, graph: Graph) -> Backward:
        """The backward call. Its loss goes by what the line calls it, since a helper has a name of its own for it."""
        stack = self.call.moment.stack
        loss = loss_name(stack)
        # A transform such as `jacobian` makes a loss of its own, which would go by the name of its result.
        if loss is None and len(graph.roots) == 1 and not calls_a_transform(stack):
            loss = graph.nodes[graph.roots[0]].label
        return Backward(site=self.sources.at(self.call.moment), loss=loss, retains_graph=self.call.retains_graph)

    def _cause(self, stale: StaleTensor) -> object:
        """What the saves of one finding have in common: a kind of tensor and a writing line."""
        kind = tensor_facts.kind_of(stale, self.names)
        if stale.write is None or stale.write.route == "numpy":
            return kind, None
        site = self.sources.of(stale.write.moment.stack)
        if site is None:
            return kind, None
        return kind, (site.where, site.line)

    def _finding(self, stale: StaleTensor, status: Status, graph: Graph) -> Finding:
        kind = tensor_facts.kind_of(stale, self.names)
        consumer = self.consumer(stale.node, stale.slot)
        if checkpoint := self._checkpoint_before(stale):
            consumer = replace(consumer, site=self.sources.at(checkpoint), is_checkpoint=True)
        tensor, whole = tensor_facts.describe(stale, self.names, self._labels, self._maker(stale, kind, graph))
        path = [] if stale.node is None else self.live.path_to(stale.node)
        optimizers = () if stale.write else optimizers_holding(stale, self.names)
        finding = Finding(
            kind=kind,
            status=status,
            tensor=replace(tensor, optimizers=optimizers),
            consumer=consumer,
            mutation=describe_mutation(stale, whole, status, self.names, self.sources),
            backward=self.backward(graph),
            carrier=self._carrier(stale, kind, graph, path),
            message=stale.message.text if stale.message else None,
            gradient_error=stale.gradient_error,
            unconfirmed=stale.is_unconfirmed,
            path=tuple(path),
        )
        write = stale.exact_write
        if kind == "stale_parameter" and is_reset(stale, _writes_to(stale), self._activity):
            finding = replace(finding, mutation=replace(finding.mutation, is_reset=True))
        culprit = write.moment.tick if write else None
        return replace(finding, timeline=self.timeline.around(finding, graph, culprit, _writes_to(stale)))

    def _checkpoint_before(self, stale: StaleTensor) -> Moment | None:
        """The reentrant checkpoint that needed the tensor, if the write came before the recomputation saved it."""
        if stale.node is None or stale.write is None or stale.write.tick > self.live.tick(stale.node):
            return None
        return self.call.recomputes

    def _carrier(self, stale: StaleTensor, kind: Kind, graph: Graph, path: list[int]) -> Carrier | None:
        """The tensor that keeps the graph from before the write in use."""
        is_spoiled_in_check = stale.write is not None and stale.write.tick > self.reader.started
        if not is_spoiled_in_check and (left_over := self._left_over(graph, path)):
            return left_over
        if stale.write is None and kind == "stale_parameter":
            return self.carriers.nearest_named(path, self.backward(graph).loss)
        return self._carrier_past_update(stale, kind, graph, path)

    def _left_over(self, graph: Graph, path: list[int]) -> Carrier | None:
        """The result from before the check on which a newer loss was built."""
        if not path or self.live.tick(path[0]) < self.reader.started:
            return None
        return left_over_carrier(self.live, path, self.reader.started, self.carriers)

    def _carrier_past_update(self, stale: StaleTensor, kind: Kind, graph: Graph, path: list[int]) -> Carrier | None:
        """The carrier, where the write was observed and was an update."""
        write = stale.exact_write
        if write is None:
            return None
        is_manual_update = kind == "stale_parameter" and write.moment.stack.module is None
        if not (is_manual_update or is_optimizers_write(write, stale)):
            return None
        return self.carriers.find(path, lambda number: self.live.tick(number) < write.tick)

    def _maker(self, stale: StaleTensor, kind: Kind, graph: Graph) -> int | None:
        """The node that made the saved tensor, where we can be sure of it."""
        if stale.node is None or stale.saved is None:
            return None
        if stale.saved.is_parameter:
            return next((number for number, leaf in self.live.leaves.items() if leaf is stale.root), None)
        if stale.slot and stale.slot.startswith("result"):
            return stale.node
        if kind != "activation":
            return None
        shape = stale.layout.shape if stale.layout else None
        fitting = {number for number in graph.nodes[stale.node].inputs if graph.nodes[number].shape == shape}
        return fitting.pop() if len(fitting) == 1 else None

    def _as_graph_save(self, stale: StaleTensor) -> GraphSave:
        return GraphSave(
            slot=stale.slot or "saved",
            shape=stale.shape,
            label=self._short_label(stale),
            saved_version=stale.versions.saved,
            current_version=stale.versions.current,
            stale=True,
        )

    def _as_other_save(self, stale: StaleTensor, graph: Graph) -> OtherSave:
        label = self._short_label(stale)
        if stale.node is None:
            return OtherSave(tensor=label, node=None)
        node = graph.nodes[stale.node]
        return OtherSave(tensor=label, node=node.name, site=None if node.site is None else graph.sites[node.site])

    def _short_label(self, stale: StaleTensor) -> str | None:
        """A name for a save that takes no reading of source. A long loop saves the same tensor many times."""
        if stale.saved is None:
            return None
        key = (stale.saved.history.key, stale.saved.layout)
        if key not in self._short_labels:
            aliases = tensor_facts.known_aliases(stale, self.names)
            self._short_labels[key] = self.names.best(aliases[0]) if aliases else None
        return self._short_labels[key]


def _writes_to(stale: StaleTensor) -> list[Write]:
    """The known writes to a saved tensor, one for each op."""
    writes = []
    if stale.saved:
        history = stale.saved.history
        writes += history.recent
        if history.escapes:
            writes += history.escapes.writes
    if stale.exact_write:
        writes.append(stale.exact_write)
    return list({write.moment.tick: write for write in writes}.values())
