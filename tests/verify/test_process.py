"""After `--verify`, the user's process is as one plain run left it."""

import logging
import os
import sys
import threading
import zipfile

import psutil
import pytest
from IPython.utils.capture import capture_output
from support import BROKEN, W, first_fix, run_cells, trained_state

pytestmark = pytest.mark.usefixtures("few_trials")

SETUP = """
import collections, random
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    calls = 0
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh())
    def forward(self, x):
        Net.calls += 1
        y = self.body(x)
        if Net.calls > 1:
            y *= 2
        return y

class Slotted:
    __slots__ = ("count",)

def counter():
    count = 0
    def increment():
        nonlocal count
        count += 1
        return count
    return increment

random.seed(0), np.random.seed(0)
net, tick, slotted = Net(), counter(), Slotted()
optimizer = torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
array, history, recent, seen = np.zeros(3), torch.zeros(4), collections.deque(maxlen=2), collections.defaultdict(int)
pair = (torch.zeros(1), [])
generators = torch.Generator(), np.random.default_rng(0), random.Random(0)
"""
LOOP = """
for step in range(4):
    noise = random.random() + np.random.rand() + generators[1].random() + generators[2].random()
    loss = net(torch.randn(5, 3, generator=generators[0]) + noise + tick()).square().sum()
    array += 1
    seen[step] += 1
    slotted.count = step
    recent.append(step), pair[1].append(step)
    history[step] = net.body[0].bias.sum()
    print("step", step)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    net.body[0].weight.register_hook(lambda gradient: gradient * 2)
pair[0].add_(net.body[0].bias[0])
finished = True
"""
SUMMARY = """repr((
    Net.calls, tick(), slotted.count, array, list(recent), dict(seen), pair, history, history._version, step,
    schedule.state_dict(), optimizer.param_groups[0]["lr"], len(net.body[0].weight._backward_hooks),
    "finished" in globals(), Net.forward.__code__.co_code, [p._version for p in net.parameters()],
    random.random(), np.random.rand(), generators[0].get_state().sum(), generators[1].random(), generators[2].random(),
))"""


def left_by(shell, first_line, cell):
    with capture_output() as captured:
        error = run_cells(shell, SETUP, first_line + cell)
    return error, trained_state(shell), eval(SUMMARY, shell.user_ns), captured.stdout.count("step 0")


def test_variables_weights_and_generators(shell):
    assert left_by(shell, "%%autograd_check --verify --text", LOOP) == left_by(shell, "pass", LOOP)
    assert (first_fix()["gradients"], first_fix()["unverified"]) == ("same", None)


HANDLES = """
import logging, os, threading, time, zipfile
import pandas
frame = pandas.DataFrame({"pixel": [255.0, 510.0]})
archive = zipfile.ZipFile("results.zip", "w")
logger = logging.getLogger("training")
logger.addHandler(logging.FileHandler("train.log"))
lock, stop, samples = threading.Lock(), threading.Event(), []

def collect():
    with lock:
        while not stop.wait(0.001):
            samples.append(len(samples))

thread = threading.Thread(target=collect, daemon=True)
thread.start()

class Forgetful:
    def __getstate__(self):
        del self.__dict__["value"]
        return self.__dict__

forgetful = Forgetful()
forgetful.value = 1
"""
USES = """
frame["pixel"] = frame["pixel"] / 255
archive.writestr("a.txt", str((len(samples), lock.locked(), forgetful.value)))
logger.warning("once")
os.environ["RUNS"] = os.environ.get("RUNS", "") + "x"
os.write(1, b"native output")
"""


def test_data_frames_handles_loggers_threads_and_the_environment(
    verified_findings_of, shell, folder, monkeypatch, capfd
):
    monkeypatch.setenv("RUNS", "")
    threads, children = set(threading.enumerate()), psutil.Process().children()
    assert verified_findings_of(USES + BROKEN, W + HANDLES)[0]["fixes"][0]["gradients"] == "same"
    names = shell.user_ns
    assert set(threading.enumerate()) - threads == {names["thread"]}
    assert psutil.Process().children() == children
    shell.run_cell("stop.set(); thread.join(); archive.close()").raise_error()
    logging.getLogger("training").handlers.pop().close()

    assert names["frame"]["pixel"].tolist() == [1.0, 2.0]
    assert names["samples"] == list(range(len(names["samples"])))
    assert names["forgetful"].value == 1
    assert zipfile.ZipFile(folder / "results.zip").namelist() == ["a.txt"]
    assert (folder / "train.log").read_text() == "once\n"
    assert os.environ["RUNS"] == "x"
    assert capfd.readouterr().out.count("native output") == 1


def test_an_open_database(verified_findings_of, shell, folder):
    setup = "import sqlite3\ndatabase = sqlite3.connect('runs.db')\ndatabase.execute('create table runs (n unique)')"
    (finding,) = verified_findings_of("database.execute('insert into runs values (1)')\n" + BROKEN, f"{W}\n{setup}")
    can_be_copied = sys.version_info >= (3, 11)
    assert finding["fixes"][0]["gradients"] == ("same" if can_be_copied else None)
    assert shell.user_ns["database"].execute("select * from runs").fetchall() == [(1,)]


MODEL = """
import torch
SCALE = None
net = torch.nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
steps = []

def forward():
    y = net(torch.ones(3)).exp()
    if steps:
        y *= SCALE
    return y
"""
TRAINING = """
    from model_of_the_user import forward, optimizer, steps
    for step in range(5):
        optimizer.zero_grad()
        forward().sum().backward()
        optimizer.step()
        steps.append(step)
"""


def test_a_module_of_the_users_keeps_its_state_and_gives_it_to_the_trials(
    verified_findings_of, shell, folder, monkeypatch
):
    (folder / "model_of_the_user.py").write_text(MODEL)
    monkeypatch.syspath_prepend(folder)
    fix = verified_findings_of(TRAINING, "import model_of_the_user\nmodel_of_the_user.SCALE = 2")[0]["fixes"][0]
    assert (fix["edits"][0]["new"].strip(), fix["gradients"]) == ("y = y * SCALE", "same")
    assert shell.user_ns["steps"] == [0]
    assert (folder / "model_of_the_user.py").read_text() == MODEL
