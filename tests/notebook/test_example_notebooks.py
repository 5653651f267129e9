"""The notebooks that we ship, in a real kernel."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest
from snapshots import ALL_CLEAR

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
CUT_GRAPH = "detach_cuts_the_graph"
STANDINGS = {
    # Their cure makes the updates take turns, which gives other gradients.
    "encoder_shared_by_three_optimizers": "changes",
    "vae_gan_with_a_shared_encoder": "changes",
    CUT_GRAPH: "unverified",  # there are no gradients to compare with
}


def report_in(cell):
    return [output.data for output in cell.outputs if output.output_type == "display_data"][-1]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_as_it_says(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert "widgets" not in notebook.metadata
    nbclient.execute(notebook, cwd=tmp_path, timeout=180)

    install, *cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert "%pip install" in install.source
    assert install.outputs == []
    expected_error = "does not require grad" if path.stem == CUT_GRAPH else "modified by an inplace operation"
    for cell in cells:
        errors = [output.evalue for output in cell.outputs if output.output_type == "error"]
        assert len(errors) == ("raises-exception" in cell.metadata.get("tags", []))
        assert all(expected_error in error for error in errors)

    reports = {cell.source: report_in(cell) for cell in cells if cell.source.startswith("%%autograd_check")}
    (verified,) = [report for source, report in reports.items() if "--verify" in source]
    assert re.search(r'class="verdict (\w+)', verified["text/html"])[1] == STANDINGS.get(path.stem, "verified")
    assert any("note[no-gradient]" in report["text/plain"] for report in reports.values()) == (path.stem == CUT_GRAPH)
    assert "mutated" in verified["text/html"]
    assert ALL_CLEAR in list(reports.values())[-1]["text/plain"]
