"""The words in a picture of the graph, and on the inspector's cards. They are plain text, without `backticks`."""

from __future__ import annotations

from collections.abc import Sequence

from ..._facts import Cut, CutKind, Event, Finding, GraphNode, GraphSave, Mutation, Note
from .phrases import NOT_OBSERVED, count, joined, listing, module, shape

Facts = tuple[tuple[str, str], ...]  # the rows of a card, as (term, value)

SAVED_TENSOR = "a saved tensor"
SAME_VERSION = "torch did not count this change"
CARRIES_OLD_GRAPH = "computed before the change"

# On edges.
FREES = "frees"
NO_GRADIENT = "no gradient"
SENDS_GRADIENT = "sends a gradient"
OVERWRITES = "overwrites"
OVERWRITTEN_BY = "overwritten by"

_CUT_BY: dict[CutKind, str] = {
    "grad_off": "gradients are off",
    "inference": "inference mode",
    "frozen": "frozen",
    "checkpoint": "no input needs a gradient",
    "not_in_loss": "not in the loss",
    "skipped": "skipped in this step",
    "never_ran": "did not use them",
}

_MOST_NAMES = 4
_MOST_TORCH_NAMES = 8
_MOST_ROWS = 12  # with the same term


def sizes(dimensions: Sequence[int] | None) -> str:
    """A shape to put after a name; nothing for a scalar, or where it is unknown."""
    return shape(dimensions) if dimensions else ""


def saved_at(version: int | None) -> str:
    return "saved" if version is None else f"saved at v{version}"


def stale_saves(number: int) -> str:
    return count(number, "overwritten tensor")


def more(number: int) -> str:
    return f"and {number:,} more"


def operand_of(op: str, is_output: bool) -> str:
    """The name for a tensor that has none of its own."""
    return f"output of {op}" if is_output else f"input of {op}"


def parameters_of(op: str) -> str:
    return f"parameters of {op}"


def torch_name(name: str, saved_shape: Sequence[int] | None) -> str:
    """The line that ties a tensor to what torch's error calls it."""
    return f"torch's name: {name} {sizes(saved_shape)}".rstrip()


def leaf_name(leaf: GraphNode) -> str:
    return leaf.label or "a trainable tensor"


def write_name(mutation: Mutation, event: Event | None) -> str:
    """The title of the write's node: the most familiar name that is known for it."""
    if mutation.optimizer:
        return f"{mutation.optimizer}.step()"
    if mutation.site:
        if mutation.module and mutation.site.in_layer:
            return mutation.module
        return mutation.site.expression
    if event:
        return event.label
    return mutation.op or f"change {NOT_OBSERVED}"


def tensor_facts(finding: Finding, name: str) -> Facts:
    """The card of the overwritten tensor, whose title is `name`."""
    tensor = finding.tensor
    other_names = [other for other in tensor.names if other != name]
    return known(
        ("shape", _shape(tensor.shape)),
        ("also named", _names(other_names)),
        ("version when saved", _version(tensor.saved_version)),
        ("version now", _version(tensor.current_version)),
        ("saved part", tensor.saved_region),
        ("overwritten part", finding.mutation.region),
        ("torch's message", finding.message),
    )


def write_facts(mutation: Mutation) -> Facts:
    return known(
        ("op", mutation.op),
        ("module", module(mutation.module, mutation.module_type)),
        ("step", _number(mutation.step)),
        ("part", mutation.region),
        ("shared with", _names(mutation.shared_with)),
    )


def cut_by(kind: CutKind) -> str:
    return _CUT_BY.get(kind, "cuts the graph")


def cut_facts(cut: Cut) -> Facts:
    return known(("op", cut.op), ("parameters cut off", _number(cut.behind.count)))


def op_facts(node: GraphNode, leaves: Sequence[GraphNode]) -> Facts:
    return known(
        ("shape", _shape(node.shape)),
        ("module", module(node.module, node.module_type)),
        ("torch's node", node.name),
        *parameter_facts(leaves),
        *map(_save_fact, node.saves[:_MOST_ROWS]),
    )


def parameter_facts(leaves: Sequence[GraphNode]) -> Facts:
    return tuple(("parameter", f"{leaf_name(leaf)} {sizes(leaf.shape)}".rstrip()) for leaf in leaves[:_MOST_ROWS])


def fold_facts(
    *, ops: int, module_name: str, module_type: str | None, torch_names: list[str], parameters: list[str], stale: int
) -> Facts:
    holds = count(ops, "op")
    if ops > 1:
        holds += "; the code shown is that of the last op"
    return known(
        ("holds", holds),
        ("module", module(module_name, module_type)),
        ("torch's nodes", listing(torch_names, most=_MOST_TORCH_NAMES)),
        ("parameters", _names(parameters)),
        ("overwritten tensors", _number(stale)),
    )


def _save_fact(save: GraphSave) -> tuple[str, str]:
    """The row for a saved tensor, such as "h (its self) [4, 8] at v0, now v1"."""
    name = f"{save.label} (its {save.slot})" if save.label else save.slot
    text = joined(name, sizes(save.shape), by=" ")
    if save.saved_version is not None:
        text += f" at v{save.saved_version}"
        if save.current_version not in (None, save.saved_version):
            text += f", now v{save.current_version}"
    term = "overwritten tensor" if save.stale else "saves"
    return term, text


def known(*rows: tuple[str, str | None]) -> Facts:
    """The rows that have a value."""
    return tuple((term, value) for term, value in rows if value)


def _shape(dimensions: Sequence[int] | None) -> str | None:
    return None if dimensions is None else shape(dimensions)


def _version(version: int | None) -> str | None:
    return None if version is None else f"v{version}"


def _number(number: int | None) -> str | None:
    return f"{number:,}" if number else None


def _names(names: Sequence[str]) -> str | None:
    return listing(names, most=_MOST_NAMES) if names else None


def noted(note: Note) -> str | None:
    """What to say on the op whose result a note is about. None for a note about something else."""
    if note.kind == "kept_graph":
        return f"{note.variable or 'a variable'} keeps this graph"
    if note.cause in ("not_leaf", "intermediate"):
        return "not a leaf: gets no .grad"
    return None
