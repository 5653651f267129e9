"""Each kind of finding and of note has all its parts. A failure names the kind and the part that is missing."""

import typing
from pathlib import Path

import case_files
import pytest
from support import run_cells

from inplace_magic import last_report
from inplace_magic._diagnose import finders
from inplace_magic._facts import KINDS, Kind, NoteKind, code_of
from inplace_magic._render.messages import errors, notes
from inplace_magic._util.modules import modules_in

DOCS = Path(__file__).parents[2] / "docs"
NOTES = set(typing.get_args(NoteKind))

SETUP = """
import torch
from torch import nn

body, head = nn.Linear(3, 4), nn.Linear(4, 1)
model = nn.Sequential(body, head)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(5, 3)
"""


def loop(*lines):
    return "%%autograd_check --text\nfor step in range(4):\n    " + "\n    ".join(["optimizer.zero_grad()", *lines])


# For each kind of note, the cells that end in it.
NOTE_CASES = {
    "no_gradient": [loop("head(body(x).detach()).sum().backward()", "optimizer.step()")],
    "not_optimized": [
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.hidden, self.out = [nn.Linear(3, 4)], nn.Linear(4, 1)\n"
        "    def forward(self, x):\n"
        "        return self.out(self.hidden[0](x))\n"
        "net = Net()\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)",
        loop("net(x).sum().backward()", "optimizer.step()"),
    ],
    "discarded_gradient": [loop("model(x).sum().backward()", "optimizer.step")],
    "changed_training": [
        loop("h = body(x).tanh()", "h *= 2", "loss = head(h).sum()", "loss.backward()", "optimizer.step()"),
        loop("h = body(x).tanh().detach()", "h *= 2", "loss = head(h).sum()", "loss.backward()", "optimizer.step()"),
    ],
    "kept_graph": [
        "kept = []",
        loop("loss = model(x).sum()", "loss.backward()", "optimizer.step()", "kept.append(loss)").replace("(4)", "(8)"),
    ],
    "nan_loss": [loop("(model(x).sum() + x[:0].mean()).backward()", "optimizer.step()").replace("--text", "--nan")],
    "nan_parameters": [loop("(model(x) * torch.nan).sum().backward()", "optimizer.step()")],
}


def test_each_kind_has_a_row():
    assert set(KINDS) == set(typing.get_args(Kind))


def test_each_kind_has_a_finder_and_a_message():
    with_modules_of_their_own = {kind for kind, row in KINDS.items() if row.family != "overwrite"}
    assert set(modules_in(finders)) == {"overwrite", *with_modules_of_their_own}
    assert set(modules_in(errors)) == with_modules_of_their_own
    assert set(modules_in(notes)) == NOTES


def test_each_kind_has_a_page():
    assert {page.stem for page in DOCS.glob("findings/*.md")} == set(map(code_of, KINDS))
    index = (DOCS / "reports.md").read_text()
    assert [kind for kind in KINDS if f"(findings/{code_of(kind)}.md)" not in index] == []
    table = (DOCS / "notes.md").read_text()
    assert [kind for kind in NOTES if f"\n| `{code_of(kind)}` |" not in table] == []


def test_each_kind_has_a_case():
    assert {kind for name in case_files.NAMES for kind in case_files.load(name).kinds} == set(KINDS)
    assert set(NOTE_CASES) == NOTES


@pytest.mark.parametrize("kind", NOTE_CASES)
def test_the_case_of_a_note_is_reported(shell, kind):
    run_cells(shell, SETUP)
    for cell in NOTE_CASES[kind]:
        shell.run_cell(cell, store_history=True)
    assert [note["kind"] for note in last_report().to_dict()["notes"]] == [kind]
    assert f"[{code_of(kind)}]" in str(last_report())
