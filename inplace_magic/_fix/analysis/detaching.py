"""Detaches values. A rule picks the edges to cut, the judge tests the cut, and this module writes the edit."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._facts import Container
from ..._source.tree import parent, source_of
from ..candidate import Candidate, GraphChange, listed
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from .handovers import holder_named


def detaching(
    values: Sequence[ast.expr], when: str, effect: str, change: GraphChange, request: FixRequest
) -> Candidate:
    """The edit that detaches these expressions where they stand. `when` ends its summary."""
    changes = [_detach(value, request) for value in values]
    return Candidate(f"Detach {quoted(values)} {when}.", changes, effect, change)


def quoted(values: Sequence[ast.expr]) -> str:
    return listed([source_of(value) for value in values])


def _detach(value: ast.expr, request: FixRequest) -> Splice:
    holder = holder_named(value, request)
    nesting = holder.nesting if holder else ()
    while nesting and (entry := _entry_taken_from(value)):
        value, nesting = entry, nesting[1:]
    if not nesting:
        return splices.call_method(value, "detach()")
    return splices.replace(value, detached(source_of(value), nesting))


def _entry_taken_from(container: ast.expr) -> ast.Subscript | None:
    """`batch["x"]` for its `batch`, where the code takes one entry."""
    outer = parent(container)
    if isinstance(outer, ast.Subscript) and outer.value is container and not isinstance(outer.slice, ast.Slice):
        return outer
    return None


def detached(path: str, nesting: Sequence[Container], method: str = "detach()") -> str:
    """An expression for the same structure, with every tensor in it detached."""
    if not nesting:
        return f"{path}.{method}"
    item = "t" if len(nesting) == 1 else f"part{len(nesting) - 1}".removesuffix("1")
    inner = detached(item, nesting[1:], method)
    match nesting[0]:
        case "tuple":
            return f"tuple({inner} for {item} in {path})"
        case "named tuple":
            return f"{path}._make({inner} for {item} in {path})"
        case "dict":
            return f"{{key: {inner} for key, {item} in {path}.items()}}"
        case _:
            return f"[{inner} for {item} in {path}]"
