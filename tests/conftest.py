import atexit
import functools
import gc
import linecache
import math
import sys
import textwrap
import warnings

import pytest
import torch
from hypothesis import HealthCheck, settings
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

pytest.register_assert_rewrite("support", "case_files", "cures")

from support import IMPORTS, run_cells, torch_state  # noqa: E402
from warm_workers import WarmInterpreter  # noqa: E402

from inplace_magic import last_report  # noqa: E402
from inplace_magic._verify import verification  # noqa: E402
from inplace_magic._verify.search import runner  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def leaves_torch_as_it_was():
    torch.manual_seed(0)
    before = torch_state()
    yield
    assert torch_state() == before


@pytest.fixture(autouse=True)
def fails_on_our_internal_errors():
    """The product contains its own errors and only warns of them, even where a filter asks for an exception."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "inplace_magic failed")
        yield
    assert [str(each.message) for each in caught if "inplace_magic failed" in str(each.message)] == []


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A real IPython shell with the extension loaded."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    main = sys.modules["__main__"]
    getattr(linecache, "_ipython_cache", {}).clear()  # IPython 7 would keep earlier tests' cells
    shell = InteractiveShell.instance(config=config)
    shell.run_line_magic("load_ext", "inplace_magic")
    yield shell
    shell.run_line_magic("unload_ext", "inplace_magic")
    atexit.unregister(shell.atexit_operations)  # it runs the collector, for each of hundreds of shells
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def findings_of(shell):
    """Runs a cell, after an optional earlier one, and returns its findings."""

    def run(cell, setup="", flags=""):
        checked = f"%%autograd_check --text {flags}\n" + textwrap.dedent(cell).strip("\n")
        run_cells(shell, IMPORTS + textwrap.dedent(setup), checked)
        report = last_report().to_dict()
        assert not report["incomplete"]
        return report["findings"]

    return run


@pytest.fixture(scope="session")
def warm_interpreter():
    interpreter = WarmInterpreter()
    yield interpreter
    interpreter.close()


@pytest.fixture
def warm_workers(warm_interpreter, monkeypatch):
    """For a test that runs trials, and is not about how their worker starts."""
    monkeypatch.setattr(runner, "subprocess", warm_interpreter)
    monkeypatch.setattr(runner, "_PRELOADED", ())  # or it would import each framework that an earlier test has
    monkeypatch.setattr(verification, "_QUICK_SECONDS", math.inf)  # or a busy machine would try fewer fixes


@pytest.fixture
def verified_findings_of(findings_of, warm_workers):
    return functools.partial(findings_of, flags="--verify")


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)


@pytest.fixture(autouse=True)
def leaves_no_process_group():
    """The cases and the manual's examples start their own."""
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
        gc.collect()  # in a forked child, finalizing the group would wait for ever for its threads
