"""The overview: a model's top-level layers, each with its training status and the size of its gradient."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..._facts import Graph
from ..._facts.training import prefixes_of
from ..messages import learning as words
from ..messages.captions import known
from ..messages.learning import Look
from .diagram import DiagramNode, TextLine
from .learning import Learning, Parameter, short_names
from .search import matching_parameters
from .titles import tail

_COMFORTABLE = 24  # rows, up to which a layer is opened unasked
_MOST_ROWS = 36
_NUMBERED = re.compile(r"\.\d+|\[\d+\]")
_DIGITS = re.compile(r"(\d{1,9})")


@dataclass(frozen=True)
class Row:
    """One line of the overview. The node's lines are the layer's name and then its marks."""

    node: DiagramNode
    norm: float | None


@dataclass(frozen=True)
class _Layer:
    """The parameters under one path, or under a stretch of neighbouring ones."""

    name: str
    parameters: list[Parameter]

    @property
    def looks(self) -> set[Look]:
        return {each.look for each in self.parameters}

    def children(self) -> list[_Layer]:
        """What lies one level down. A parameter has no children."""
        members: defaultdict[str, list[Parameter]] = defaultdict(list)
        for each in self.parameters:
            longer = (prefix for prefix in prefixes_of(each.name) if len(prefix) > len(self.name))
            if child := next(longer, None):
                members[child].append(each)
        return [_Layer(name, parameters) for name, parameters in members.items()]


def overview(learning: Learning, graphs: Sequence[Graph], query: str = "") -> list[Row]:
    """The rows for the parameters that match the query, in the order that their layers ran."""
    layers = _outline(_in_running_order(matching_parameters(learning, query), graphs))
    types = {node.module: node.module_type for graph in graphs for node in graph.nodes}
    return [_row(number, layer, learning, types.get(layer.name)) for number, layer in enumerate(layers)]


def _in_running_order(parameters: Sequence[Parameter], graphs: Sequence[Graph]) -> list[Parameter]:
    """Numbered layers go by their numbers. Of the others, a frozen one that made no node comes first."""
    first_use: dict[str, float] = {}
    for graph in graphs:
        for node in graph.nodes:
            names = [node.module, *(graph.nodes[each].label for each in node.inputs if not graph.nodes[each].inputs)]
            for name in filter(None, names):
                first_use[name] = min(first_use.get(name, math.inf), node.tick or math.inf)
    for name, tick in list(first_use.items()):
        for prefix in prefixes_of(name):
            first_use[prefix] = min(first_use.get(prefix, math.inf), tick)

    def place(parameter: Parameter) -> list[tuple[float, list[str]]]:
        levels = []
        unseen = 0 if parameter.look == "frozen" else math.inf
        outer = ""
        for prefix in prefixes_of(parameter.name):
            part = prefix.removeprefix(outer)
            tick = 0 if _NUMBERED.fullmatch(part) else first_use.get(prefix, unseen)
            levels.append((tick, [piece.zfill(9) if piece.isdigit() else piece for piece in _DIGITS.split(part)]))
            outer = prefix
        return levels

    return sorted(parameters, key=place)


def _outline(parameters: list[Parameter]) -> list[_Layer]:
    """The layers to list: those of each model and of each stack, and further ones while there is room."""
    layers = [inner for model in _Layer("", parameters).children() for inner in _top_level(model)]
    for needs_opening in (_hides_a_stuck_part, _is_mixed):
        while True:
            opened = [inner for layer in layers for inner in (_top_level(layer) if needs_opening(layer) else [layer])]
            if not len(layers) < len(opened) <= _COMFORTABLE:
                break
            layers = opened
    return _shortened(layers)


def _is_mixed(layer: _Layer) -> bool:
    return len(layer.looks) > 1


def _hides_a_stuck_part(layer: _Layer) -> bool:
    return _is_mixed(layer) and "stuck" in layer.looks


def _top_level(layer: _Layer) -> list[_Layer]:
    """The children of a layer, looking through wrappers and stacks. A layer of only parameters stays whole."""
    children = _unwrapped(layer).children()
    if not any(child.children() for child in children):
        return [_unwrapped(layer)]
    return [inner for child in children for inner in _unstacked(child)]


def _unstacked(layer: _Layer) -> list[_Layer]:
    """The members of the numbered stack that a layer is or has; otherwise the layer."""
    layer = _unwrapped(layer)
    children = layer.children()
    if _is_stack(layer):
        return children
    if any(map(_is_stack, children)) and not _NUMBERED.search(layer.name):
        return [inner for child in children for inner in _unstacked(child)]
    return [layer]


def _is_stack(layer: _Layer) -> bool:
    """Whether a layer has numbered members, and is not itself a member of a stack."""
    parts = [child.name.removeprefix(layer.name) for child in layer.children()]
    return bool(parts) and all(map(_NUMBERED.fullmatch, parts)) and not _NUMBERED.search(layer.name)


def _unwrapped(layer: _Layer) -> _Layer:
    """The innermost layer that has all the same parameters."""
    while len(children := layer.children()) == 1 and children[0].children():
        layer = children[0]
    return layer


def _shortened(layers: list[_Layer]) -> list[_Layer]:
    """The layers, with neighbours sharing a row where there are too many."""
    size = math.ceil(len(layers) / _MOST_ROWS)
    if size <= 1:
        return layers
    shortened = []
    for start in range(0, len(layers), size):
        first, *others = stretch = layers[start : start + size]
        name = first.name
        if others:
            last = others[-1].name
            shared = max((each for each in prefixes_of(last) if each in prefixes_of(name)), key=len, default="")
            name += f" … {last.removeprefix(shared).lstrip('.')}"
        shortened.append(_Layer(name, [each for layer in stretch for each in layer.parameters]))
    return shortened


def _row(number: int, layer: _Layer, learning: Learning, module_type: str | None) -> Row:
    summary = learning.summary(layer.parameters)
    norms = {name: each.norm for name, each in zip(short_names(layer.parameters), layer.parameters, strict=True)}
    node = DiagramNode(
        id=f"layer{number}",
        shape="parameter",
        lines=(TextLine(tail(layer.name), "title"), *summary.marks),
        classes=("layer", summary.look),
        name=layer.name,
        facts=known(("module", module_type)),
        training=(*summary.facts, *words.parameter_facts(norms)),
        keywords=" ".join(each.name for each in layer.parameters),
    )
    return Row(node, summary.norm)
