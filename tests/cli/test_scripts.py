"""`inplace-magic script.py` and `-m module`."""

import json
import os
import pty
import subprocess
import sys

import pytest
from snapshots import ALL_CLEAR

from inplace_magic import Report

BROKEN = "import torch\ny = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
CLEAN = BROKEN.replace("y += 1", "y = y + 1")
IDENTITY = "import sys\nprint(__name__, __file__, __package__, sys.argv, sys.path[0], sys.modules['__main__'].sys)\n"


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)


def test_a_finding_exits_1_and_is_saved_in_every_format(command, tmp_path):
    (tmp_path / "train.py").write_bytes(b"\xef\xbb\xbf" + BROKEN.replace("\n", "\r\n").encode())
    names = [f"report.{suffix}" for suffix in ("html", "json", "svg", "dot", "txt")]
    result = command("--verify", *(f"--output={name}" for name in names), "train.py")
    assert (result.returncode, result.stdout) == (1, "")
    plain = python(tmp_path, "train.py").stderr.splitlines()
    assert result.stderr.splitlines()[:3] == plain[:3]
    assert plain[-1] in result.stderr
    assert "_engine_run_backward" not in result.stderr
    assert "\x1b" not in result.stderr
    shown = iter(result.stderr.splitlines())  # the progress of the trials stands between the diagnosis and the fixes
    assert all(line in shown for line in str(Report.load(tmp_path / "report.json")).splitlines())
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert finding["fixes"][0]["edits"] == [{"where": "train.py", "line": 3, "old": "y += 1", "new": "y = y + 1"}]
    assert finding["fixes"][0]["gradients"] == "same"
    assert all("y" in (tmp_path / name).read_text() for name in names)


@pytest.mark.parametrize("target", [["package/__main__.py"], ["-m", "package"]])
def test_a_clean_program_sees_what_it_sees_under_python(command, tmp_path, target):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__main__.py").write_text(IDENTITY + CLEAN + "sys.exit(0)")
    arguments = [*target, "--output", "its own", "-m", "--", "x"]
    result = command(*arguments)
    assert (result.returncode, result.stdout) == (0, python(tmp_path, *arguments).stdout)
    assert result.stderr.startswith(f"autograd_check: {ALL_CLEAR}")


def test_a_silent_finding_exits_1(command, tmp_path):
    (tmp_path / "train.py").write_text(BROKEN.replace("y +=", "y.data +=") + "print('done')")
    result = command("train.py")
    assert (result.returncode, result.stdout) == (1, "done\n")
    assert result.stderr.startswith("silent[activation]")


@pytest.mark.parametrize("source", ["raise SystemExit(7)", "raise SystemExit('no data')", "{}['key']", "x +* 2"])
def test_a_program_keeps_its_own_failure(command, tmp_path, source):
    (tmp_path / "train.py").write_text(source + "\n")
    result, plain = command("train.py"), python(tmp_path, "train.py")
    assert result.returncode == plain.returncode
    assert result.stderr.startswith(plain.stderr + "autograd_check: the code ended in")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "No such file"),
        (["."], "Is a directory"),
        (["-m", "missing"], "cannot run the module missing"),
        (["-o", "report.pdf", "train.py"], "end the name in one of"),
        (["-o", "copy.ipynb", "train.py"], "end the name in one of"),
        (["-o", "missing/report.html", "train.py"], "folder is missing"),
    ],
)
def test_a_usage_fault_is_one_line_before_anything_runs(command, tmp_path, arguments, cause):
    (tmp_path / "train.py").write_text("print('ran')")
    result = command(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("arguments", [[], ["--nope", "train.py"], ["-m"]])
def test_a_bad_command_line(command, arguments):
    result = command(*arguments)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(tmp_path, no_color, is_coloured):
    (tmp_path / "train.py").write_text(BROKEN.replace("y +=", "y.data +="))
    ours, theirs = pty.openpty()
    line, environment = [sys.executable, "-m", "inplace_magic", "train.py"], {**os.environ, "NO_COLOR": no_color}
    subprocess.run(line, cwd=tmp_path, stderr=theirs, env=environment, timeout=120, check=False)
    shown = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert b"silent[activation]" in shown
    assert (b"\x1b[" in shown) == is_coloured


DISTRIBUTED = """
import torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
scores = model(torch.randn(2, 3)).sigmoid()
if torch.distributed.get_rank() == 1:
    scores *= 2
scores.sum().backward()
"""


def test_each_rank_of_torchrun_writes_its_own_report(command, tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = command("--output", "report.json", "train.py", launcher=torchrun)
    assert result.returncode == 1
    reports = [Report.load(tmp_path / f"report.rank{rank}.json") for rank in (0, 1)]
    assert [report.to_dict()["label"] for report in reports] == ["rank 0", "rank 1"]
    assert all(f"autograd_check (rank {rank})" in result.stderr for rank in (0, 1))
    assert [[f["mutation"]["site"]["line"] for f in report.to_dict()["findings"]] for report in reports] == [[], [7]]


TESTS = """
import pytest, torch

def test_that_fails():
    y = torch.ones(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()

def test_that_expects_it():
    y = torch.ones(3, requires_grad=True).exp()
    y *= 2
    with pytest.raises(RuntimeError):
        y.sum().backward()
"""


def test_an_error_that_fails_a_test_is_not_called_caught(command, tmp_path):
    (tmp_path / "test_training.py").write_text(TESTS)
    assert command("-o", "report.json", "-m", "pytest", "test_training.py").returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["outcome"] == "error"
    statuses = [(finding["mutation"]["site"]["code"], finding["status"]) for finding in report["findings"]]
    assert statuses == [("y += 1", "raised"), ("y *= 2", "caught")]
