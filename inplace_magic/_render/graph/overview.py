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
from .diagram import Line, Node
from .learning import Parameter, facts_of, look_of, marks_of, norm_of
from .titles import tail

_COMFORTABLE = 24  # rows, up to which a layer is opened unasked
_MOST_ROWS = 36
_TINY = 10_000  # times smaller than the model's largest gradient
_NUMBERED = re.compile(r"\.\d+|\[\d+\]")
_DIGITS = re.compile(r"(\d{1,9})")


@dataclass(frozen=True)
class Row:
    """One line of the overview. The node's lines are the layer's name and then its marks."""

    node: Node
    norm: float | None


@dataclass(frozen=True)
class _Layer:
    """The parameters under one path, or under a stretch of neighbouring ones."""

    name: str
    parameters: list[Parameter]

    @property
    def model(self) -> str:
        return next(prefixes_of(self.parameters[0].name))

    def children(self) -> list[_Layer]:
        """What lies one level down. A parameter has no children."""
        members: defaultdict[str, list[Parameter]] = defaultdict(list)
        for each in self.parameters:
            longer = (prefix for prefix in prefixes_of(each.name) if len(prefix) > len(self.name))
            if child := next(longer, None):
                members[child].append(each)
        return [_Layer(name, parameters) for name, parameters in members.items()]


def overview(parameters: Sequence[Parameter], graphs: Sequence[Graph]) -> list[Row]:
    """The rows for these parameters, in the order that their layers ran."""
    layers = _outline(_in_running_order(parameters, graphs))
    largest: defaultdict[str, float] = defaultdict(float)
    for layer in layers:
        if (norm := norm_of(layer.parameters)) and math.isfinite(norm):
            largest[layer.model] = max(largest[layer.model], norm)
    types = {node.module: node.module_type for graph in graphs for node in graph.nodes}
    return [_row(number, layer, largest[layer.model], types.get(layer.name)) for number, layer in enumerate(layers)]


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
    place = 0
    while place < len(layers):
        layer = layers[place]
        inside = _top_level(layer)
        is_mixed = len(marks_of(layer.parameters)) > 1
        if is_mixed and len(inside) > 1 and len(layers) - 1 + len(inside) <= _COMFORTABLE:
            layers[place : place + 1] = inside
        else:
            place += 1
    return _shortened(layers)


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


def _row(number: int, layer: _Layer, largest: float, module_type: str | None) -> Row:
    parameters = layer.parameters
    norm = norm_of(parameters)
    look = look_of(parameters)
    marks = marks_of(parameters)
    training = facts_of(parameters)
    if look == "learns" and (warning := _warning(norm, largest)):
        look = "stuck"
        marks[0] = Line(warning, look)
        if warning == words.TINY:
            training += (words.tiny_fact(_TINY),)
    node = Node(
        id=f"layer{number}",
        shape="parameter",
        lines=(Line(tail(layer.name), "title"), *marks),
        classes=("layer", look),
        name=layer.name,
        facts=known(("module", module_type)),
        training=(*training, *words.parameter_facts({each.name: each.norm for each in parameters})),
        keywords=" ".join(each.name for each in parameters),
    )
    return Row(node, norm)


def _warning(norm: float | None, largest: float) -> str | None:
    """The mark for a gradient that an optimizer uses, but from which little can be learned."""
    if norm is None:
        return None
    if not math.isfinite(norm):
        return words.NOT_FINITE
    if norm == 0:
        return words.ZERO
    return words.TINY if norm * _TINY < largest else None
