"""Training that goes on outside a script's main thread."""

import json
import os

import pytest
import torch
from snapshots import ALL_CLEAR

THREADS = """
import threading, torch
from concurrent.futures import ThreadPoolExecutor

def train():
    threading.main_thread().join()
    y = torch.ones(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()

pool = ThreadPoolExecutor()
pool.submit(print, "its thread then idles")
threading.Thread(target=threading.Event().wait, daemon=True).start()
threading.Thread(target=train).start()
"""

WORKERS = """
import pathlib, time, torch
import torch.multiprocessing as mp

def train(rank, ready):
    y = torch.ones(3, requires_grad=True).exp()
    if rank == 1:
        ready.wait()
        y += 1
    y.data *= 2
    y.sum().backward()
    try:
        ready.set()
        while True:
            time.sleep(0.01)
    finally:
        pathlib.Path("checkpoint").touch()

if __name__ == "__main__":
    mp.spawn(train, args=(mp.get_context("spawn").Event(),), nprocs=2)
"""

FORKED = """
import os, torch

def train(rank):
    y = torch.ones(3, requires_grad=True).exp()
    if rank == 1:
        y.data += 1
    if rank == 2:
        os._exit(0)
    y.sum().backward()

torch.multiprocessing.start_processes(train, nprocs=3, start_method="fork", join=False)
"""

SHARDED = """
import pathlib, torch
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

def train(rank):
    torch.distributed.init_process_group("gloo", pathlib.Path("store").absolute().as_uri(), rank=rank, world_size=2)
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    fully_shard(model, mesh=mesh, reshard_after_forward=True)
    for _ in range(2):
        scores = checkpoint(model, torch.randn(2, 4, requires_grad=True), use_reentrant=False).exp()
        if rank == 1:
            scores.data *= 2
        scores.sum().backward()
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def blamed(path):
    findings = json.loads(path.read_text())["findings"]
    return [(finding["mutation"]["site"]["code"], finding["status"]) for finding in findings]


def test_a_thread_that_outlives_the_main_one(command, tmp_path):
    (tmp_path / "train.py").write_text(THREADS)
    result = command("-o", "report.json", "train.py")
    assert result.returncode == 1
    assert blamed(tmp_path / "report.json") == [("y += 1", "raised")]
    assert "inplace_magic/" not in result.stderr


def test_each_spawned_worker_gets_a_report_even_if_it_is_terminated(command, tmp_path):
    (tmp_path / "train.py").write_text(WORKERS)
    (tmp_path / "temporary").mkdir()
    result = command("-o", "report.json", "train.py", env={**os.environ, "TMPDIR": str(tmp_path / "temporary")})
    assert result.returncode == 1
    assert blamed(tmp_path / "report.rank0.json") == [("y.data *= 2", "silent")]
    assert blamed(tmp_path / "report.rank1.json")[0] == ("y += 1", "raised")
    assert result.stderr.count("autograd_check") == 2
    assert result.stderr.index("ProcessRaisedException") < result.stderr.index("autograd_check (rank 0)")
    assert not (tmp_path / "checkpoint").exists()  # the signal runs no `finally` block unchecked
    assert not list((tmp_path / "temporary").glob("inplace-magic-*"))


def test_forked_workers_that_nobody_joins(command, tmp_path):
    (tmp_path / "train.py").write_text(FORKED)
    result = command("-o", "report.json", "train.py")
    assert result.returncode == 1
    assert f"(rank 0): {ALL_CLEAR}" in result.stderr
    assert blamed(tmp_path / "report.rank1.json") == [("y.data += 1", "silent")]
    assert "(rank 2): A worker process ended without handing in its report" in result.stderr


@pytest.mark.skipif(torch.__version__ < "2.11", reason="FSDP2 needs a GPU on torch 2.6, and is untried up to 2.10")
def test_fsdp_gathering_its_shards_is_no_overwrite(command, tmp_path):
    (tmp_path / "train.py").write_text(SHARDED)
    command("-o", "report.json", "train.py")
    assert json.loads((tmp_path / "report.rank0.json").read_text())["outcome"] == "clean"
    assert blamed(tmp_path / "report.rank1.json") == [("scores.data *= 2", "silent")]
