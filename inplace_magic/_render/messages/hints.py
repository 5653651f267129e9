"""What the explorer and the panel say about themselves: how to work them, and why something is not shown."""

from __future__ import annotations

from collections.abc import Sequence

from .message import Remedy
from .phrases import NOT_OBSERVED, count, listing

KEYS = (
    "Drag to pan, and hold Ctrl while you scroll to zoom. "
    "Keys: arrows select a node, Shift+arrows pan, + and - zoom, 0 fits, / searches, Esc clears."
)
READING_THE_OVERVIEW = (
    "Under Layers, each bar is the size of a layer's gradient at a recent step.",
    "A layer with a much shorter bar than the others gets a much weaker signal from the loss.",
    "Select a layer to see its losses and its optimizer.",
)
SELECT_A_NODE = "Select a box in the graph to see its line of code and its saved tensors."
STEP_THROUGH = "Step through the timeline to see the order in which the lines ran."
HOW_TO_UNFOLD = "`%autograd_explore` shows the ops inside."
PANEL = "The panel of %autograd_explore, which needs a running kernel."
WITHOUT_PANEL = "The panel needs a running kernel: run this cell again to open it. Or read its report here."
NO_SOURCE = f"source {NOT_OBSERVED}"
NO_GRAPH = "No picture: this report holds no autograd graph."


def no_picture(reason: str) -> str:
    return f"No picture: {reason}."


def layout_timed_out(seconds: float) -> str:
    return f"Graphviz took more than {seconds:g} seconds to lay it out"


def layout_failed(reason: str) -> str:
    return f"Graphviz could not lay it out ({reason})"


def too_many_findings(most: int) -> str:
    return f"No picture after the first {most} problems. `%autograd_explore` draws the others."


def too_many_nodes(most: int) -> str:
    return f"That would show over {most} nodes. Fold something again, or filter by name."


def matches(number: int, most_shown: int) -> str:
    found = count(number, "op matches", "ops match")
    if number > most_shown:
        return f"{found}; the first {most_shown} are shown."
    return f"{found}."


def matching_parameters(number: int) -> str:
    return f"{count(number, 'parameter matches', 'parameters match')}."


def not_in_a_cell(where: str) -> str:
    return f"The fix also edits {where}, which the buttons do not change."


def button_outcomes(remedy: Remedy, cells: Sequence[str], edits_files: bool) -> dict[str, str]:
    """What the report says after a press of a fix's buttons, by the name that fixing.js gives the outcome."""
    names = listing(cells)
    replaced = f"Replaced {names}. {_step_for_live_objects(remedy)}"
    needs_only_a_run = not (edits_files or remedy.run_again)
    return {
        "replaced": replaced,
        "replaced-here": "Replaced the cell above. Run that cell again." if needs_only_a_run else replaced,
        "not-found": (
            f"Nothing was replaced, because {names} was not found as it was during the check. "
            "Run the check again for a new report, or copy the fix."
        ),
        "undone": f"Put the old text back in {names}.",
        "not-undone": "Nothing was undone, because the fixed text has been changed since.",
        "inserted": f"Added the fixed code. Paste that code over {names}. {_step_for_live_objects(remedy)}",
        "not-inserted": "The notebook did not take the fix. Copy the fix instead.",
    }


def _step_for_live_objects(remedy: Remedy) -> str:
    """A cell's new text does not reach a model that was built from the old text."""
    if remedy.run_again:
        return "Now run the cells in the order given above."
    if remedy.command:
        return (
            f"Now run `{remedy.command}` in a new cell to apply the fix to your existing model. "
            "The command changes no weight."
        )
    return "Nothing was run."
