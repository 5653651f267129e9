"""Joins the pieces of a view, and the actors of its finding, into a diagram."""

from __future__ import annotations

import itertools
from dataclasses import replace

from ..messages import captions
from .actors import BACKWARD, TENSOR, WRITE, arrival_node, backward_node, cut_node, tensor_node, write_node
from .diagram import Arrow, Box, Diagram, DiagramNode, TextLine
from .flow import Flow, ModulePath, common_path
from .folding import Fold, Piece, ops_of
from .learning import Learning
from .marking import marked
from .nodes import fold_node, op_node, parameters_node
from .subject import Cause, Subject
from .titles import box_label, tail


def draw(subject: Subject, pieces: list[Piece], in_detail: bool) -> Diagram:
    """The diagram of these pieces. `in_detail` is for the views that show more than the failing path."""
    cause = subject.cause
    ops = [piece for piece in pieces if not isinstance(piece, Fold)]
    drawing = _Drawing(subject.flow)
    drawing.add_pieces(pieces, maker=cause.maker if cause else None)
    if subject.learning:
        drawing.mark_training(pieces, subject.learning, in_detail)
    if cause:
        drawing.mark_path(cause.path)
        drawing.add_cause(cause)
        drawing.mark_stale_saves([op for op in ops if op != cause.consumer])
    for op, caption in subject.noted.items():
        drawing.mark_noted(op, caption)
    drawing.add_backward(subject)
    if in_detail and cause:
        drawing.gather_actors(cause)
    if in_detail or (cause and (cause.cuts or cause.arrivals)):
        drawing.add_parameters(ops, cause)
    return Diagram(nodes=drawing.nodes, edges=list(drawing.edges.values()), root=_box(subject.flow, drawing.nodes))


