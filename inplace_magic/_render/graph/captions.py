"""The nodes for ops, folds and parameters: the user's names and shapes first, torch's names second."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from ..._facts import GraphSave
from ..messages.phrases import count, listing, module, shape
from .diagram import Line, Node
from .flow import Flow, ModulePath
from .folding import Fold, id_of

_LONGEST_TITLE = 38
_MOST_LISTED = 4
_MOST_KEYWORDS = 60


def clipped(code: str) -> str:
    return code if len(code) <= _LONGEST_TITLE else f"{code[: _LONGEST_TITLE - 1]}…"


def tail(name: str) -> str:
    """A long dotted name says most at its end."""
    return name if len(name) <= _LONGEST_TITLE else f"…{name[1 - _LONGEST_TITLE :]}"


def sizes(dimensions: Sequence[int] | None) -> str:
    return shape(dimensions) if dimensions else ""


def known(*facts: tuple[str, str | None]) -> tuple[tuple[str, str], ...]:
    return tuple((term, value) for term, value in facts if value)


def op_title(flow: Flow, op: int, by_result: bool = True) -> str:
    """An op goes by the variable that holds its result, unless that is drawn as a node of its own."""
    node, site = flow.nodes[op], flow.site(op)
    if node.label and by_result:
        return tail(node.label)
    if flow.is_layer(op):
        return tail(_short_name(flow.modules[op]))
    site = site and (site.library or site)
    expression = site.expression if site and flow.ends_its_call(op) and not (site.in_layer or site.opaque) else ""
    return expression if 0 < len(expression) <= _LONGEST_TITLE else _plain_name(node.name)


def op_node(flow: Flow, op: int, by_result: bool) -> Node:
    node, is_layer, title = flow.nodes[op], flow.is_layer(op), op_title(flow, op, by_result)
    layer = node.module_type if is_layer else None
    if layer and node.label and by_result:
        layer = f"{layer} {_short_name(flow.modules[op])}"
    notes = [clipped(note) for note in (layer, node.name) if note]
    if sum(map(len, notes)) <= _LONGEST_TITLE + 6:  # notes are set smaller than titles
        notes = [" · ".join(notes)]
    lines = [Line(title, "title", sizes(node.shape)), *map(Line, notes)]
    facts = known(
        ("shape", None if node.shape is None else shape(node.shape)),
        ("module", module(node.module, node.module_type)),
        ("torch's node", node.name),
        *(("parameter", _parameter(flow, leaf)) for leaf in flow.parameters[op][: 3 * _MOST_LISTED]),
        *(("stale save" if save.stale else "saves", _save(save)) for save in node.saves[: 3 * _MOST_LISTED]),
    )
    return Node(
        id_of(op),
        "op",
        tuple(lines),
        module=flow.modules[op][:-1] if is_layer else flow.modules[op],
        ticks=_ticks(flow, [op]),
        name=title,
        site=flow.site(op),
        facts=facts,
    )


def parameters_node(flow: Flow, op: int, leaves: list[int], box: ModulePath) -> Node:
    """Each op has a node of its own for its parameters, since edges from a shared one make layouts crawl."""
    owner = f"{flow.nodes[op].module}."
    lines = [
        Line(tail((leaf.label or "a leaf").removeprefix(owner)), aside=sizes(leaf.shape))
        for leaf in (flow.nodes[number] for number in leaves[:_MOST_LISTED])
    ]
    if len(leaves) > _MOST_LISTED:
        lines.append(Line(f"and {len(leaves) - _MOST_LISTED:,} more"))
    return Node(
        f"p{op}",
        "parameter",
        tuple(lines),
        module=box,
        ticks=_ticks(flow, [op]),
        name=f"parameters of {op_title(flow, op)}",
        facts=tuple(("parameter", _parameter(flow, leaf)) for leaf in leaves[: 3 * _MOST_LISTED]),
    )


def fold_node(flow: Flow, fold: Fold) -> Node:
    nodes, path = [flow.nodes[op] for op in fold.ops], flow.shared_module(fold.ops)
    last, size = nodes[-1], count(len(nodes), "op")
    torch_names = _distinct(node.name for node in nodes)
    kinds = clipped(", ".join(_distinct(map(_plain_name, torch_names[:_MOST_KEYWORDS]))))
    module_type = flow.module_types.get("".join(path))
    if fold.kind == "module":
        name, box = "".join(path), path[:-1]
        note = " · ".join(filter(None, (module_type and clipped(module_type), size)))
        lines = [Line(tail(_short_name(path)), "title", sizes(last.shape)), Line(note)]
    elif fold.times > 1:
        name, box = f"{_repeated(flow, fold, path) or kinds} × {fold.times:,}", path
        lines = [Line(name, "title"), Line(size)]
    else:
        name, box = f"{size}: {kinds}" if len(nodes) > 1 else kinds, path
        lines = [Line(name)]
    leaves = _distinct(flow.nodes[leaf].label for op in fold.ops for leaf in flow.parameters[op])
    stale = sum(save.stale for node in nodes for save in node.saves)
    if stale:
        lines.append(Line(count(stale, "stale save"), "stale"))
    words = (_distinct(node.label for node in nodes), _distinct(node.module for node in nodes), torch_names)
    return Node(
        id_of(fold),
        "fold",
        tuple(lines),
        module=box,
        ticks=_ticks(flow, fold.ops),
        name=name,
        site=flow.site(fold.ops[-1]),
        facts=known(
            ("holds", f"{size}; the source is the last one's" if len(nodes) > 1 else size),
            ("module", module("".join(path), module_type)),
            ("torch's nodes", listing(torch_names, most=2 * _MOST_LISTED)),
            ("parameters", listing(leaves, most=_MOST_LISTED) if leaves else None),
            ("stale saves", f"{stale:,}" if stale else None),
        ),
        keywords=" ".join(word for group in words for word in itertools.islice(group, _MOST_KEYWORDS)),
    )


def box_label(flow: Flow, path: ModulePath, depth: int) -> str:
    """The module's name from within the box around it, which accounts for `depth` levels."""
    name = _short_name(path[: depth + 1]) + "".join(path[depth + 1 :])
    module_type = flow.module_types.get("".join(path))
    return f"{tail(name)} · {clipped(module_type)}" if module_type else tail(name)


