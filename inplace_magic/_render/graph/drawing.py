"""Joins the pieces of a view, and the actors of its story, into a diagram."""

from __future__ import annotations

import itertools
from dataclasses import replace

from ..messages.phrases import count
from .actors import BACKWARD, TENSOR, WRITE, backward_node, step_number, tensor_node, write_node
from .captions import box_label, fold_node, op_node, parameters_node, tail
from .diagram import Box, Diagram, Edge, Line, Node
from .flow import Flow, ModulePath, common_path
from .folding import Fold, Piece, ops_of
from .subject import Cause, Subject


def draw(subject: Subject, pieces: list[Piece], in_detail: bool) -> Diagram:
    """`in_detail` is for the views that show more than the failing path."""
    flow, cause = subject.flow, subject.cause
    drawing = _Drawing(flow, pieces, cause.maker if cause else None)
    ops = [piece for piece in pieces if not isinstance(piece, Fold)]
    if cause:
        drawing.mark_path(cause.path)
        drawing.add_story(cause)
        drawing.mark_stale_saves([op for op in ops if op != cause.consumer])
    drawing.add_backward(subject)
    if in_detail and cause:
        drawing.gather_actors(cause)
    if in_detail:
        drawing.add_parameters(ops, cause)
    return Diagram(drawing.nodes, list(drawing.edges.values()), _box(flow, drawing.nodes))


