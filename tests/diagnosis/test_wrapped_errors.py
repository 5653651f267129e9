"""An autograd error from a worker or from the compiler gets the one step that leads to its lines."""

import re

import pytest
import torch
from snapshots import assert_reads
from support import IMPORTS, failing, leaf, run_cells

from inplace_magic import check, last_report

# Forked, since a spawned worker would spend seconds on importing torch.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def overwrite(x):
    y = x.exp()
    y += 1
    return y


def write_to_leaf(x):
    x += 1
    return x


@pytest.fixture
def compiler():
    yield
    torch.compiler.set_stance("default")
    torch.compiler.reset()


@pytest.mark.usefixtures("compiler")
@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize(("function", "backend"), [(overwrite, "aot_eager"), (write_to_leaf, "eager")])
def test_the_step_for_compiled_code_gets_the_lines(function, backend, capsys):
    compiled = torch.compile(function, backend=backend)
    with failing(match="in-?place") as run:
        compiled(leaf(3)).sum().backward()
    assert run.report.to_dict()["findings"] == []
    step = re.search(r"`(torch\.compiler\..*?)`", capsys.readouterr().err)[1]
    exec(step)
    with failing(match="in-?place") as run:
        compiled(leaf(3)).sum().backward()
    assert run.report.to_dict()["findings"][0]["mutation"]["site"]["code"] in ("y += 1", "x += 1")


@pytest.mark.usefixtures("compiler")
@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize(("before", "after"), [("%autograd_check on", ""), ("", "%autograd_check last --text")])
def test_compiled_code_in_a_notebook(shell, capsys, before, after):
    setup = IMPORTS + "@torch.compile(backend='aot_eager')\ndef f(x):\n    return x.exp().add_(1)"
    run_cells(shell, setup, before, "f(torch.ones(3, requires_grad=True))")
    shell.run_cell(after)
    said = capsys.readouterr().out
    assert (said.count("autograd_check: "), last_report().to_dict()["raised_in"]) == (1, "compiler")
    assert "force_eager" in last_report().to_html()


def write_in_worker(_):
    write_to_leaf(leaf(3))


def start(work):
    torch.multiprocessing.start_processes(work, start_method="fork")


def load(work):
    list(torch.utils.data.DataLoader([0], collate_fn=work, num_workers=1, multiprocessing_context="fork"))


def map_in_pool(work):
    with torch.multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(work, [0])


@pytest.mark.parametrize("launch", [start, load, map_in_pool])
def test_a_workers_error_is_not_blamed_on_the_line_that_started_it(launch, capsys):
    with pytest.raises(Exception, match="in-place"), check() as run:
        launch(write_in_worker)
    assert run.report.to_dict()["findings"] == []
    assert_reads(
        capsys.readouterr().err,
        """\
autograd_check: the error comes from a worker process, which this check cannot see. To find the
lines, put the body of the worker's function under `with inplace_magic.check():`.""",
    )


def check_in_worker(_):
    with failing(match="in-place") as run:
        write_to_leaf(leaf(3))
    (finding,) = run.report.to_dict()["findings"]
    assert (finding["mutation"]["op"], finding["mutation"]["site"]["code"]) == ("add_", "x += 1")


def test_the_step_for_a_worker_works_within_its_parents_check():
    with check():
        start(check_in_worker)