class _Drawing:
    """A diagram in the making. The order of its nodes matters: neighbours in one module will share a box."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.nodes: list[DiagramNode] = []
        self.edges: dict[tuple[str, str], Arrow] = {}  # by tail and head
        self.id_of: dict[int, str] = {}  # for each op, its own node or the fold that holds it

    def add_pieces(self, pieces: list[Piece], maker: int | None) -> None:
        """Add a node for each piece, and an edge wherever one reads another."""
        for piece in pieces:
            if isinstance(piece, Fold):
                node = fold_node(self.flow, piece)
            else:
                node = op_node(self.flow, piece, by_result=piece != maker)
            self.nodes.append(node)
            for op in ops_of(piece):
                self.id_of[op] = node.id

        for op, head in self.id_of.items():
            for source in self.flow.inputs[op]:
                source_id = self.id_of.get(source)
                if source_id is not None and source_id != head:
                    self._link(source_id, head)

    def mark_training(self, pieces: list[Piece], learning: Learning, in_detail: bool) -> None:
        """Say on the node of each piece what became of its parameters."""
        pairs = zip(self.nodes, pieces, strict=True)
        self.nodes = [marked(node, piece, self.flow, learning, in_detail) for node, piece in pairs]

    def mark_path(self, path: list[int]) -> None:
        """Highlight the nodes and edges from the loss to the consumer."""
        ids = [node_id for node_id, _ in itertools.groupby(self.id_of[op] for op in path)]
        for node_id in dict.fromkeys(ids):
            self._mark(node_id, "stale-path")
        for head, source in itertools.pairwise(ids):
            self._link(source, head, "stale-path")

    def add_cause(self, cause: Cause) -> None:
        """Mark the ops that play a part in the finding, and add the tensor and the write."""
        finding = cause.finding
        if cause.consumer is not None:
            self._mark_consumer(self.id_of[cause.consumer], cause)
        if cause.carrier is not None and finding.carrier:
            self._mark_carrier(self.id_of[cause.carrier], finding.carrier.name)
        if cause.finding.is_overwrite:
            self._add_tensor(cause)
            self._link_save(cause)
            self._add_write(cause)
        elif cause.cuts:
            self._mark_cuts(cause)
        elif cause.arrivals:
            self._mark_arrivals(cause)
        elif finding.kind == "freed_graph" and cause.consumer is not None:
            self.nodes.insert(0, write_node(cause))
            self._link(WRITE, self.id_of[cause.consumer], "overwritten", "stale-path", label=captions.FREES)

    def mark_stale_saves(self, ops: list[int]) -> None:
        """Say on each of these ops how many of its saves were overwritten."""
        for op in ops:
            stale = sum(save.stale for save in self.flow.nodes[op].saves)
            if stale:
                place = self._place(self.id_of[op])
                node = self.nodes[place]
                self.nodes[place] = replace(node, lines=(*node.lines, TextLine(captions.stale_saves(stale), "stale")))

    def mark_noted(self, op: int, caption: str) -> None:
        """Highlight an op that a note is about, and say why."""
        place = self._place(self.id_of[op])
        node = self.nodes[place]
        lines = (*node.lines, TextLine(caption, "alert"))
        self.nodes[place] = replace(node, lines=lines, classes=(*node.classes, "overwritten"))

    def add_backward(self, subject: Subject) -> None:
        """Add the backward call, with an edge from each loss that is on show."""
        cause = subject.cause
        site = cause.finding.backward.site if cause else self.flow.graph.backward
        self.nodes.append(backward_node(site, cause))
        for root in self.flow.ops(self.flow.graph.roots):
            if root not in self.id_of:
                continue
            if cause and root in subject.loss:
                self._link(self.id_of[root], BACKWARD, "stale-path")
            else:
                self._link(self.id_of[root], BACKWARD)

    def gather_actors(self, cause: Cause) -> None:
        """Move the tensor and its write into the box of the op that they concern, or they would land far from it."""
        host = cause.consumer if cause.maker is None else cause.maker
        if host is None:
            return
        guests = [node for node in self.nodes if node.id in (WRITE, TENSOR)]
        self.nodes = [node for node in self.nodes if node not in guests]
        place = self._place(self.id_of[host])
        box = self.nodes[place].module
        self.nodes[place:place] = [replace(guest, module=box) for guest in guests]

    def add_parameters(self, ops: list[int], cause: Cause | None) -> None:
        """Add a node for the parameters of each op, without one that is drawn already as the overwritten tensor."""
        for op in ops:
            drawn_already = None
            if cause and cause.finding.is_overwrite and op == cause.consumer:
                drawn_already = cause.finding.tensor.maker
            leaves = [self.flow.nodes[leaf] for leaf in self.flow.parameters[op] if leaf != drawn_already]
            if leaves:
                place = self._place(self.id_of[op])
                node = parameters_node(self.flow, op, leaves, box=self.nodes[place].module)
                self.nodes.insert(place, replace(node, training=self.nodes[place].training))
                self._link(node.id, self.id_of[op], "parameter")

    def _add_tensor(self, cause: Cause) -> None:
        """Add the overwritten tensor, between the op that made it and those that read it."""
        node = tensor_node(self.flow, cause)
        if cause.maker is None:
            self.nodes.insert(0, node)
            return
        maker = self.id_of[cause.maker]
        tensor = cause.finding.tensor
        # With another shape it is a side result, and the maker's users read something else.
        if self.flow.nodes[cause.maker].shape in (tensor.shape, tensor.saved_shape):
            self._move_edges(old_tail=maker, new_tail=TENSOR)
        place = self._place(maker)
        self.nodes.insert(place + 1, replace(node, module=self.nodes[place].module))
        self._link(maker, TENSOR)

    def _link_save(self, cause: Cause) -> None:
        """Join the tensor to the op that saved it, in the direction that the data flows."""
        if cause.consumer is None:
            return
        consumer = self.id_of[cause.consumer]
        classes = ("consumer", "saved", "stale-path")
        label = captions.saved_at(cause.finding.tensor.saved_version)
        if cause.maker == cause.consumer:  # it saved its own result
            self._link(consumer, TENSOR, *classes, label=label)
        else:
            self._link(TENSOR, consumer, *classes, label=label)

    def _add_write(self, cause: Cause) -> None:
        """Add the write. One that autograd tracked takes over the node of its op."""
        write = write_node(cause)
        classes = ("mutated", "overwritten", "stale-path")
        if cause.write is None:
            self.nodes.insert(0, write)
            self._link(WRITE, TENSOR, *classes, label=captions.OVERWRITES)
            return
        place = self._place(self.id_of[cause.write])
        op = self.nodes[place]
        lines = (write.lines[0], *op.lines[1:])
        self.nodes[place] = replace(write, id=op.id, lines=lines, module=op.module, ticks=op.ticks, facts=op.facts)
        self._link(TENSOR, op.id, *classes, label=captions.OVERWRITTEN_BY)

    def _mark_cuts(self, cause: Cause) -> None:
        """Show each cut as such, and break the edges that lead on from it."""
        for number, (op, cut) in enumerate(zip(cause.cuts, cause.finding.cuts, strict=True)):
            place = self._place(self.id_of[op])
            badge = cause.badge("overwritten")
            self.nodes[place] = cut_node(self.nodes[place], cut, badge and badge + number)
            for edge in list(self.edges.values()):
                if edge.tail == self.id_of[op]:
                    self._link(
                        edge.tail, edge.head, *edge.classes, "mutated", "overwritten", label=captions.NO_GRADIENT
                    )

    def _mark_arrivals(self, cause: Cause) -> None:
        """Show each line through which a parameter's gradient arrives, with the number of its excerpt."""
        sites = [excerpt.site for excerpt in cause.message.excerpts]
        for op, arrival in zip(cause.arrivals, cause.finding.arrivals, strict=True):
            place = self._place(self.id_of[op])
            self.nodes[place] = arrival_node(self.nodes[place], arrival, badge=sites.index(arrival.site) + 1)
            self._link(self.id_of[op], self.id_of[cause.path[0]], "mutated", "overwritten", "stale-path")

    def _mark_consumer(self, node_id: str, cause: Cause) -> None:
        if badge := cause.badge("saved"):
            self._mark(node_id, "consumer", "saved", badge=badge)
        else:  # the message for a NaN has no save, and opens with the op whose gradient it is
            self._mark(node_id, "consumer", "overwritten", badge=1)

    def _mark_carrier(self, node_id: str, name: str | None) -> None:
        place = self._place(node_id)
        node = self.nodes[place]
        title, *notes = node.lines
        if name:
            title = replace(title, text=tail(name))
        lines = (title, *notes, TextLine(captions.CARRIES_OLD_GRAPH, "alert"))
        self.nodes[place] = replace(node, lines=lines, name=name or node.name)
        self._mark(node_id, "carrier")

    def _mark(self, node_id: str, *classes: str, badge: int | None = None) -> None:
        place = self._place(node_id)
        node = self.nodes[place]
        self.nodes[place] = replace(node, classes=(*node.classes, *classes), badge=badge or node.badge)

    def _link(self, source: str, head: str, *classes: str, label: str = "") -> None:
        """Add an edge, in place of any that joins the same nodes."""
        self.edges[source, head] = Arrow(tail=source, head=head, classes=classes, label=label)

    def _move_edges(self, old_tail: str, new_tail: str) -> None:
        for edge in list(self.edges.values()):
            if edge.tail == old_tail:
                del self.edges[old_tail, edge.head]
                self._link(new_tail, edge.head, *edge.classes)

    def _place(self, node_id: str) -> int:
        """The node's index in `nodes`."""
        return next(place for place, node in enumerate(self.nodes) if node.id == node_id)


def _box(flow: Flow, nodes: list[DiagramNode], path: ModulePath = (), label: str = "") -> Box:
    """The box of the module at `path`, with a box inside it for each run of nodes from one child.

    A module that shows only one child shares that child's box.
    """
    depth = len(path)
    own_nodes = []
    boxes = []
    for child, members in itertools.groupby(nodes, lambda node: node.module[depth : depth + 1]):
        inside = list(members)
        if child:
            inner = common_path(node.module for node in inside)
            boxes.append(_box(flow, inside, inner, box_label(flow, inner, depth)))
        else:
            own_nodes += inside
    return Box(id=f"cluster_{nodes[0].id}_{depth}", label=label, nodes=own_nodes, boxes=boxes)
