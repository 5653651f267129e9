"""Memory that grows with every step. The line that keeps each graph ends in `# <- note`."""

import textwrap

import pytest
from support import IMPORTS, applied, run_cells

from inplace_magic import last_report

SETUP = """
import collections
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = torch.randn(12, 5, 3)
kept, total, log = [], 0, collections.defaultdict(list)

class Meter:
    sum = 0
    def update(self, value):
        self.sum += value  # <- note
meter = Meter()
"""
STEP = "optimizer.zero_grad()\nloss.backward()\noptimizer.step()\n"


def loop(body, step=STEP):
    lines = f"loss = model(x).square().mean()\n{step}{body}\n"
    return "for i, x in enumerate(batches):\n" + textwrap.indent(lines, "    ")


def in_function(body):
    return f"def run():\n    kept, total = [], 0\n{textwrap.indent(body, '    ')}run()"


# For each: the cell, what keeps the graphs, and whether there is an edit.
GROWING = {
    "a list": (loop("kept.append(loss)  # <- note"), "kept", True),
    "a total in a function": (in_function(loop("total += loss * len(x)  # <- note")), "total", True),
    "a moving average": (loop("total = 0.9 * total + 0.1 * loss  # <- note"), "total", True),
    "a meter": (loop("meter.update(loss)"), "meter.sum", False),
    "a dict of lists": (loop("log['i'].append(i)\nlog['loss'].append(loss)  # <- note"), "log['loss']", True),
    "any key": (
        loop("for key, value in [('i', i), ('loss', loss)]:\n    log[key].append(value)  # <- note"),
        "log['loss']",
        False,
    ),
    "a list of records": (loop("kept.append((i, loss))  # <- note"), "kept", False),
    "validation": ("model.eval()\n" + in_function(loop("kept.append(loss)  # <- note", step="")), "kept", False),
}
MEANT = {
    "numbers": loop("kept.append(loss.item())\ntotal += loss.detach()"),
    "one backward": loop("kept.append(loss)\ntotal += loss", step="") + "(sum(kept) + total).backward()",
    "a backward in the next cell": loop("kept.append(loss)", step=""),
    "accumulation": loop("kept.append(loss)", step="loss.backward()\n") + "optimizer.step()",
    "a deque with a limit": "kept = collections.deque(maxlen=50)\n" + loop("kept.append(loss)"),
    "a ring": "kept = [None] * 8\n" + loop("position = i % 8\nkept[position] = loss"),
    "the first few": loop("if len(kept) < 8:\n    kept.append(loss)"),
    "a function that also trains": (
        "def losses():\n    kept = []\n    for x in batches:\n        kept.append(model(x).sum())\n    return kept\n"
        "sum(losses()).backward()\nscores = losses()"
    ),
    "a rollout": (
        "for x in batches:\n    kept.append(model(x))\n"
        f"loss = (model(batches) - torch.stack(kept).detach()).exp().mean()\n{STEP}"
    ),
    "a window": loop("kept.append(loss)\nkept = kept[-50:]"),
    "a total for a few steps": loop("total += loss\nif i % 10 == 9:\n    total = 0"),
}


def notes_of(shell, cell):
    assert run_cells(shell, IMPORTS + SETUP, f"%%autograd_check --text\n{cell}") is None
    report = last_report().to_dict()
    assert not report["incomplete"]
    return report["notes"]


@pytest.mark.parametrize("name", GROWING)
def test_what_keeps_the_graphs_is_named(shell, name):
    cell, holder, has_edit = GROWING[name]
    (note,) = notes_of(shell, cell)
    assert (note["kind"], note["variable"], bool(note["fixes"])) == ("kept_graph", holder, has_edit)
    assert note["site"]["code"].endswith("# <- note")
    assert (note["growth"]["saved_bytes"] > 0) == (name == "validation")
    for fix in note["fixes"]:
        assert notes_of(shell, applied(fix["edits"], f"\n{cell}")) == []


@pytest.mark.parametrize("name", MEANT)
def test_graphs_that_are_kept_on_purpose(shell, name):
    assert notes_of(shell, MEANT[name]) == []


@pytest.mark.parametrize("name", ["a list", "a meter"])
def test_the_picture_marks_the_result_that_is_kept(shell, name):
    (note,) = notes_of(shell, GROWING[name][0])
    assert note["computed"]["code"].startswith("loss =")
    (marked,) = [line for line in last_report().to_dot().splitlines() if "overwritten" in line]
    assert "MeanBackward0" in marked


def test_the_magic_applies_the_edit_of_a_note(shell):
    run_cells(
        shell, IMPORTS + SETUP, in_function(loop("total += loss")).removesuffix("run()"), "%%autograd_check\nrun()"
    )
    (note,) = last_report().to_dict()["notes"]
    assert note["growth"]["ops"] == 8  # five in the model, two in the loss, and the sum
    shell.run_cell("%autograd_fix", store_history=True).raise_error()
    shell.run_cell("%%autograd_check\nrun()", store_history=True).raise_error()
    assert last_report().to_dict()["notes"] == []
