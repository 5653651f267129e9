"""The magics, in a real IPython shell."""

import sys
import traceback

import pytest
from IPython.core.error import UsageError
from IPython.utils.capture import capture_output
from snapshots import assert_reads

from inplace_magic import last_report
from inplace_magic._fix import attach

BROKEN = "import torch\ny = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
SILENT = BROKEN.replace("y += 1", "y.data += 1")
CLEAN = BROKEN.replace("y += 1", "y = y + 1")


def run(shell, cell):
    with capture_output() as captured:
        result = shell.run_cell(cell, store_history=True)
    return result, captured


def reports(captured):
    return [
        output.data for output in captured.outputs if "autograd_check:" in str(output.data) or "]: " in str(output.data)
    ]


def mutation():
    site = last_report().to_dict()["findings"][0]["mutation"]["site"]
    return site["where"], site["line"], site["code"]


def test_a_failing_cell_fails_once_and_gets_a_report(shell):
    run(shell, "pass")
    result, captured = run(shell, "%%autograd_check\n" + BROKEN)
    assert isinstance(result.error_in_exec, RuntimeError)
    assert captured.stdout.count("Traceback (most recent call last)") == 1
    assert "inplace_magic/" not in captured.stdout
    assert "hidden" not in captured.stdout
    (report,) = reports(captured)
    assert set(report) == {"text/plain", "text/html"}
    assert mutation() == ("Cell In[2]", 4, "y += 1")


def test_debug_starts_in_the_failing_call(shell):
    run(shell, "%%autograd_check\n" + BROKEN)
    files = [frame.filename for frame in traceback.extract_tb(sys.last_traceback)]
    assert files[-1].endswith("graph.py")
    assert not any("inplace_magic/" in file for file in files)


@pytest.mark.parametrize("top", ["%%autograd_check\n", "%autograd_check on\n", "%%autograd_check\n%%time\n"])
def test_the_report_comes_before_a_traceback_without_torchs_frames(shell, capsys, top):
    shell.run_cell(top + BROKEN, store_history=True)
    report, _, trace = capsys.readouterr().out.partition("Traceback (most recent call last)")
    assert "error[activation]" in report
    assert "y.sum().backward()" in trace
    assert "_engine_run_backward" not in trace
    assert traceback.extract_tb(shell.InteractiveTB.tb)[-1].filename.endswith("graph.py")


@pytest.mark.parametrize("colours", ["nocolor", "linux"])
@pytest.mark.parametrize("mistake", ["torch.ones(1, requires_grad=True).add_(1)", "1 / 0"])
def test_the_traceback_shows_the_magic_as_typed(shell, colours, mistake):
    shell.run_line_magic("colors", colours)
    shown = run(shell, f"%%autograd_check  --text\nimport torch\n{mistake}")[1].stdout
    assert "%%autograd_check  --text" in shown
    assert "run_line_magic" not in shown


def test_another_error_keeps_torchs_frames(shell):
    shown = run(shell, "%%autograd_check\nimport torch\ntorch.nn.Linear(2, 2)(torch.ones(3))")[1].stdout
    assert "linear.py" in shown


def test_text_leaves_out_the_html(shell):
    assert set(reports(run(shell, "%%autograd_check --text  # why not\n" + BROKEN)[1])[0]) == {"text/plain"}


def test_a_clean_cell_gets_one_line(shell):
    (report,) = reports(run(shell, "%%autograd_check\n" + CLEAN)[1])
    assert_reads(
        report["text/plain"], """autograd_check: OK, no overwritten values in 1 backward pass. No optimizer stepped."""
    )


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("x = 20\nx + 1", 21),
        ("x = 1\nx;", None),
        ("\n\n    x = 2\n    x", 2),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "awaited"),
        ("!true\n%config InteractiveShell.autocall = 0\n_exit_code", 0),
        ("text = '''a\n  b'''\ntext", "a\n  b"),
        ("%%time\n6 * 7", 42),
        ("%%capture\n6 * 7", None),
        ("", None),
    ],
)
def test_the_body_is_an_ordinary_cell(shell, body, value):
    before = last_report()
    result = shell.run_cell("%%autograd_check\n" + body, store_history=True)
    assert (result.success, result.result) == (True, value)
    assert last_report() is not before
    assert last_report().to_dict()["outcome"] == "unchecked"


@pytest.mark.parametrize(
    ("top", "line"),
    [
        ("%%autograd_check\n\n\n", 6),
        ("# my cell\n%%autograd_check\n", 5),
        ("%%autograd_check\n%%time\n", 5),
        ("%%time\n%%autograd_check\n", 5),
    ],
)
def test_lines_count_as_the_user_sees_them(shell, top, line):
    run(shell, top + BROKEN)
    assert mutation()[1:] == (line, "y += 1")


