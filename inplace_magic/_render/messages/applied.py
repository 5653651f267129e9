"""What `%autograd_fix` says once it has applied a fix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._facts import Cell, Fix
from .phrases import count, layer_list, listing
from .remedies import rebuilding


@dataclass(frozen=True)
class Applied:
    """What has been changed."""

    fix: Fix | None  # None where old objects were given the definition that the user has run since
    checked: str  # the cell
    files: tuple[str, ...]
    functions: tuple[str, ...]
    layers: tuple[str, ...]
    removed_hooks: int
    detached: tuple[str, ...]
    still_attached: tuple[str, ...]
    cleared_gradients: int
    handed_over: Cell | None
    rebuilds: tuple[str, ...]  # the models that running that cell would build again
    other_cells: tuple[Cell, ...]  # edited too
    unfixed: int  # problems of the report


def headline(applied: Applied) -> str:
    return applied.fix.summary if applied.fix else "The old definition is replaced by your new one."


def changes(applied: Applied) -> Iterator[str]:
    """One sentence for each thing that is different now."""
    if applied.files:
        yield f"Saved {listing(applied.files)}."
    if applied.functions:
        yield f"New code in {layer_list(applied.functions)}."
    if applied.layers:
        yield f"Set `inplace = False` in {layer_list(applied.layers)}."
    if applied.removed_hooks:
        yield f"Removed {count(applied.removed_hooks, 'old hook')}, since the new one is registered too."
    if applied.detached:
        yield f"Detached {layer_list(applied.detached)} from the graph of the failed run. The values are the same."
    if applied.cleared_gradients:
        yield "Set the gradients of the unfinished step to zero."
    yield "No weight was changed, and nothing was trained."


def next_steps(applied: Applied) -> Iterator[str]:
    """What the user has to do."""
    cell, fix = applied.handed_over, applied.fix
    if applied.still_attached:
        yield f"Create {layer_list(applied.still_attached)} again first, to be rid of the graph of the failed run."
    if cell:
        yield f"The new cell below replaces {cell.where}. Paste it over that cell, so that a restart has the fix too."
    if fix and fix.run_again:
        yield rebuilding(fix.run_again, fix.loses, edited={edit.where for edit in fix.edits})
    elif cell and cell.where == applied.checked:
        yield "Then run the fixed cell."
        if applied.rebuilds:
            yield f"That cell builds {layer_list(applied.rebuilds)} anew each time that it runs."
    else:
        if applied.rebuilds:
            yield f"Do not run the new cell now: it would build {layer_list(applied.rebuilds)} again, with new weights."
        yield f"Run {applied.checked} again to go on training."
    if applied.unfixed:
        yield f"The report has {count(applied.unfixed, 'other problem')}. The next check offers what is left."


def guarded_cell(applied: Applied) -> str:
    """The cell to hand over. One press of Shift+Enter would run it, so it warns where that would lose weights."""
    cell = applied.handed_over
    assert cell is not None
    if not applied.rebuilds or cell.where == applied.checked:
        return cell.source
    lines = cell.source.split("\n")
    models = listing(applied.rebuilds)
    lines.insert(lines[0].startswith("%%"), f"# Running this cell builds {models} again, with new weights.")
    return "\n".join(lines)
