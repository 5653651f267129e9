"""Short names for ops and modules, cut to fit a node. The user's names come first, and torch's second."""

from __future__ import annotations

import re

from ..._compat import torch_nodes
from .flow import Flow, ModulePath

LONGEST_TITLE = 38

_INDEX = re.compile(r"\.\d+|\[.*")  # a level of a module's path, such as ".2" or "['head']"
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


def clipped(code: str) -> str:
    """As much of the start as fits a title."""
    if len(code) <= LONGEST_TITLE:
        return code
    return f"{code[: LONGEST_TITLE - 1]}…"


def tail(name: str) -> str:
    """As much of the end as fits a title. That is where a dotted name says most."""
    if len(name) <= LONGEST_TITLE:
        return name
    return f"…{name[1 - LONGEST_TITLE :]}"


def op_title(flow: Flow, op: int, by_result: bool = True) -> str:
    """What an op is called: by its result's variable, its layer, its source, or else torch's name.

    `by_result` is False where the result is drawn as a node of its own, which takes the variable's name.
    """
    node = flow.nodes[op]
    if node.label and by_result:
        return tail(node.label)
    if flow.is_layer(op):
        return tail(short_name(flow.modules[op]))
    expression = _own_expression(flow, op)
    if 0 < len(expression) <= LONGEST_TITLE:
        return expression
    return plain_name(node.name)


def box_label(flow: Flow, path: ModulePath, depth: int) -> str:
    """The module's name from within the box around it, which accounts for `depth` levels."""
    name = tail(short_name(path[: depth + 1]) + "".join(path[depth + 1 :]))
    module_type = flow.module_types.get("".join(path))
    return f"{name} · {clipped(module_type)}" if module_type else name


def short_name(path: ModulePath) -> str:
    """The last name of a module's path, with any indices after it: "layers.2"."""
    named_levels = [level for level, part in enumerate(path) if not _INDEX.fullmatch(part)]
    last_named = max(named_levels, default=0)
    return "".join(path[last_named:]).lstrip(".")


def plain_name(torch_name: str) -> str:
    """A node's name as that of its function: "log_softmax" for "LogSoftmaxBackward0"."""
    return clipped(_WORD_BREAK.sub("_", torch_nodes.op_of(torch_name)).lower())


def _own_expression(flow: Flow, op: int) -> str:
    """The source of the expression whose value this op made; empty where it made only a part of one."""
    site = flow.site(op)
    if site is None or not flow.ends_its_call(op):
        return ""
    site = site.library or site
    if site.in_layer or site.opaque:
        return ""
    return site.expression