def test_the_true_cell_magic(shell):
    with pytest.raises(RuntimeError, match="inplace"):
        shell.run_cell_magic("autograd_check", "--text", BROKEN)
    assert mutation()[1:] == (4, "y += 1")


@pytest.mark.parametrize(
    "line", ["%%autograd_check --nope", "%%autograd_check --ver", "%%autograd_check {ran.append(1)}"]
)
def test_an_unknown_option_stops_the_cell_before_it_runs(shell, line):
    shell.user_ns["ran"] = []
    result, captured = run(shell, f"{line}\nran.append(2)")
    assert isinstance(result.error_in_exec, UsageError)
    assert "--keep-going" in captured.stderr
    assert shell.user_ns["ran"] == []


def test_one_percent_sign_is_explained(shell):
    assert "two percent signs" in run(shell, "%autograd_check\n" + BROKEN)[1].stderr


def test_a_syntax_error_is_an_ordinary_one(shell):
    result, captured = run(shell, "%%autograd_check\nx = 1\nx +* 2")
    assert (type(result.error_before_exec), result.error_before_exec.lineno) == (SyntaxError, 3)
    assert not reports(captured)


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ValueError"])
def test_another_error_ends_the_check(shell, error):
    result, captured = run(shell, f"%%autograd_check\nraise {error}")
    assert type(result.error_in_exec).__name__ == error
    assert error in reports(captured)[0]["text/plain"]


def test_a_cell_within_the_cell_does_not_end_the_check(shell):
    run(
        shell, "%%autograd_check\nget_ipython().run_cell('%%autograd_check\\n1')\nget_ipython().run_cell('')\n" + BROKEN
    )
    assert mutation()[1:] == (6, "y += 1")


def test_a_silent_execution(shell):
    shell.run_cell("%%autograd_check\n" + SILENT, silent=True)
    assert last_report().to_dict()["outcome"] == "silent"


def test_strict_fails_the_cell(shell):
    assert run(shell, "%%autograd_check\n" + SILENT)[0].success
    assert not run(shell, "%%autograd_check --strict\n" + SILENT)[0].success
    swallowed = BROKEN.replace("y.sum().backward()", "try: y.sum().backward()\nexcept RuntimeError: pass")
    assert not run(shell, "%%autograd_check --strict\n" + swallowed)[0].success


class TestEveryCell:
    def test_it_sees_a_forward_in_an_earlier_cell_and_is_otherwise_quiet(self, shell):
        *forward, backward = ["%autograd_check on", *BROKEN.splitlines()]
        assert not any(reports(run(shell, cell)[1]) for cell in forward)
        assert len(reports(run(shell, backward)[1])) == 1
        run(shell, "1 + 1")
        assert mutation() == ("Cell In[4]", 1, "y += 1")
        assert last_report().to_dict()["findings"][0]["consumer"]["site"]["where"] == "Cell In[3]"
        run(shell, "%autograd_check off")
        assert not reports(run(shell, BROKEN)[1])

    def test_a_silent_write_in_an_earlier_cell(self, shell):
        for cell in ["%autograd_check on", *SILENT.splitlines()]:
            run(shell, cell)
        assert mutation() == ("Cell In[4]", 1, "y.data += 1")

    def test_a_checked_cell_is_reported_once(self, shell):
        run(shell, "%autograd_check on")
        assert len(reports(run(shell, "%%autograd_check\n" + BROKEN)[1])) == 1

    def test_a_report_without_the_forward_suggests_it(self, shell):
        *forward, backward = BROKEN.splitlines()
        run(shell, "\n".join(forward))
        run(shell, "%%autograd_check\n" + backward)
        assert "`%autograd_check on`" in str(last_report())
        (finding,) = last_report().to_dict()["findings"]
        assert (finding["consumer"]["site"], finding["mutation"]["site"]) == (None, None)


@pytest.mark.parametrize(
    ("top", "where", "line"),
    [("%%time\n", "Cell In[2]", 4), ("%%time\n\n", "Cell In[2]", 5), ("%%capture\n", "Cell In[2] below %%capture", 3)],
)
def test_a_write_under_another_cell_magic(shell, top, where, line):
    forward, backward = BROKEN.split("y.sum")
    for cell in ("%autograd_check on", top + forward, "y.sum" + backward):
        run(shell, cell)
    assert mutation() == (where, line, "y += 1")
    assert "run_cell_magic" not in str(last_report())


def test_reloading_the_extension(shell):
    run(shell, "%reload_ext inplace_magic")
    assert len(reports(run(shell, "%%autograd_check\n" + BROKEN)[1])) == 1


def test_a_fault_in_the_fixes_marks_the_report_incomplete(shell, monkeypatch):
    monkeypatch.setattr(attach, "propose", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        shell.run_cell("%%autograd_check\n" + BROKEN, store_history=True)
    report = last_report().to_dict()
    assert (report["outcome"], report["incomplete"]) == ("error", True)
