"""Under `--verify`, the diagnosis comes before the trials, and no interrupt loses it."""

import signal
import sys
import time

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from snapshots import VERIFIED
from support import BROKEN, W, first_fix, run_cells

from inplace_magic._render.messages import unverified
from inplace_magic._session import session as _session

SETUP = "%load_ext inplace_magic\nimport os, time, torch\nours = os.getpid()\n" + W
CHECKED = "%%autograd_check --verify\n" + BROKEN
SLOW_TRIALS = CHECKED + "time.sleep(600 * (os.getpid() != ours))"


class Impatient(NotebookClient):
    """Keeps the previews, and answers that of the third cell with two interrupts."""

    previews = ()

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "display_data" and "text/html" in msg["content"]["data"]:
            self.previews += (msg["content"]["data"]["text/plain"],)
            for _ in range(2 * (cell_index == 2)):
                self.km.provisioner.process.send_signal(signal.SIGINT)
                time.sleep(0.02)
        return super().process_message(msg, cell, cell_index)


def reports_in(cell):
    return [each.data["text/plain"] for each in cell.outputs if each.get("data", {}).get("text/html")]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
def test_a_kernel_updates_one_report():
    sources = [SETUP, CHECKED, SLOW_TRIALS, "%autograd_fix"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = Impatient(notebook, km=manager, allow_errors=True)
    client.execute(cleanup_kc=True)
    assert [unverified.NOT_FINISHED in preview for preview in client.previews] == [True, True]
    (finished,), (interrupted,) = map(reports_in, notebook.cells[1:3])
    assert VERIFIED in finished
    assert unverified.INTERRUPTED in interrupted
    assert "+ y = y + 1" in notebook.cells[3].outputs[0].text


@pytest.fixture
def interruptible():
    """A background job starts with the signal ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


@pytest.mark.parametrize("step", ["with_fixes", "remember"])
@pytest.mark.usefixtures("warm_workers")
def test_interrupts_around_the_trials(shell, capsys, monkeypatch, interruptible, step):
    original = getattr(_session, step)
    monkeypatch.setattr(_session, step, lambda *given: signal.raise_signal(signal.SIGINT) or original(*given))
    run_cells(shell, SETUP, CHECKED)
    printed = capsys.readouterr().out
    assert first_fix()["unverified"] == unverified.INTERRUPTED
    assert (printed.count("error[activation]"), printed.count(" fix: ")) == (1, 1)


@pytest.mark.usefixtures("warm_workers")
def test_trials_find_a_cell_that_shares_its_number_with_silent_code(shell):
    run_cells(shell, SETUP)
    for number in range(20):  # as a variable inspector does
        shell.run_cell(str(number), silent=True)
    shell.run_cell(CHECKED, store_history=True)
    assert first_fix()["gradients"] == "same"
