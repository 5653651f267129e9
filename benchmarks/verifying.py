"""What `--verify` costs."""

import subprocess
import sys
import threading
import time

import psutil
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from inplace_magic import last_report

SETUP = """
import torch
net = torch.nn.Sequential(*[torch.nn.Linear(128, 128) for _ in range(20)])
optimizer, batch = torch.optim.Adam(net.parameters()), torch.randn(256, 128)
"""
UNREAD = "images, records = torch.ones(250_000_000), [{'id': n} for n in range(100_000)]"
SAMPLES = "samples = [(torch.ones(128), 1) for _ in range(100_000)]"
SAMPLES_SECONDS, SAMPLES_MB = 2.0, 150
LOOP = """
for step in range({steps}):
    y = net(batch).sigmoid()
    if step == {failing}:
        y += 1
    optimizer.zero_grad()
    y.sum().backward()
    optimizer.step()
"""
# A thread from an earlier cell fills the queue that each batch comes from. A trial has no such thread.
PRODUCER = """
import queue, threading
batches = queue.Queue(4)
def produce():
    while True:
        batches.put(batch)
threading.Thread(target=produce, daemon=True).start()
net.register_forward_pre_hook(lambda *_: batches.get())
while not batches.full():
    pass
"""
WAITING_SECONDS = 3.0
SECONDS_BEYOND_IMPORT, TIMES_THE_RUN, COPY_SECONDS, GROWTH_MB = 2.0, 3.0, 0.2, 50


def seconds(flags: str, steps: int, failing: int, setup: str = "") -> float:
    shell = InteractiveShell.instance()
    with capture_output():
        shell.run_cell(SETUP + setup, store_history=True)
        start = time.perf_counter()
        shell.run_cell(f"%%autograd_check --text {flags}" + LOOP.format(steps=steps, failing=failing), True)
    elapsed = time.perf_counter() - start
    for finding in last_report().to_dict()["findings"] if flags else ():
        assert finding["fixes"][0]["gradients"] == "same"
    return elapsed


def with_peak_memory(failing: int) -> tuple[float, float]:
    """The seconds, and the megabytes of the largest process that `--verify` starts."""
    peak, is_done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.05):
            try:
                peak = max([peak, *(child.memory_info().rss for child in psutil.Process().children(recursive=True))])
            except psutil.Error:  # it has just ended
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    elapsed = seconds("--verify", failing + 3, failing)
    is_done.set()
    watcher.join()
    return elapsed, peak / 1e6


def import_seconds() -> float:
    """Of torch with an optimizer's imports, in a new process."""
    timed = "import time; start = time.time(); import torch, torch._dynamo; print(time.time() - start)"
    return float(subprocess.check_output([sys.executable, "-c", timed]))


def sample_costs() -> bool:
    """What the copy takes for a data set that is a list of small tensors. Call it once the shell has the extension."""
    shell, peak, is_done = InteractiveShell.instance(), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.02):
            peak = max(peak, psutil.Process().memory_info().rss)

    with capture_output():
        shell.run_cell(SETUP + SAMPLES, store_history=True)
        before, start = psutil.Process().memory_info().rss, time.process_time()
        watcher = threading.Thread(target=watch)
        watcher.start()
        shell.run_cell("%%autograd_check --text --verify\nnet(samples[0][0]).sum().backward()", True)
        elapsed = time.process_time() - start
        is_done.set()
        watcher.join()
        shell.run_cell("del samples")
    megabytes = (peak - before) / 1e6
    print(f"\nA cell with no finding that reads 100,000 small samples: {elapsed:.1f} s and {megabytes:.0f} MB more")
    return elapsed <= SAMPLES_SECONDS and megabytes <= SAMPLES_MB


def verify_costs() -> bool:
    """Call it once the shell has the extension."""
    plain = min(seconds("", 1, -1) for _ in range(3))
    copy = min(seconds("--verify", 1, -1) for _ in range(3)) - plain
    with_unread = seconds("--verify", 1, -1, UNREAD) - plain
    importing = import_seconds()
    small, small_peak = with_peak_memory(0)
    waiting = seconds("--verify", 20, 0, PRODUCER) - small
    failing_run = seconds("", 503, 500)
    late, late_peak = with_peak_memory(500)
    ratio = (late - failing_run) / failing_run
    print("\n| With `--verify` | Cost |\n|---|---|")
    print(f"| A cell with no finding | {copy * 1e3:.0f} ms more |")
    print(f"| The same, beside 1 GB and 100,000 records that it does not read | {with_unread * 1e3:.0f} ms more |")
    print(f"| A bug in the first step | {small:.1f} s, where importing torch takes {importing:.1f} s |")
    print(f"| The same, where each trial waits for a thread that it lacks | {waiting:.1f} s more |")
    print(f"| A bug at step 500 | {ratio:.1f} times the failing run of {failing_run:.1f} s, on top of it |")
    print(f"| The largest trial, for those two | {small_peak:.0f} MB and {late_peak:.0f} MB |")
    return (
        max(copy, with_unread) <= COPY_SECONDS
        and small <= importing + SECONDS_BEYOND_IMPORT
        and waiting <= WAITING_SECONDS
        and ratio <= TIMES_THE_RUN
        and late_peak - small_peak <= GROWTH_MB
    )
