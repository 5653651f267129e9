import atexit
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

pytest.register_assert_rewrite("support", "case_files")

from support import torch_state  # noqa: E402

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


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A real IPython shell with the extension loaded."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=config)
    shell.run_line_magic("load_ext", "inplace_magic")
    yield shell
    shell.run_line_magic("unload_ext", "inplace_magic")
    atexit.unregister(shell.atexit_operations)  # it runs the collector, for each of hundreds of shells
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main
