"""How cost grows with a program: each shape at its usual size and at ten times that, in a process of its own."""

import contextlib
import gc
import io
import multiprocessing
import resource
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch
from IPython.core.interactiveshell import InteractiveShell
from torch.overrides import BaseTorchFunctionMode
from traitlets.config import Config
from workloads import Step, confusion_matrix, manual_sgd, memory_bank, rnn_over_numpy

from inplace_magic import check, last_report

Result = TypeVar("Result")

GROWTH = 10
MOST_TIME_GROWTH = 20  # linear is 10 at most, and quadratic is 100
MOST_TIMES_PLAIN = 3.0
MOST_TIMES_EMPTY_MODE = 4.0  # for loops whose ops take microseconds, which any mode slows down
ROUNDS = 3
SHORT_STEPS = 300
BANK_ROWS = 20_000
NUMPY_MEGABYTES = 20
CELLS, CELLS_TIMED = 100, 20
MOST_CELL_GROWTH = 3.0
START = "import torch\nh = w = torch.ones(3, requires_grad=True)\nloss = 0\n"


def many_lines(size: int) -> str:
    return "h = h.tanh()\n" * size + "h *= 2\nloss = h.sum()\n"


def many_findings(size: int) -> str:
    return "".join(f"h{n} = w.exp()\nh{n} += 1\nloss = loss + h{n}.sum()\n" for n in range(size))


def deep_recursion(size: int) -> str:
    return f"def f(y, n):\n    return f(y.tanh(), n - 1) if n else y\nh = f(w, {size})\nh *= 2\nloss = h.sum()\n"


