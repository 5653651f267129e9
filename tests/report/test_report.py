"""A report as text and as a file."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from snapshots import ALL_CLEAR, assert_is_laid_out
from support import run_cells

from inplace_magic import Report, check, last_report

SETUP = "import torch\nnet = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Sigmoid())\ntorch.manual_seed(0)"
CELL = "%%autograd_check\nscores = net(torch.ones(2, 3))\nscores *= 5\nloss = scores.sum()\nloss.backward()"
SAVED_REPORTS = Path(__file__).parent / "saved_reports"
SAVED = sorted(SAVED_REPORTS.glob("*.json"))


@pytest.fixture
def report(shell):
    run_cells(shell, SETUP, CELL)
    return last_report()


def test_the_text(report):
    """Torch's own message names the node differently from one release to the next."""
    text = str(report).replace("`SigmoidBackward0` [", "`Sigmoid` [")
    assert_is_laid_out(
        text,
        """\
error[activation]: `scores *= 5` changed `scores` while `loss` still needed the old value

 1. saved        Cell In[2], line 2 | Sigmoid net.1
                 scores = net(torch.ones(2, 3))
                          ^^^^^^^^^^^^^^^^^^^^^
                 the Sigmoid saves `scores` [2, 3] for backward, without a copy
 2. overwritten  Cell In[2], line 3
                 scores *= 5
                 ^^^^^^^^^^^
                 this line overwrites `scores` in place
 3. needed       Cell In[2], line 5
                 loss.backward()
                 ^^^^^^^^^^^^^^^
                 the backward pass needs the old value of `scores`

 fix:   Make a new tensor instead of changing `scores`.
          Cell In[2], line 3
          - scores *= 5
          + scores = scores * 5
        (Not tested, but should keep the training that you wrote. To test first, rerun the cell with
        `%%autograd_check --verify` on top.)
        To apply this fix, run `%autograd_fix` in a new cell. It adds the fixed cell, keeps your
        weights and says what to run.
 or:    Clone the result of `net`, so that later lines change only the copy.
          Cell In[2], line 2
          - scores = net(torch.ones(2, 3))
          + scores = net(torch.ones(2, 3)).clone()
        (Not tested, but should keep the training that you wrote.)
        To apply this fix, run `%autograd_fix 2`.
 avoid: Forums may suggest `.data` or `.detach()`. That hides the error, and gives wrong gradients.
 next:  Optional: to find more errors, rerun the cell with `%%autograd_check --keep-going` on top.""",
    )


def test_it_survives_json_and_pickle(report, tmp_path):
    report.save(tmp_path / "report.JSON")
    for copy in (Report.load(str(tmp_path / "report.JSON")), pickle.loads(pickle.dumps(report))):
        assert (copy.to_dict(), str(copy)) == (report.to_dict(), str(report))


def holds(whole, part):
    """Later formats may add keys."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items() if key != "format")
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_report_that_earlier_code_saved_opens_whole(path, tmp_path):
    saved, report = json.loads(path.read_text()), Report.load(path)
    assert holds(report.to_dict(), saved)
    first = [*saved["findings"], *saved.get("notes", [])][0]
    assert f"[{first['kind'].replace('_', '-')}]" in str(report)
    report.save(tmp_path / "report.html")
    assert "data:image/svg+xml" in (tmp_path / "report.html").read_text()
    assert "->" in report.to_dot()


def test_a_saved_report_opens_without_torch(tmp_path):
    path = SAVED_REPORTS / "format_1.json"
    code = (
        "import sys; sys.modules['torch'] = None; import inplace_magic as m; m.Report.load(sys.argv[1]).save('a.html')"
    )
    subprocess.run([sys.executable, "-c", code, path], cwd=tmp_path, check=True)
    assert "stale-path" in (tmp_path / "a.html").read_text()


def test_every_format_has_a_saved_report(report):
    assert {json.loads(path.read_text())["format"] for path in SAVED} == set(range(1, report.to_dict()["format"] + 1))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.update(format=2), "format 2 is newer"),
        (lambda data: data.pop("format"), "not an inplace_magic report"),
        (lambda data: data.pop("outcome"), "outcome is missing"),
        (lambda data: data["findings"][0].update(kind="<b>"), r"findings\[0\].kind"),
        (lambda data: data["findings"][0]["mutation"]["site"].update(line="3"), "site.line"),
        (lambda data: data["findings"][0].update(path=[99]), "refers to a node"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(report, tmp_path, damage, cause):
    damage(data := report.to_dict())
    (tmp_path / "report.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=cause):
        Report.load(tmp_path / "report.json")


def test_loaded_text_cannot_steer_a_terminal(report, tmp_path):
    (tmp_path / "report.json").write_text(json.dumps(report.to_dict()).replace("scores", r"\u001b[2J\u202e"))
    text = str(Report.load(tmp_path / "report.json"))
    assert not {"\x1b", "\u202e"} & set(text)
    assert r"\x1b[2J" in text


def test_an_unknown_suffix_leaves_the_file_alone(report, tmp_path):
    (tmp_path / "train.py").write_text("mine")
    with pytest.raises(ValueError, match=r"\.html, \.json"):
        report.save(tmp_path / "train.py")
    assert (tmp_path / "train.py").read_text() == "mine"


def test_the_command_writes_a_patch_or_says_that_there_is_none(tmp_path):
    script = "import torch\ny = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "-m", "inplace_magic", "-o", "fix.patch", "-o", "report.txt", "train.py"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 1
    subprocess.run(["git", "apply", "fix.patch"], cwd=tmp_path, check=True)

    clean = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"did not save {tmp_path / 'fix.patch'}: the report has no fix that edits a file\n" in clean.stderr
    assert ALL_CLEAR in (tmp_path / "report.txt").read_text()


def test_there_is_no_report_before_the_block_ends():
    with check() as run, pytest.raises(RuntimeError, match="no report until"):
        run.report  # noqa: B018
