"""`--patch` judges the user's own fix, and changes no file."""

import difflib
import json

import pytest
from snapshots import VERIFIED

from inplace_magic import Report
from inplace_magic._cli.faults import UsageFault
from inplace_magic._cli.patch_files import read_patch

MODEL = "def score(w):\n    y = w.sigmoid()\n    y *= 5\n    return y\n"
TRAIN = """import torch
from model import score
w = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    (score(w) + w).sum().backward()
    optimizer.step()
"""


def diff_of(old, new, name="model.py"):
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{name}", f"b/{name}"))


def with_line(line):
    return diff_of(MODEL, MODEL.replace("y *= 5", line))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "train.py").write_text(TRAIN)
    yield
    assert (tmp_path / "model.py").read_text() == MODEL


@pytest.mark.parametrize(
    ("line", "gradients", "failure", "words"),
    [
        ("y = y.times(5)", None, "error", "Failed: with the patch, line 3 of model.py raises AttributeError"),
        ("y = 5 * y", "same", None, VERIFIED),
        ("y = y.detach() * 5", "different", None, "the gradients change by"),
        ("y.data *= 5", None, "same_problem", "is still there, at `y.data *= 5`"),
    ],
)
def test_the_verdict(command, tmp_path, line, gradients, failure, words):
    (tmp_path / "fix.diff").write_text(with_line(line))
    result = command("--patch", "fix.diff", "-o", "report.json", "train.py")
    assert result.returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    patch = report["own_patch"]
    assert (patch["fix"]["gradients"], patch["failure"]) == (gradients, failure)
    assert words in " ".join(result.stderr.partition(" patch: ")[2].split())
    assert "fix.diff" in Report.load(tmp_path / "report.json").to_html()
    assert "+    y = y * 5" in report["patch"]


@pytest.mark.parametrize(
    ("diff", "reason"),
    [
        ("y = y * 5\n", "not a unified diff"),
        (with_line("y = y * 5").replace("sigmoid", "tanh"), "not a unified diff of the files as they are"),
        (diff_of(MODEL.replace("5", "6"), MODEL), "git stash"),
        (with_line("y = y *"), "would not be valid Python"),
        (diff_of("", "a = 1\n", "new.py"), "there is no file new.py"),
        (diff_of("a\n", "b\n", "config.yaml"), "it changes config.yaml"),
        (diff_of(MODEL, "", "../model.py"), "outside the working folder"),
    ],
)
def test_a_patch_that_cannot_be_tried(tmp_path, diff, reason):
    (tmp_path / "fix.diff").write_text(diff)
    with pytest.raises(UsageFault, match=reason):
        read_patch("fix.diff")


def test_a_patch_for_the_top_of_the_repository_with_other_line_numbers_and_endings(tmp_path, monkeypatch):
    for name in (".git", "source"):
        (tmp_path / name).mkdir()
    (tmp_path / "source/net.py").write_bytes(f"# One more line.\n{TRAIN}".replace("\n", "\r\n").encode())
    (tmp_path / "fix.diff").write_text(diff_of(TRAIN, TRAIN.replace("+ w", "- w"), "source/net.py"))
    monkeypatch.chdir(tmp_path / "source")
    (file,) = read_patch("../fix.diff").files
    assert file.new == "# One more line.\n" + TRAIN.replace("+ w", "- w")


def test_a_diff_between_two_files_is_for_the_first(tmp_path):
    fixed = MODEL.replace("y *= 5", "y = y * 5")
    (tmp_path / "fixed.py").write_text(fixed)
    (tmp_path / "fix.diff").write_text(diff_of(MODEL, fixed).replace("a/model", "./model").replace("b/model", "fixed"))
    (file,) = read_patch("fix.diff").files
    assert (file.path, file.new) == (str(tmp_path / "model.py"), fixed)


@pytest.mark.parametrize("flags", [["--apply"], ["--apply-all"], ["-o", "fix.patch"]])
def test_what_would_change_a_file_is_refused(command, tmp_path, flags):
    (tmp_path / "fix.patch").write_text(with_line("y = 5 * y"))
    assert command("--patch", "fix.patch", *flags, "train.py").returncode == 2
    assert (tmp_path / "fix.patch").read_text() == with_line("y = 5 * y")