class _Drawing:
    def __init__(self, flow: Flow, pieces: list[Piece], maker: int | None) -> None:
        self.flow = flow
        self.nodes = [
            fold_node(flow, piece) if isinstance(piece, Fold) else op_node(flow, piece, piece != maker)
            for piece in pieces
        ]
        self.id_of = {op: node.id for piece, node in zip(pieces, self.nodes, strict=True) for op in ops_of(piece)}
        links = ((self.id_of.get(source), head) for op, head in self.id_of.items() for source in flow.inputs[op])
        self.edges = {(start, end): Edge(start, end) for start, end in dict.fromkeys(links) if start and start != end}

    def mark_path(self, path: list[int]) -> None:
        ids = [node_id for node_id, _ in itertools.groupby(self.id_of[op] for op in path)]
        for node_id in dict.fromkeys(ids):
            self._mark(node_id, "stale-path")
        for head, source in itertools.pairwise(ids):
            self._link(source, head, "stale-path")

    def add_story(self, cause: Cause) -> None:
        consumer = None if cause.consumer is None else self.id_of[cause.consumer]
        if consumer:
            # The op whose gradient is NaN is the one step of its story that comes before the backward.
            role, number = ("saved", saved) if (saved := step_number(cause, "saved")) else ("overwritten", 1)
            self._mark(consumer, "consumer", role, step=number)
        if cause.carrier is not None and cause.finding.carrier:
            self._mark_carrier(self.id_of[cause.carrier], cause.finding.carrier.name)
        if cause.is_overwrite:
            self._add_tensor(cause, consumer)
            self._add_write(cause)
        elif cause.finding.kind == "freed_graph" and consumer:
            self.nodes.insert(0, write_node(cause))
            self._link(WRITE, consumer, "overwritten", "stale-path", label="frees")

    def mark_stale_saves(self, ops: list[int]) -> None:
        for op in ops:
            if stale := sum(save.stale for save in self.flow.nodes[op].saves):
                place = self._place(self.id_of[op])
                lines = (*self.nodes[place].lines, Line(count(stale, "stale save"), "stale"))
                self.nodes[place] = replace(self.nodes[place], lines=lines)

    def add_backward(self, subject: Subject) -> None:
        cause = subject.cause
        self.nodes.append(backward_node(cause.finding.backward.site if cause else self.flow.graph.backward, cause))
        for root in self.flow.ops(self.flow.graph.roots):
            if root in self.id_of:
                self._link(self.id_of[root], BACKWARD, *(["stale-path"] if cause and root in subject.loss else []))

    def gather_actors(self, cause: Cause) -> None:
        """Left outside the boxes, the tensor and its write would be laid out far from the op that they concern."""
        host = cause.consumer if cause.maker is None else cause.maker
        if host is not None:
            guests = [node for node in self.nodes if node.id in (WRITE, TENSOR)]
            self.nodes = [node for node in self.nodes if node not in guests]
            place = self._place(self.id_of[host])
            self.nodes[place:place] = [replace(node, module=self.nodes[place].module) for node in guests]

    def add_parameters(self, ops: list[int], cause: Cause | None) -> None:
        for op in ops:
            drawn_already = (
                cause.finding.tensor.maker if cause and cause.is_overwrite and op == cause.consumer else None
            )
            if leaves := [leaf for leaf in self.flow.parameters[op] if leaf != drawn_already]:
                place = self._place(self.id_of[op])
                node = parameters_node(self.flow, op, leaves, self.nodes[place].module)
                self.nodes.insert(place, node)
                self._link(node.id, self.id_of[op], "parameter")

    def _add_tensor(self, cause: Cause, consumer: str | None) -> None:
        tensor, facts = tensor_node(self.flow, cause), cause.finding.tensor
        if cause.maker is None:
            self.nodes.insert(0, tensor)
        else:
            maker = self.id_of[cause.maker]
            place = self._place(maker)
            users = [edge for edge in self.edges.values() if edge.tail == maker]
            # With another shape it is a side result, and the maker's users read something else.
            if self.flow.nodes[cause.maker].shape in (facts.shape, facts.saved_shape):
                for edge in users:
                    del self.edges[maker, edge.head]
                    self._link(TENSOR, edge.head, *edge.classes)
            self.nodes.insert(place + 1, replace(tensor, module=self.nodes[place].module))
            self._link(maker, TENSOR)
        if consumer:
            ends = (consumer, TENSOR) if cause.maker == cause.consumer else (TENSOR, consumer)
            label = "saved" if facts.saved_version is None else f"saved at v{facts.saved_version}"
            self._link(*ends, "consumer", "saved", "stale-path", label=label)

    def _add_write(self, cause: Cause) -> None:
        write = write_node(cause)
        if cause.write is None:
            self.nodes.insert(0, write)
            self._link(WRITE, TENSOR, "mutated", "overwritten", "stale-path", label="overwrites")
            return
        place = self._place(self.id_of[cause.write])
        op = self.nodes[place]
        lines = (write.lines[0], *op.lines[1:])
        self.nodes[place] = replace(write, id=op.id, lines=lines, module=op.module, ticks=op.ticks, facts=op.facts)
        self._link(TENSOR, op.id, "mutated", "overwritten", "stale-path", label="overwritten by")

    def _mark_carrier(self, node_id: str, name: str | None) -> None:
        place = self._place(node_id)
        title, *rest = self.nodes[place].lines
        lines = (replace(title, text=tail(name)) if name else title, *rest, Line("carries the old graph", "alert"))
        self.nodes[place] = replace(self.nodes[place], lines=lines, name=name or self.nodes[place].name)
        self._mark(node_id, "carrier")

    def _mark(self, node_id: str, *classes: str, step: int | None = None) -> None:
        place = self._place(node_id)
        node = self.nodes[place]
        self.nodes[place] = replace(node, classes=(*node.classes, *classes), step=step or node.step)

    def _link(self, source: str, head: str, *classes: str, label: str = "") -> None:
        self.edges[source, head] = Edge(source, head, classes, label)

    def _place(self, node_id: str) -> int:
        return next(place for place, node in enumerate(self.nodes) if node.id == node_id)


def _box(flow: Flow, nodes: list[Node], path: ModulePath = (), label: str = "") -> Box:
    """Neighbours in one module share a box. A module that shows only one child shares that child's box."""
    own, boxes, depth = [], [], len(path)
    for child, members in itertools.groupby(nodes, lambda node: node.module[depth : depth + 1]):
        inside = list(members)
        if child:
            inner = common_path(node.module for node in inside)
            boxes.append(_box(flow, inside, inner, box_label(flow, inner, depth)))
        else:
            own += inside
    return Box(f"cluster_{nodes[0].id}_{depth}", label, own, boxes)
