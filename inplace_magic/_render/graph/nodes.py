"""The diagram's nodes for what is in the autograd graph: ops, their parameters, and folds."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from ..._facts import GraphNode
from ..messages import captions
from ..messages.captions import sizes
from ..messages.phrases import count, joined
from .diagram import DiagramNode, TextLine
from .flow import Flow, ModulePath
from .folding import Fold, id_of
from .search import names_of
from .titles import LONGEST_TITLE, clipped, op_title, plain_name, short_name, tail

_LONGEST_NOTE = LONGEST_TITLE + 6  # notes are set smaller than titles
_MOST_PARAMETERS = 4


def op_node(flow: Flow, op: int, by_result: bool) -> DiagramNode:
    """The node for one op; see `op_title` for `by_result`."""
    node = flow.nodes[op]
    title = op_title(flow, op, by_result)
    box = flow.modules[op]
    layer = None
    if flow.is_layer(op):
        box = box[:-1]  # the node stands for the layer, which so needs no box
        layer = node.module_type
        if layer and node.label and by_result:  # the title is the variable, so the layer's name goes here
            layer += f" {short_name(flow.modules[op])}"
    leaves = [flow.nodes[leaf] for leaf in flow.parameters[op]]
    return DiagramNode(
        id=id_of(op),
        shape="op",
        lines=(TextLine(title, "title", aside=sizes(node.shape)), *_notes(layer, node.name)),
        module=box,
        ticks=_ticks(flow, [op]),
        name=title,
        site=flow.site(op),
        facts=captions.op_facts(node, leaves),
        keywords=_keywords(flow, [op]),
    )


def parameters_node(flow: Flow, op: int, leaves: list[GraphNode], box: ModulePath) -> DiagramNode:
    """The node for one op's parameters. Ops never share one, since its many edges would make layouts crawl."""
    owner = f"{flow.nodes[op].module}."
    lines = []
    for leaf in leaves[:_MOST_PARAMETERS]:
        name = captions.leaf_name(leaf).removeprefix(owner)
        lines.append(TextLine(tail(name), aside=sizes(leaf.shape)))
    if len(leaves) > _MOST_PARAMETERS:
        lines.append(TextLine(captions.more(len(leaves) - _MOST_PARAMETERS)))
    return DiagramNode(
        id=f"p{op}",
        shape="parameter",
        lines=tuple(lines),
        module=box,
        ticks=_ticks(flow, [op]),
        name=captions.parameters_of(op_title(flow, op)),
        facts=captions.parameter_facts(leaves),
    )


def fold_node(flow: Flow, fold: Fold) -> DiagramNode:
    """The node that stands for all the ops of a fold."""
    nodes = [flow.nodes[op] for op in fold.ops]
    path = flow.shared_module(fold.ops)
    module_name = "".join(path)
    module_type = flow.module_types.get(module_name)
    torch_names = _distinct(node.name for node in nodes)
    size = count(len(nodes), "op")

    if fold.kind == "module":
        name = module_name
        title = TextLine(tail(short_name(path)), "title", aside=sizes(nodes[-1].shape))
        lines = [title, TextLine(joined(clipped(module_type or ""), size))]
    elif fold.times > 1:
        name = _repeat_name(flow, fold, depth=len(path), torch_names=torch_names)
        lines = [TextLine(name, "title"), TextLine(size)]
    else:
        kinds = _kinds(torch_names)
        name = f"{size}: {kinds}" if len(nodes) > 1 else kinds
        lines = [TextLine(name)]

    stale = sum(save.stale for node in nodes for save in node.saves)
    if stale:
        lines.append(TextLine(captions.stale_saves(stale), "stale"))

    facts = captions.fold_facts(
        ops=len(nodes),
        module_name=module_name,
        module_type=module_type,
        torch_names=torch_names,
        parameters=_distinct(flow.nodes[leaf].label for op in fold.ops for leaf in flow.parameters[op]),
        stale=stale,
    )
    return DiagramNode(
        id=id_of(fold),
        shape="fold",
        lines=tuple(lines),
        module=path[:-1] if fold.kind == "module" else path,
        ticks=_ticks(flow, fold.ops),
        name=name,
        site=flow.site(fold.ops[-1]),
        facts=facts,
        keywords=_keywords(flow, fold.ops),
    )


def _notes(*texts: str | None) -> list[TextLine]:
    """The lines under a title: one for all the texts if they fit, or else one each."""
    notes = [clipped(text) for text in texts if text]
    if sum(map(len, notes)) <= _LONGEST_NOTE:
        return [TextLine(joined(*notes))]
    return [TextLine(note) for note in notes]


def _kinds(torch_names: list[str]) -> str:
    """The kinds of op in a fold: "addmm, relu"."""
    plain_names = _distinct(map(plain_name, torch_names))
    return clipped(", ".join(plain_names))


def _repeat_name(flow: Flow, fold: Fold, depth: int, torch_names: list[str]) -> str:
    """What repeats inside the module at that depth: "h.1 … h.11" for a stack of layers, "sin × 49" for a loop."""
    layers = [flow.modules[op][: depth + 1] for op in fold.ops if len(flow.modules[op]) > depth]
    calls = [layer for layer, _ in itertools.groupby(layers)]
    if not calls or calls[0] == calls[-1]:
        return f"{_kinds(torch_names)} × {fold.times:,}"
    span = tail(f"{short_name(calls[0])} … {short_name(calls[-1])}")
    is_stack = len(set(calls)) == len(calls)  # each layer runs once, whatever repeats inside them
    return span if is_stack else f"{span} × {fold.times:,}"


def _keywords(flow: Flow, ops: Iterable[int]) -> str:
    """The names by which a search finds these ops and their parameters."""
    nodes = [flow.nodes[number] for op in ops for number in (op, *flow.parameters[op])]
    return " ".join(_distinct(name for node in nodes for name in names_of(node)))


def _distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def _ticks(flow: Flow, ops: Iterable[int]) -> tuple[int, int] | None:
    """When the first and the last of these ops ran; None where none was observed."""
    ticks = [tick for op in ops if (tick := flow.nodes[op].tick) is not None]
    return (min(ticks), max(ticks)) if ticks else None
