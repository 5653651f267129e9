"""A report quotes the text that ran, whatever has happened to its file since."""

import os
import sys
import time

import pytest
from snapshots import assert_reads, message_of
from support import IMPORTS, SEES_COMPILED_OPS, W

from inplace_magic import last_report

LAYERS = """import torch


def unused(h):
    return h


class Scale(torch.nn.Module):
    def forward(self, h):
        h = torch.exp(h)
        h *= 2
        return h


scale = Scale()
"""
CHECK = "%%autograd_check --text\nlayers.scale(w).sum().backward()"
REPAIRED = LAYERS.replace("h *= 2", "h = h * 2")


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes the module `layers`, each time with a later date."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    dates = iter(range(int(time.time()), sys.maxsize, 10))

    def write(text):
        (tmp_path / "layers.py").write_text(text)
        os.utime("layers.py", (next(dates),) * 2)

    yield write
    sys.modules.pop("layers", None)


def load(shell):
    shell.run_cell(IMPORTS + W + "import layers", store_history=True).raise_error()


def checked(shell, cell=CHECK):
    shell.run_cell(cell, store_history=True)
    (finding,) = last_report().to_dict()["findings"]
    return finding


def write_of(finding):
    site = finding["mutation"]["site"]
    return site["line"], site["code"], site["outdated"]


def edited_lines(finding):
    return [edit["line"] for fix in finding["fixes"] for edit in fix["edits"] if edit["where"] == "layers.py"]


def test_a_function_that_has_only_moved_is_quoted_and_fixed_where_it_is_now(shell, save):
    save(LAYERS)
    load(shell)
    save("# one\n# two\n" + LAYERS.replace("torch.exp(h)", "torch.exp(\n            h\n        )"))
    finding = checked(shell)
    assert write_of(finding) == (15, "h *= 2", False)
    assert edited_lines(finding)[0] == 15


@pytest.mark.parametrize("text", [REPAIRED, LAYERS.replace("*= 2", "*= 3"), "def broken(:\n", ""])
def test_text_that_did_not_run_is_neither_quoted_nor_edited(shell, save, text):
    save(LAYERS)
    load(shell)
    save(text)
    finding = checked(shell)
    assert write_of(finding) == (11, "", True)
    assert edited_lines(finding) == []
    assert_reads(
        message_of(last_report()).advice[0],
        """\
layers.py has changed since Python loaded it, so the old code ran. No edit is offered. Restart
Python or reload the module, and check again.""",
    )


def test_the_old_text_is_quoted_where_an_earlier_check_saw_it(shell, save):
    save(LAYERS)
    load(shell)
    checked(shell)
    save("\n" + REPAIRED)
    finding = checked(shell)
    assert write_of(finding) == (11, "h *= 2", True)
    assert edited_lines(finding) == []
    assert_reads(
        message_of(last_report()).excerpts[1].place, """layers.py (before it was edited), line N, in forward | Scale"""
    )


def test_a_file_that_is_edited_during_the_run(shell, save):
    save(LAYERS)
    load(shell)
    shell.user_ns["edit"] = lambda: save(REPAIRED)
    finding = checked(shell, "%%autograd_check --text\ny = layers.scale(w)\nedit()\ny.sum().backward()")
    assert write_of(finding) == (11, "h *= 2", True)


def test_a_file_that_is_edited_between_the_error_and_the_report_gets_no_edit(shell, save):
    save(LAYERS)
    load(shell)
    shell.user_ns["edit"] = lambda: save(LAYERS.replace("return h\n\n\nscale", "return -h\n\n\nscale"))
    finding = checked(shell, "%%autograd_check --text\ntry: layers.scale(w).sum().backward()\nfinally: edit()")
    assert edited_lines(finding) == []


def test_autoreload(shell, save):
    pytest.importorskip("IPython.extensions.autoreload")  # that of IPython 7 needs a Python before 3.12
    save(REPAIRED)
    shell.run_cell("%load_ext autoreload\n%autoreload 2")
    load(shell)
    shell.run_cell("pass")
    save(LAYERS.replace("        h *= 2", "        # double it\n\n        h *= 2"))
    finding = checked(shell)
    assert write_of(finding) == (13, "h *= 2", False)
    assert edited_lines(finding)[0] == 13


@pytest.mark.skipif(not SEES_COMPILED_OPS, reason="the write gets no line at all")
def test_compiled_code_in_a_new_file_does_not_count_as_changed(shell, save):
    """Each `print` breaks the graph. The write's line is not observed, and that of a break must not stand in."""
    save(LAYERS.replace("        h *= 2", "        print()\n        print(h.mul_(2))"))
    load(shell)
    cell = "%%autograd_check --text\ntorch.compile(layers.scale, backend='eager')(w).sum().backward()"
    site = checked(shell, cell)["mutation"]["site"]
    assert (site["code"], site["opaque"], site["outdated"]) == (cell.split("\n")[1], "the compiled forward()", False)
