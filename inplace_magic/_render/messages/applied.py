"""What `%autograd_fix` says once it has applied a fix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._facts import Fix
from .phrases import count, layer_list, listing
from .remedies import rebuilding


@dataclass(frozen=True)
class FixedCell:
    """An edited cell, and what running it would do to the training so far."""

    where: str
    source: str
    rebuilds: tuple[str, ...]  # the models that it would build again
    touches: tuple[str, ...]  # the models and optimizers that it may change
    later_version: str | None  # a cell that has since defined the same names, with other text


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
    handed_over: FixedCell | None
    rebuilt_by_checked: tuple[str, ...]  # the models that the checked cell builds
    other_cells: tuple[FixedCell, ...]  # edited too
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
        yield f"Detached {layer_list(applied.detached)} from the failed run. The values are the same."
    if applied.cleared_gradients:
        yield "Set the gradients of the unfinished step to zero."
    yield "No weight was changed, and nothing was trained."


def next_steps(applied: Applied) -> Iterator[str]:
    """What the user has to do."""
    cell, fix = applied.handed_over, applied.fix
    if applied.still_attached:
        yield (
            f"Create {layer_list(applied.still_attached)} again first. "
            "The old value still holds the graph of the failed run."
        )
    if cell and cell.later_version:
        yield (
            f"The new cell below is the fixed {cell.where}, which your model was built from. You have since run "
            f"a different version in {cell.later_version}. Make the edit there by hand, or a restart loses the fix."
        )
    elif cell:
        yield (
            f"The new cell below replaces {cell.where}. "
            f"Paste the new code into {cell.where}, or a restart loses the fix."
        )
    if fix and fix.run_again:
        yield rebuilding(fix.run_again, fix.loses, edited={edit.where for edit in fix.edits})
    else:
        yield from _how_to_go_on(applied)
    if applied.unfixed:
        yield f"The report has {count(applied.unfixed, 'other problem')}. Check the cell again for the remaining fixes."


def _how_to_go_on(applied: Applied) -> Iterator[str]:
    """Which cell to run, and which not, where the live objects have taken the fix."""
    cell = applied.handed_over
    for other in applied.other_cells:
        if harm := _harm_of(other):
            yield f"Do not run the fixed {other.where} now: {harm}."
    if cell and cell.where == applied.checked:
        yield "Then run the fixed cell."
    else:
        if cell and (harm := _harm_of(cell)):
            yield f"Do not run the new cell now: {harm}."
        yield f"Run {applied.checked} again{'' if applied.rebuilt_by_checked else ' to go on training'}."
    if applied.rebuilt_by_checked:
        yield f"That cell builds {layer_list(applied.rebuilt_by_checked)} again, with new weights, on each run."


def _harm_of(cell: FixedCell) -> str | None:
    if cell.rebuilds:
        return f"it would build {layer_list(cell.rebuilds)} again, with new weights"
    if cell.touches:
        return f"it may change {layer_list(cell.touches)}, and the fix is in effect already"
    return None


def guarded_cell(cell: FixedCell, checked: str) -> str:
    """The cell to hand over. One press of Shift+Enter would run it, so it warns where that would lose weights."""
    if not cell.rebuilds or cell.where == checked:
        return cell.source
    lines = cell.source.split("\n")
    warning = f"# Running this cell builds {listing(cell.rebuilds)} again, with new weights."
    if warning not in lines:
        lines.insert(lines[0].startswith("%%"), warning)
    return "\n".join(lines)
