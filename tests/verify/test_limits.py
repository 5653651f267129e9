"""Trials end, whatever the code does, and leave nothing behind, whatever ends them."""

import contextlib
import itertools
import os
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest
from snapshots import VERIFIED, assert_reads
from support import BROKEN, IMPORTS, W

from inplace_magic._render.messages import unverified
from inplace_magic._verify.scratch import is_alive
from inplace_magic._verify.search import trials

IN_TRIAL = W + "import os, signal, threading, time\nours = os.getpid()\nin_trial = lambda: os.getpid() != ours\n"


@pytest.fixture(autouse=True)
def leaves_nothing_behind(scratch, warm_interpreter):
    children = psutil.Process().children(recursive=True)
    yield
    assert psutil.Process().children(recursive=True) == children
    assert not list(scratch.glob("inplace-magic-*"))


def test_an_endless_loop_with_a_bare_except(verified_findings_of):
    cell = """
        done = 0
        while done < 2 or in_trial():
            try:
                y = w.sigmoid()
                y.data.mul_(2)
                y.sum().backward()
                done += 1
            except:
                continue
    """
    fix = verified_findings_of(cell, IN_TRIAL)[0]["fixes"][0]
    assert (fix["trial"]["has_true_gradient"], fix["trial"]["backwards"]) == (True, 25)


def test_a_trial_that_hangs_names_the_line(verified_findings_of, monkeypatch):
    monkeypatch.setattr(trials, "TRIAL_LIMIT", (1, 0))
    fix = verified_findings_of("if in_trial(): time.sleep(600)\n" + BROKEN, IN_TRIAL)[0]["fixes"][0]
    assert "line 2 of Cell In[2]" in fix["unverified"]
    assert_reads(
        fix["unverified"], """in a test run, line N of Cell In[2] was still running at a test run's time limit of 1 s"""
    )


PRODUCER = """
import queue
from concurrent.futures import ThreadPoolExecutor
from tqdm import tqdm
batches = queue.Queue()
batches.put(1)
def take(**timeout):
    batches.get()
    if in_trial():
        batches.get(**timeout)
"""


@pytest.mark.parametrize(
    ("wait", "place"),
    [
        ("for _ in tqdm([1]): take(timeout=3600)", "line 18 of Cell In[1]"),
        ("with ThreadPoolExecutor() as pool: [*pool.map(time.sleep, [0.01] * 2)], pool.submit(take).result()", None),
        ("thread = threading.Thread(target=take); thread.start(); thread.join()", None),
    ],
    ids=["beside a progress bar", "in a pool", "in a thread"],
)
def test_a_trial_that_waits_for_a_thread_which_it_lacks(verified_findings_of, wait, place):
    fix = verified_findings_of(f"{wait}\n{BROKEN}", IN_TRIAL + PRODUCER)[0]["fixes"][0]
    assert fix["unverified"].endswith(f"{place or 'line 2 of Cell In[2]'} {unverified.NO_THREAD}")


def test_a_trial_waits_for_a_thread_of_its_own(verified_findings_of):
    cell = "done = threading.Event()\nif in_trial(): threading.Timer(0.5, done.set).start(), done.wait()\n" + BROKEN
    assert verified_findings_of(cell, IN_TRIAL)[0]["fixes"][0]["gradients"] == "same"


def test_the_search_has_a_time_limit(verified_findings_of, monkeypatch):
    monkeypatch.setattr(trials, "SEARCH_LIMIT", (0, 0))
    assert "reached their time limit" in verified_findings_of(BROKEN, W)[0]["fixes"][0]["unverified"]


def test_a_trial_that_crashes(verified_findings_of):
    cell = "if in_trial(): os.fork() and os.kill(os.getpid(), signal.SIGKILL) or time.sleep(600)\n" + BROKEN
    assert_reads(verified_findings_of(cell, IN_TRIAL)[0]["fixes"][0]["unverified"], """the test run crashed""")


# The second fix, a clone of the result, makes its trial wait.
SLOW_SECOND_FIX = f"""{IMPORTS}{W}
import time
y = w.exp()
if "Clone" in y.grad_fn.name():
    time.sleep(600)
y += 1
y.sum().backward()
"""
# On a busy machine the command would stop after the first fix, whose trial it finds slow.
PATIENT_COMMAND = """
import runpy
from inplace_magic._verify import verification
verification._QUICK_SECONDS = 600
runpy.run_module("inplace_magic", run_name="__main__")
"""


@contextlib.contextmanager
def stuck_in_a_trial(folder, scratch):
    """The command, and the processes that it has started."""
    (folder / "train.py").write_text(SLOW_SECOND_FIX)
    line = [sys.executable, "-c", PATIENT_COMMAND, "--verify", "train.py"]
    with subprocess.Popen(
        line,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job starts with it ignored
    ) as command:
        before = "".join(itertools.takewhile(lambda line: "trying fix 2" not in line, command.stderr))
        assert before.index("error[activation]") < before.index("running your code on a copy")
        while len(started := psutil.Process(command.pid).children(recursive=True)) < 2:
            time.sleep(0.01)
        yield command, started


def test_interrupts_keep_the_verdicts_so_far(folder, scratch):
    with stuck_in_a_trial(folder, scratch) as (command, started):
        while not select.select([command.stderr], [], [], 0.002)[0]:
            command.send_signal(signal.SIGINT)
        first, second = command.stderr.read().split(" or:  ")[:2]
    assert command.returncode in (128 + signal.SIGINT, -signal.SIGINT)  # the last may come after the report
    assert first.startswith(" fix: ")
    assert VERIFIED in first
    assert unverified.INTERRUPTED in second
    assert not any(map(is_alive, started))


def test_nothing_outlives_a_killed_kernel(folder, scratch):
    with stuck_in_a_trial(folder, scratch) as (command, started):
        command.kill()
    give_up = time.monotonic() + 60
    while any(map(is_alive, started)) and time.monotonic() < give_up:
        time.sleep(0.05)
    assert not any(map(is_alive, started))