def _repeated(flow: Flow, fold: Fold, path: ModulePath) -> str | None:
    """The layers that a repeat runs through: "h.1 … h.11"."""
    first, last = (flow.modules[op][: len(path) + 1] for op in (fold.ops[0], fold.ops[-1]))
    if first == last or min(len(first), len(last)) <= len(path):
        return None
    return tail(f"{_short_name(first)} … {_short_name(last)}")


def _short_name(path: ModulePath) -> str:
    """The last name, with any indices after it: "layers.2"."""
    named = [level for level, part in enumerate(path) if not re.fullmatch(r"\.\d+|\[.*", part)]
    return "".join(path[max(named, default=0) :]).lstrip(".")


def _plain_name(torch_name: str) -> str:
    words = re.sub(r"Backward\d*$", "", torch_name) or torch_name
    return clipped(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words).lower())


def _distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def _ticks(flow: Flow, ops: Iterable[int]) -> tuple[int, int] | None:
    ticks = [tick for op in ops if (tick := flow.nodes[op].tick) is not None]
    return (min(ticks), max(ticks)) if ticks else None


def _parameter(flow: Flow, leaf: int) -> str:
    return f"{flow.nodes[leaf].label or 'a leaf'} {sizes(flow.nodes[leaf].shape)}".rstrip()


def _save(save: GraphSave) -> str:
    what = " ".join(filter(None, (f"{save.label} (its {save.slot})" if save.label else save.slot, sizes(save.shape))))
    if save.saved_version is None:
        return what
    changed = save.current_version not in (None, save.saved_version)
    return f"{what} at v{save.saved_version}" + (f", now v{save.current_version}" if changed else "")
