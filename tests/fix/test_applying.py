"""What it takes to get a fix into the user's code: several at once, the cells to run again, and a patch."""

import subprocess
import sys

import pytest
from support import BROKEN, IMPORTS, W, applied, run_cells

from inplace_magic import last_report


@pytest.mark.parametrize("flags", ["", "--verify"])
def test_several_findings_have_one_fix(shell, flags):
    cell = f"%%autograd_check --text {flags}\ny, z = w.exp(), w.tanh()\ny += 1\nz *= 2\n(y * z).sum().backward()"
    run_cells(shell, IMPORTS + W, cell)
    together = last_report().to_dict()["all_fixes"]
    assert together["gradients"] == ("same" if flags else None)
    assert run_cells(shell, IMPORTS + W, applied(together["edits"], cell)) is None


def test_a_fix_in_the_checked_cell_lists_none(findings_of):
    assert findings_of(BROKEN, W, flags="")[0]["fixes"][0]["run_again"] == []


SCRIPT = """import torch, inplace_magic
w = torch.ones(3, requires_grad=True)  # é
try:
    with inplace_magic.check() as run:
        y = w.exp()
        y += 1
        y.sum().backward()
except RuntimeError:
    open("fix.patch", "wb").write(run.report.to_dict()["patch"].encode())"""


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_git_takes_the_patch(tmp_path, start, ending):
    script = tmp_path / "my train.py"
    content = start + SCRIPT.replace("\n", ending)
    script.write_bytes(content.encode())
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(["git", "apply", "fix.patch"], cwd=tmp_path, check=True)
    assert script.read_bytes().decode() == content.replace("y += 1", "y = y + 1")
