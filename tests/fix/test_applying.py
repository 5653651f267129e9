"""What it takes to get a fix into the user's code: several at once, and the cells to run again."""

import pytest
from support import BROKEN, IMPORTS, W, applied, run_cells

from inplace_magic import last_report


@pytest.mark.parametrize("flags", ["", "--verify"])
@pytest.mark.usefixtures("warm_workers")
def test_several_findings_have_one_fix(shell, flags):
    cell = f"%%autograd_check --text {flags}\ny, z = w.exp(), w.tanh()\ny += 1\nz *= 2\n(y * z).sum().backward()"
    run_cells(shell, IMPORTS + W, cell)
    together = last_report().to_dict()["all_fixes"]
    assert together["gradients"] == ("same" if flags else None)
    assert run_cells(shell, IMPORTS + W, applied(together["edits"], cell)) is None


def test_a_fix_in_the_checked_cell_lists_none(findings_of):
    assert findings_of(BROKEN, W)[0]["fixes"][0]["run_again"] == []
