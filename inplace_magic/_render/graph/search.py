"""Finds ops and parameters by name. picture.js searches a drawn picture by the same rule."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._facts import GraphNode
from .flow import Flow
from .learning import Learning, Parameter

_SUBSCRIPT = re.compile(r"""\[['"]?(\w+)['"]?\]""")
_ENDS_IN_INDEX = re.compile(r"\.\d+$")


def names_of(node: GraphNode) -> Iterator[str]:
    """The names by which a node is found: its own, its module's, and those of the tensors that it saves."""
    names = (node.label, node.module, node.module_type, node.name, *(save.label for save in node.saves))
    return filter(None, names)


def matching_ops(flow: Flow, query: str) -> list[int]:
    """The ops whose variable, module, parameter or torch name contains the query."""
    pattern = _pattern(query)
    found = {number for number, node in enumerate(flow.nodes) if pattern.search(_dotted(" ".join(names_of(node))))}
    return [op for op in flow.order if op in found or not found.isdisjoint(flow.parameters[op])]


def matching_parameters(learning: Learning, query: str) -> list[Parameter]:
    pattern = _pattern(query)
    return [each for each in learning.parameters.values() if pattern.search(_dotted(each.name))]


def _pattern(query: str) -> re.Pattern[str]:
    """An index matches only whole, so that `layers[1]` does not find `layers[10]`."""
    wanted = _dotted(query)
    return re.compile(re.escape(wanted) + (r"(?!\d)" if _ENDS_IN_INDEX.search(wanted) else ""))


def _dotted(name: str) -> str:
    """The name in lower case, with its indices as torch spells them: "layers.2" for "layers[2]"."""
    return _SUBSCRIPT.sub(r".\1", name.casefold())
