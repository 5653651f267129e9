"""Like findings read as one problem, and the numbers of `%autograd_fix` are those that the report shows."""

import re

import pytest
from snapshots import assert_reads, message_of, summary_of
from support import IMPORTS, run_cells

from inplace_magic import last_report

SETUP = IMPORTS + "w = torch.ones(2, requires_grad=True)\na = nn.ReLU(True)\nb = nn.ELU(inplace=True)"
RESIDUALS = "out = w\n" + "out = out.tanh()\nout += w\n" * 4
LAYERS = "out = a(w.tanh())\nout = b(out.tanh())\n"
UNLIKE = "out = out.exp()\nout *= 2\n"
BACKWARD = "out.sum().backward()"


@pytest.fixture
def check(shell):
    """Checks a cell, and returns the report's text on one line."""

    def check(body, flags=""):
        run_cells(shell, SETUP, f"%%autograd_check --text {flags}\n{body}{BACKWARD}")
        return " ".join(str(last_report()).split())

    return check


@pytest.fixture
def findings_after(shell, monkeypatch):
    """Runs a magic and then the checked cell, and returns the writes that are still found."""

    def findings_after(magic):
        handed = [shell.history_manager.input_hist_raw[-1]]
        monkeypatch.setattr(shell, "set_next_input", handed.append)
        shell.run_cell(magic, store_history=True).raise_error()
        shell.run_cell([cell for cell in handed if cell.startswith("%%")][-1], store_history=True)
        return [finding["mutation"]["op"] for finding in last_report().to_dict()["findings"]]

    return findings_after


def assert_one_whole_cure(text):
    assert re.findall(r"error\[| all: ", text) == ["error["]
    assert message_of(last_report()).remedies[0].caveat is None


@pytest.mark.usefixtures("warm_workers")
@pytest.mark.parametrize("flags", ["", "--verify"])
def test_four_like_writes_are_one_problem(check, findings_after, flags):
    text = check(RESIDUALS, flags)
    assert len(last_report().to_dict()["findings"]) == 4
    assert_reads(
        message_of(last_report()).headline,
        """\
`out += w` on lines 4, 6, 8 and 10 changed tensors while the backward pass still needed the old
values""",
    )
    assert_one_whole_cure(text)
    assert last_report().to_html().partition("<script>")[0].count('class="headline"') == 1
    assert findings_after("%autograd_fix") == []


@pytest.mark.parametrize("like", [RESIDUALS, LAYERS])
def test_an_unlike_finding_stays_apart_and_each_has_its_number(check, findings_after, like):
    text = check(like + UNLIKE)
    assert_reads(summary_of(last_report()), """autograd_check: 2 separate problems.""")
    command = re.search(r"%autograd_fix \d", text.split("error[")[2])[0]
    assert findings_after(command) == ["mul_"]


def test_one_edit_for_two_findings_is_a_whole_cure(check):
    text = check("out = a(w.tanh())\nout = a(out.tanh())\n")
    assert len(last_report().to_dict()["findings"]) == 2
    assert_one_whole_cure(text)


def test_the_fixes_that_exist_go_together_though_one_finding_has_none(check, findings_after):
    text = check(f"out = w.tanh()\nout += w\n{UNLIKE}out = out.sigmoid()\neval('out.sub_(1)')\n")
    assert last_report().to_dict()["all_fixes"]["left_out"] == 1
    assert_reads(
        text.partition(" all: ")[2],
        """\
Make a new tensor instead of changing `out`. Cell In[2], line N - out += w + out = out + w out =
out.exp() - out *= 2 + out = out * 2 (Not tested, but should keep the training that you wrote. To
test first, rerun the cell with `%%autograd_check --verify` on top.) This fix covers only 2 of the 3
problems. To apply this fix, run `%autograd_fix` in a new cell. It adds the fixed cell, keeps your
weights and says what to run.""",
    )
    assert findings_after("%autograd_fix") == ["sub_"]
