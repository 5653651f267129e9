"""`--apply` and `--steps`, where it takes a process."""

import json

import psutil
import pytest

MODEL = "# coding: latin-1\r\ndef score(w):\r\n    y = w.sigmoid()\r\n    y *= 5  # étoiles\r\n    return y\r\n"
SETUP = """import atexit, os, torch
from model import score
w = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.01)
def save():
    open("best.pt", "w").close()
atexit.register(save)
"""
TRAINING = """log = open("log.txt", "w")
class Processes(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield os.getpid()
try:
    for process in torch.utils.data.DataLoader(Processes(), num_workers=1):
        optimizer.zero_grad()
        loss = w.exp()
        loss.data += 1
        loss.sum().backward()
        print("step", int(process))
        print("step", file=log)
        optimizer.step()
finally:
    save()
"""


def assert_stopped_after_3_steps(result, folder):
    steps = [line.split() for line in result.stdout.splitlines()]
    assert len(steps) == 3
    assert not psutil.pid_exists(int(steps[0][1]))
    assert (folder / "log.txt").read_text() == "step\n" * 3
    assert not (folder / "best.pt").exists()
    assert json.loads((folder / "report.json").read_text())["tally"]["steps"] == 3
    assert "after 3 optimizer steps" in result.stderr
    assert result.returncode == 1


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "model.py").write_bytes(MODEL.encode("latin-1"))
    return tmp_path / "model.py"


def test_apply_fixes_the_bug_behind_a_bug(command, tmp_path, model):
    script = SETUP + "os.chdir('..')\natexit.unregister(save)\nloss = score(w).exp()\nloss /= 2\nloss.sum().backward()"
    (tmp_path / "train.py").write_text(script)
    result = command("--apply", "train.py")
    assert result.returncode == 1
    assert (tmp_path / "train.py").read_text() == script.replace("loss /= 2", "loss = loss / 2")
    assert model.read_bytes() == MODEL.replace("y *= 5", "y = y * 5").encode("latin-1")
    assert "+ y = y * 5" in result.stderr.partition(" done: ")[2]


def test_apply_takes_the_edit_of_a_note_only_if_it_keeps_the_training(command, tmp_path):
    script = (
        "import torch\nw, total = torch.ones(3, requires_grad=True), 0\nfor _ in range(10):\n"
        "    loss = w.square().sum()\n    loss.backward()\n    total += loss\n"
        "v = torch.ones(3, requires_grad=True) * 2\nv.sum().backward()\nv.grad\n"
    )
    (tmp_path / "train.py").write_text(script)
    assert command("--apply", "-o", "report.json", "train.py").returncode == 0
    assert [len(note["fixes"]) for note in json.loads((tmp_path / "report.json").read_text())["notes"]] == [1, 1]
    assert (tmp_path / "train.py").read_text() == script.replace("+= loss", "+= loss.detach()")


def test_steps_ends_a_script_and_no_handler_runs(command, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "train.py").write_text(SETUP + TRAINING)
    result = command("--steps", 3, "-o", "report.json", "train.py")
    assert_stopped_after_3_steps(result, tmp_path)
    assert "run the command again with `--apply" in result.stderr


def test_steps_and_apply_in_a_notebook(command, tmp_path):
    sources = [SETUP, "", "1 / 0", TRAINING, "save()"]
    cells = [{"cell_type": "code", "metadata": {}, "source": source, "outputs": []} for source in sources]
    cells[2]["metadata"] = {"tags": ["skip-execution"]}  # so that `Cell In[2]` is the fourth
    content = json.dumps({"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": cells})
    (tmp_path / "a.ipynb").write_text(content)
    result = command("--steps", 3, "--apply-all", "-o", "report.json", "a.ipynb")
    assert_stopped_after_3_steps(result, tmp_path)
    (edit,) = json.loads((tmp_path / "report.json").read_text())["findings"][0]["fixes"][0]["edits"]
    old, new = (json.dumps(edit[key]).strip('"') for key in ("old", "new"))
    assert (tmp_path / "a.ipynb").read_text() == content.replace(old, new)


WORKERS = """def work(rank):
    while True:
        loss = w.exp()
        if rank:
            loss.data += 1
        loss.sum().backward()
        optimizer.step()
try:
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
finally:
    save()
"""


def test_steps_ends_the_workers_and_their_parent_applies_the_fix(command, tmp_path):
    (tmp_path / "train.py").write_text(SETUP + WORKERS)
    result = command("--steps", 2, "--apply-all", "-o", "report.json", "train.py")
    reports = [json.loads((tmp_path / f"report.rank{rank}.json").read_text()) for rank in (0, 1)]
    assert [(each["outcome"], each["tally"]["steps"]) for each in reports] == [("clean", 2), ("silent", 2)]
    assert not (tmp_path / "best.pt").exists()
    (edit,) = reports[1]["findings"][0]["fixes"][0]["edits"]
    assert (tmp_path / "train.py").read_text() == SETUP + WORKERS.replace(edit["old"], edit["new"])
    assert result.returncode == 1


@pytest.mark.parametrize("steps", ["0", "-1", "2.5"])
def test_steps_must_be_a_count(command, steps):
    result = command("--steps", steps, "train.py")
    assert result.returncode == 2
    assert f"--steps: needs a whole number of at least 1, not '{steps}'" in result.stderr
