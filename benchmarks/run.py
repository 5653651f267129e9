"""Prints the tables of docs/figures.md. Exits 1 if a figure is over its budget."""

import contextlib
import gc
import io
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from scaling import cell_growth, numpy_growth, peak_megabytes, report_growth, short_step_costs
from traitlets.config import Config
from verifying import sample_costs, verify_costs
from workloads import WORKLOADS, Step, Unrolled, mlp

from inplace_magic import check, last_report

ROUNDS, STEPS = 15, 5
ANOMALY_ROUNDS = 3  # that mode is slow, and only there for comparison
SEED_BYTES, UNROLLED_BYTES, UNROLLED_SECONDS = 150_000, 400_000, 2.0

Way = Callable[[], contextlib.AbstractContextManager[object]]


def cpu_seconds(way: Way, step: Step) -> float:
    start = time.process_time()
    with way():
        for _ in range(STEPS):
            step()
    return time.process_time() - start


def against_plain(way: Way, step: Step, rounds: int) -> tuple[float, float]:
    """The seconds of a plain step, and the other way as a multiple of that."""
    pairs = [(cpu_seconds(contextlib.nullcontext, step), cpu_seconds(way, step)) for _ in range(rounds)]
    seconds = statistics.median(plain for plain, _ in pairs) / STEPS
    return seconds, statistics.median(other / plain for plain, other in pairs)


def recording_time() -> None:
    print("| Step | Plain | Anomaly mode | Checked |\n|---|---|---|---|")
    for name, build in WORKLOADS.items():
        step = build()
        against_plain(check, step, rounds=1)  # to warm up
        plain, checked = against_plain(check, step, ROUNDS)
        _, anomaly = against_plain(torch.autograd.detect_anomaly, step, ANOMALY_ROUNDS)
        print(f"| {name} | {plain * 1e3:.1f} ms | {anomaly:.2f} × | {checked:.2f} × |")


def memory() -> None:
    step, peaks = mlp(), {}
    with check():
        for number in range(1, 3_001):
            step()
            if number in (300, 3_000):
                peaks[number] = peak_megabytes()
    megabytes = peaks[3_000] - peaks[300]
    print(f"Peak memory grew by {megabytes:.1f} MB from step 300 to step 3,000.\n")


def failure_to_html(length: int) -> tuple[int, float, int]:
    """Nodes, seconds and bytes."""
    gc.collect()  # the garbage of earlier runs
    cell = Unrolled(8, 8)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    with contextlib.suppress(RuntimeError), contextlib.redirect_stderr(io.StringIO()), check() as run:
        loss = cell(torch.randn(length, 2, 8)).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        start = time.perf_counter()
        loss.backward()
    size = len(run.report.to_html().encode())
    seconds = time.perf_counter() - start
    return len(run.report.to_dict()["graphs"][0]["nodes"]), seconds, size


def diagnosis_time() -> bool:
    print("\n| Unrolled steps | Graph nodes | Failure to HTML | HTML |\n|---|---|---|---|")
    failure_to_html(10)
    # The node count is the same each time, so sorting the runs sorts their times.
    results = {2_000: sorted(failure_to_html(2_000) for _ in range(3))[1], 20_000: failure_to_html(20_000)}
    for length, (nodes, seconds, size) in results.items():
        print(f"| {length:,} | {nodes:,} | {seconds:.1f} s | {size / 1e3:.0f} kB |")
    _, seconds, size = results[2_000]
    return seconds <= UNROLLED_SECONDS and size <= UNROLLED_BYTES


def seed_sizes() -> bool:
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    import case_files

    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "inplace_magic")
    sizes = []
    for case in (case_files.load(name) for name in case_files.NAMES if name.startswith("seed")):
        with capture_output():
            shell.run_cell(case.setup, store_history=True)
            shell.run_cell("%%autograd_check --text" + case.check, store_history=True)
        sizes.append(len(last_report().to_html().encode()))
    print(f"\nThe HTML of the {len(sizes)} seed cases takes {min(sizes) / 1e3:.0f} to {max(sizes) / 1e3:.0f} kB.")
    return max(sizes) <= SEED_BYTES


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    memory()  # first, while the peak is still its own
    recording_time()
    results = [numpy_growth(), short_step_costs(), diagnosis_time(), report_growth(), seed_sizes(), verify_costs()]
    sys.exit(not all([*results, cell_growth(), sample_costs()]))
