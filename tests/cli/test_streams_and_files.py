"""Whatever becomes of stdout, stderr or one output, the others and the exit status are kept."""

import contextlib
import io
import json
import os
import subprocess
import sys

import nbformat
import pytest
import torch
from snapshots import ALL_CLEAR

from inplace_magic import check

CLEAN = "import torch\ntorch.ones(3, requires_grad=True).exp().sum().backward()\n"
LOGGER = """
import os, sys
class Logger:
    def write(self, text): pass
sys.stdout.close()
sys.stderr = Logger()
os.close(2)
weights = os.open("weights", os.O_CREAT | os.O_WRONLY)  # it gets the number 2
os.write(weights, b"trained")
import atexit
atexit.register(setattr, sys, "stderr", None)  # or Python's own last flush would fail
"""


def test_the_report_goes_to_the_stderr_that_the_command_was_given(command, tmp_path):
    (tmp_path / "train.py").write_text(CLEAN + LOGGER)
    result = command("-o", "report.json", "train.py")
    assert result.returncode == 0
    assert result.stderr.startswith(f"autograd_check: {ALL_CLEAR}")
    assert (tmp_path / "report.json").exists()
    assert (tmp_path / "weights").read_text() == "trained"


def test_a_notebook_prints_an_arrow_to_cp1252_while_stderr_is_a_closed_pipe(tmp_path):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("print('é →')")]), tmp_path / "a.ipynb")
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "inplace_magic", "-o", "report.json", "a.ipynb"]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=writer, env=environment, check=False)
    os.close(writer)
    assert (result.returncode, result.stdout) == (0, b"\xe9 \\u2192\n")
    assert (tmp_path / "report.json").exists()


class Logger:
    def __init__(self, file):
        self.write = file.write


def closed(file):
    file.close()
    return file


@pytest.mark.parametrize(
    ("wrap", "is_shown"), [(lambda file: file, True), (Logger, True), (closed, False), (lambda _: None, False)]
)
def test_check_copes_with_any_stderr(wrap, is_shown, capsys):
    written = io.BytesIO()
    file = io.TextIOWrapper(written, "cp1252", write_through=True)
    with contextlib.redirect_stderr(wrap(file)), check() as run:
        y = torch.ones(3, requires_grad=True).exp()
        y.data += 1  # →
        y.sum().backward()
    assert "→" in str(run.report)
    assert not is_shown or rb"y.data += 1  # \u2192" in written.getvalue()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "cause"),
    [("link.html", "folder is missing"), ("loop.html", "symbolic links"), ("x" * 300 + ".html", "too long")],
    ids=["link", "loop", "long"],
)
def test_an_unwritable_output_is_refused_and_no_file_is_touched(command, tmp_path, name, cause):
    (tmp_path / "train.py").write_text("print('ran')")
    (tmp_path / "old.json").write_text("kept")
    (tmp_path / "link.html").symlink_to("gone/report.html")
    (tmp_path / "loop.html").symlink_to("loop.html")
    before = set(tmp_path.iterdir())
    result = command("-o", "old.json", "-o", "new.txt", "-o", name, "train.py")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
    assert (set(tmp_path.iterdir()), (tmp_path / "old.json").read_text()) == (before, "kept")


def test_an_output_that_fails_later_does_not_lose_the_others(command, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "train.py").write_text(CLEAN + "import os\nos.rmdir('runs')")
    result = command("-o", "runs/report.txt", "-o", "report.json", "train.py")
    assert result.returncode == 2
    assert "cannot save" in result.stderr
    assert json.loads((tmp_path / "report.json").read_text())["outcome"] == "clean"