SHAPES = {"Lines": (many_lines, 400), "Findings": (many_findings, 20), "Calls deep": (deep_recursion, 200)}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def _measured(measure: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    torch.set_num_threads(1)
    sys.setrecursionlimit(20_000)
    return measure(*arguments), peak_megabytes()


def in_own_process(measure: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """The result, and the process's peak memory. A spawned process would start with its parent's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measured, measure, *arguments).result()


def one_report(forward: str) -> float:
    """CPU seconds from the failing backward to the HTML. The file is new each time, so that nothing is cached."""
    gc.collect()
    starts: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(START + forward + "start()\nloss.backward()\n")
        with contextlib.suppress(RuntimeError), contextlib.redirect_stderr(io.StringIO()), check() as run:
            runpy.run_path(str(path), {"start": lambda: starts.append(time.process_time())})
        run.report.to_html()
        seconds = time.process_time() - starts[0]
    report = run.report.to_dict()
    assert report["findings"][0]["fixes"] and not report["incomplete"]
    return seconds


def report_seconds(shape: Callable[[int], str], size: int) -> float:
    one_report(shape(2))  # for the imports
    return statistics.median(one_report(shape(size)) for _ in range(ROUNDS))


def report_growth() -> bool:
    print("\n| Program | Usual size | Ten times that | Growth in time |\n|---|---|---|---|")
    growths = []
    for name, (shape, usual) in SHAPES.items():
        results = {size: in_own_process(report_seconds, shape, size) for size in (usual, usual * GROWTH)}
        (small, _), (large, _) = results.values()
        growths.append(large / small)
        cells = [f"{size:,}: {seconds:.2f} s, {peak:.0f} MB" for size, (seconds, peak) in results.items()]
        print(f"| {name} | {' | '.join(cells)} | {growths[-1]:.1f} × |")
    return max(growths) <= MOST_TIME_GROWTH


def _two_steps(step: Step) -> float:
    start = time.process_time()
    step()
    step()
    return time.process_time() - start


def numpy_loop(megabytes: int) -> tuple[float, float, float]:
    """The seconds of a plain step, the checked step as a multiple of that, and the peak memory before any check."""
    step = rnn_over_numpy(megabytes)
    _two_steps(step)
    plain_peak, rounds = peak_megabytes(), []
    for _ in range(ROUNDS):
        plain, start = _two_steps(step), time.process_time()
        with check():
            _two_steps(step)
        rounds.append((plain, time.process_time() - start))
    ratio = statistics.median(checked / plain for plain, checked in rounds)
    return statistics.median(plain for plain, _ in rounds) / 2, ratio, plain_peak


def numpy_growth() -> bool:
    print("\n| NumPy array | Plain step | Checked | Peak memory, plain | Peak memory, checked |\n|---|---|---|---|---|")
    ratios = []
    for megabytes in (NUMPY_MEGABYTES, NUMPY_MEGABYTES * GROWTH):
        (plain, ratio, plain_peak), peak = in_own_process(numpy_loop, megabytes)
        ratios.append(ratio)
        print(f"| {megabytes} MB | {plain * 1e3:,.0f} ms | {ratio:.2f} × | {plain_peak:,.0f} MB | {peak:,.0f} MB |")
    return max(ratios) <= MOST_TIMES_PLAIN


def short_steps(build: Callable[..., Step], *arguments: object) -> tuple[float, float, float]:
    """The seconds of a plain step, and as multiples of that, a step under an empty mode and a checked one."""
    step = build(*arguments)

    def seconds(way: Callable[[], contextlib.AbstractContextManager[object]]) -> float:
        start = time.process_time()
        with way():
            for _ in range(SHORT_STEPS):
                step()
        return time.process_time() - start

    rounds = [list(map(seconds, (contextlib.nullcontext, BaseTorchFunctionMode, check))) for _ in range(ROUNDS + 2)]
    plain, empty, checked = map(min, zip(*rounds, strict=True))
    return plain / SHORT_STEPS, empty / plain, checked / plain


def _print_short_steps(name: str, build: Callable[..., Step], *arguments: object) -> tuple[float, float]:
    (plain, empty, checked), peak = in_own_process(short_steps, build, *arguments)
    print(f"| {name} | {plain * 1e3:.2f} ms | {empty:.2f} × | {checked:.2f} × | {peak:,.0f} MB |")
    return empty, checked


def short_step_costs() -> bool:
    print("\n| Loop | Plain step | Under an empty mode | Checked | Peak memory |\n|---|---|---|---|---|")
    holds = True
    for rows in (BANK_ROWS, BANK_ROWS * GROWTH):
        _, checked = _print_short_steps(f"Memory bank of {rows:,} rows", memory_bank, rows)
        holds &= checked <= MOST_TIMES_PLAIN
    for name, build in {"SGD by hand, through `.data`": manual_sgd, "Confusion matrix": confusion_matrix}.items():
        empty, checked = _print_short_steps(name, build)
        holds &= checked / empty <= MOST_TIMES_EMPTY_MODE
    return holds


def cell_seconds(counts: tuple[int, ...]) -> list[float]:
    """The CPU seconds of a checked cell after so many of them. Each leaves a layer and a loss behind."""
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("import torch\nbody = torch.nn.Linear(4, 4)\nsgd = torch.optim.SGD(body.parameters(), lr=0.01)")
    shell.run_cell("%load_ext inplace_magic\n%autograd_check on")
    seconds = []
    for n in range(max(counts)):
        forward = f"layer{n} = torch.nn.Linear(4, 4)\nloss{n} = body(layer{n}(torch.ones(4))).sum()\n"
        start = time.process_time()
        shell.run_cell(f"{forward}loss{n}.backward()\nsgd.step()", store_history=True).raise_error()
        seconds.append(time.process_time() - start)
    assert last_report().to_dict()["outcome"] == "clean"
    return [statistics.median(seconds[count - CELLS_TIMED : count]) for count in counts]


def cell_growth() -> bool:
    print("\n| Cells so far | A checked cell |\n|---|---|")
    counts = (CELLS_TIMED, CELLS, CELLS * GROWTH)
    seconds, _ = in_own_process(cell_seconds, counts)
    for count, each in zip(counts, seconds, strict=True):
        print(f"| {count:,} | {each * 1e3:.0f} ms |")
    return seconds[-1] <= MOST_CELL_GROWTH * seconds[0]


if __name__ == "__main__":
    sys.exit(not all([report_growth(), numpy_growth(), short_step_costs(), cell_growth()]))
