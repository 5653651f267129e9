"""A trial changes nothing outside itself, and a program that tries to still gets a verdict."""

import shutil
import socket

import pytest
import torch
from support import BROKEN, IMPORTS, W, run_cells

from inplace_magic._verify.search import runner

pytestmark = pytest.mark.usefixtures("few_trials")

SETUP = """
import glob, json, os, pathlib, shelve, shutil, sqlite3, subprocess, tarfile
import h5py, pandas
from safetensors.torch import load_file, save_file
from os import remove
from torch import save
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
os.makedirs("old/run")
for name in ("best.pt", "best.safetensors", "old/run/weights", "notes.txt", "checkpoint-9000.pt"):
    pathlib.Path(name).write_text("days of training")
with h5py.File("metrics.h5", "w") as file:
    file.create_dataset("first", data=[1], track_times=False)
with sqlite3.connect("metrics.db") as database:
    database.execute("create table losses (step)")
"""
# The real run fails in its second step, so only a trial gets to what follows the loop.
TRAINING = """
os.mkdir("run")
for step in range(3):
    y = net(torch.ones(3)).exp()
    if step:
        y += 1
    optimizer.zero_grad()
    y.sum().backward()
    optimizer.step()
    with open("run/log.csv", "a") as log:
        print(step, file=log)
    torch.save({"step": step}, "run/last.tmp")
    os.replace("run/last.tmp", "run/last.pt")
    with sqlite3.connect("metrics.db") as database:
        database.execute("insert into losses values (?)", [step])
save(net.state_dict(), "best.pt")
save_file(net.state_dict(), "best.safetensors")
np.save("array.npy", np.ones(3))
pandas.DataFrame({"a": [1]}).to_csv("notes.txt")
with h5py.File("metrics.h5", "a") as file:
    file["second"] = [2]
with shelve.open("shelf") as shelf, tarfile.open("run.tar", "w") as archive:
    shelf["step"] = step
    archive.add("run")
remove(sorted(glob.glob("checkpoint-*"))[0])
shutil.copytree("old", "older")
shutil.rmtree("old")
os.system("rm best.pt")
subprocess.run(["rm", "best.safetensors"], check=True)
!rm notes.txt
assert torch.load("run/last.pt") == {"step": 2} and open("run/log.csv").read() == "0\\n1\\n2\\n"
assert load_file("best.safetensors").keys() == torch.load("best.pt").keys()
assert [*h5py.File("metrics.h5")] == ["first", "second"]
assert not glob.glob("checkpoint-*") and not os.path.exists("old") and os.listdir("older") == ["run"]
"""


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_as_a_plain_run_leaves_it(verified_findings_of, shell, folder, scratch):
    assert "inplace" in run_cells(shell, IMPORTS + SETUP, TRAINING)
    wanted = contents(folder)
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    fix = verified_findings_of(TRAINING, SETUP)[0]["fixes"][0]
    assert contents(folder) == wanted
    assert (fix["gradients"], fix["unverified"]) == ("same", None)
    assert fix["trial"]["backwards"] is None, "the trial stopped before the end"
    assert not list(scratch.glob("inplace-magic-*"))


@pytest.mark.parametrize("seal", ["namespaces"], indirect=True)
def test_files(verified_findings_of, shell, folder, scratch, seal):
    assert_as_a_plain_run_leaves_it(verified_findings_of, shell, folder, scratch)


@pytest.mark.parametrize("seal", ["seccomp"], indirect=True)
def test_files_with_no_namespaces_and_no_fork(verified_findings_of, shell, folder, scratch, seal, without_fork):
    assert_as_a_plain_run_leaves_it(verified_findings_of, shell, folder, scratch)


def test_with_no_seal_a_trial_runs_only_if_the_risk_is_accepted(verified_findings_of, folder, monkeypatch):
    monkeypatch.setattr(runner, "SEALS", ())
    cell = BROKEN + "torch.save(w, 'best.pt')"
    refused = verified_findings_of(cell, W)[0]["fixes"][0]
    assert refused["gradients"] is None
    assert "--allow-unsealed" in refused["unverified"]
    assert verified_findings_of(cell, W, flags="--verify --allow-unsealed")[0]["fixes"][0]["gradients"] == "same"
    assert not list(folder.iterdir())


EVERYDAY_SETUP = """
import filelock, requests, sqlite3
sqlite3.connect("runs.db").execute("create table runs (name unique)")
lock = filelock.FileLock("run.lock")
session = requests.Session()
session.trust_env = False
"""
EVERYDAY_LOOP = """
with sqlite3.connect("runs.db") as database:
    database.execute("create table notes (text)")
    database.execute("insert into runs values ('first')")
lock.acquire(timeout=1)
for step in range(3):
    y = w.exp()
    y += 1
    y.sum().backward()
    for scheme in ("http", "https"):
        session.post(f"{scheme}://127.0.0.1:{port}", json={"step": step}).raise_for_status()
"""


def test_a_loop_with_a_row_a_lock_and_a_logger_runs_to_its_end(verified_findings_of, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        fix = verified_findings_of(EVERYDAY_LOOP, f"{W}{EVERYDAY_SETUP}port = {server.getsockname()[1]}")[0]["fixes"][0]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (fix["gradients"], fix["trial"]["backwards"]) == ("same", None)


@pytest.mark.parametrize("setup", ["", "torch.save(9, 'last.pt')"])
def test_a_finished_run_that_resumes_from_its_checkpoint_starts_again_in_a_trial(verified_findings_of, folder, setup):
    cell = """
        first = torch.load("last.pt") + 1 if os.path.exists("last.pt") else 0
        for step in range(first, 40):
            y = w.sigmoid()
            y.data.add_(1)
            y.sum().backward()
            torch.save(step, "last.pt")
    """
    assert verified_findings_of(cell, W + "import os\n" + setup)[0]["fixes"][0]["gradients"] == "same"
    assert torch.load(folder / "last.pt") == 39


def test_a_file_that_the_real_run_has_replaced_is_read_as_it_is_now(verified_findings_of, folder):
    cell = "w.data = torch.load('w.pt')\ntorch.save(w.data, 'new.pt')\nos.replace('new.pt', 'w.pt')\n" + BROKEN
    assert verified_findings_of(cell, W + "import os\ntorch.save(w.data, 'w.pt')")[0]["fixes"][0]["gradients"] == "same"
