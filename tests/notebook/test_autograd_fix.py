"""`%autograd_fix`: the live objects take the fix, and nothing is lost."""

import importlib
import os
import sys

import pytest
import torch
from snapshots import assert_reads
from support import IMPORTS, first_fix, run_cells

from inplace_magic import last_report

NET = """class Net(nn.Linear):
    def forward(self, x):
        y = super().forward(x).exp()
        y += 1
        return y"""
FIXED_NET = NET.replace("y += 1", "y = y + 1")
BUILD = "model = Net(2, 2)"
LOAD = "model.load_state_dict({'weight': torch.eye(2), 'bias': torch.zeros(2)});"
OPTIMIZER = "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)"
STEP = "%%autograd_check --text\noptimizer.zero_grad()\nmodel(torch.ones(2)).sum().backward()\noptimizer.step()"


@pytest.fixture
def handed(shell, monkeypatch):
    """The cells that the front end has been given."""
    cells = []
    monkeypatch.setattr(shell, "set_next_input", cells.append)
    return cells


def run(shell, cell):
    return shell.run_cell(cell, store_history=True)


def fix(shell, capsys, arguments=""):
    """Apply a fix, and return what the magic has printed."""
    capsys.readouterr()
    run(shell, f"%autograd_fix {arguments}").raise_error()
    return " ".join(capsys.readouterr().out.split())


def refusal(shell, arguments=""):
    return str(run(shell, f"%autograd_fix {arguments}").error_in_exec)


def assert_trains_loaded_model(shell, step=STEP, weight="model.weight"):
    assert torch.equal(shell.ev(weight), torch.eye(2)), "the magic has changed the weights"
    run(shell, step).raise_error()
    assert last_report().to_dict()["outcome"] == "clean"
    assert 0 < (shell.ev(weight) - torch.eye(2)).abs().max() < 0.1


def numbers(cells):
    return [int(where.removeprefix("Cell In[").removesuffix("]")) for where in cells]


@pytest.mark.usefixtures("warm_workers")
@pytest.mark.parametrize("flags", ["", "--verify"])
def test_a_method_gets_its_new_code(shell, handed, capsys, flags):
    run_cells(shell, IMPORTS, NET, BUILD, LOAD, OPTIMIZER, STEP.replace("--text", f"--text {flags}"))
    assert first_fix()["run_again"] == []
    assert "`%autograd_fix`" in str(last_report())
    said = fix(shell, capsys)
    assert "New code in `Net.forward`." in said
    assert "replaces Cell In[2]" in said
    assert handed == [FIXED_NET]
    assert_trains_loaded_model(shell)


def test_a_second_bug_in_a_fixed_cell_is_fixed_on_top_of_the_first(shell, handed, capsys):
    net = "%env A=1\n" + NET.replace("return y", "if self.is_late:\n            y = y.tanh().mul_(2)\n        return y")
    run_cells(shell, IMPORTS, net, f"{BUILD}\nmodel.is_late = False", LOAD, OPTIMIZER, STEP)
    fix(shell, capsys)
    run(shell, "model.is_late = True")
    assert not run(shell, STEP).success
    site = last_report().to_dict()["findings"][0]["mutation"]["site"]
    assert (site["where"], site["line"]) == ("Cell In[2]", 7)
    fix(shell, capsys)
    assert handed[-1] == net.replace("y += 1", "y = y + 1").replace("mul_", "mul")
    assert_trains_loaded_model(shell)


LAYERS = "nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.ReLU(True))"
BLOCK = f"""class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = {LAYERS}
    def forward(self, x):
        return self.layers(x)
model = Net()"""


@pytest.mark.parametrize(("build", "layers"), [(BLOCK, "model.layers"), (f"model = {LAYERS}", "model")])
def test_a_built_layer_is_switched(shell, handed, capsys, build, layers):
    run_cells(shell, IMPORTS, build, LOAD.replace("model", f"{layers}[0]"), OPTIMIZER, STEP)
    assert first_fix()["run_again"] == []
    assert "Do not run the new cell now: it would build `model` again" in fix(shell, capsys)
    (cell,) = handed
    assert cell.partition("\n")[2] == build.replace("ReLU(True)", "ReLU()")
    assert_trains_loaded_model(shell, weight=f"{layers}[0].weight")


@pytest.mark.parametrize(
    ("cell", "warning"),
    [
        (f"{NET}\ndef build():\n    global model\n    {BUILD}\nbuild()", "it would build `model` again"),
        (f"{NET}\nif 'model' in globals():\n    {LOAD}", "it may change `model`"),
    ],
)
def test_it_warns_of_a_cell_that_would_undo_the_training(shell, capsys, cell, warning):
    run_cells(shell, IMPORTS, cell, BUILD, LOAD, OPTIMIZER, STEP)
    assert f"Do not run the new cell now: {warning}" in fix(shell, capsys)


def test_it_warns_of_a_printed_cell_that_builds_the_model(shell, capsys):
    double = "def double(y):\n    y = y.exp()\n    y *= 2\n    return y"
    net = NET.replace("return y", "return double(y)")
    run_cells(shell, IMPORTS, f"{net}\n{BUILD}", double, LOAD, OPTIMIZER, STEP)
    assert_reads(
        fix(shell, capsys),
        """\
autograd_fix: Make a new tensor instead of changing `y`. Cell In[2], line N - y += 1 + y = y + 1
Cell In[3], line N - y *= 2 + y = y * 2 done: New code in `Net.forward` and `double`. No weight was
changed, and nothing was trained. next: The new cell below replaces Cell In[3]. Paste the new code
into Cell In[3], or a restart loses the fix. Do not run the fixed Cell In[2] now: it would build
`model` again, with new weights. Run Cell In[6] again to go on training. The fix is in effect for
Cell In[2] too. For a restart, replace that cell with this: class Net(nn.Linear): def forward(self,
x): y = super().forward(x).exp() y = y + 1 return double(y) model = Net(2, 2)""",
    )
    assert_trains_loaded_model(shell)


def test_it_says_that_the_checked_cell_builds_the_model(shell, capsys):
    run_cells(shell, IMPORTS, NET, STEP.replace("--text", f"--text\n{BUILD}\n{OPTIMIZER}"))
    assert_reads(
        fix(shell, capsys),
        """\
autograd_fix: Make a new tensor instead of changing `y`. Cell In[2], line N - y += 1 + y = y + 1
done: New code in `Net.forward`. No weight was changed, and nothing was trained. next: The new cell
below replaces Cell In[2]. Paste the new code into Cell In[2], or a restart loses the fix. Run Cell
In[3] again. That cell builds `model` again, with new weights, on each run.""",
    )


@pytest.mark.parametrize(
    ("again", "advice"),
    [(NET, "replaces Cell In[6]."), (f"{NET}\nsize = 2", "version in Cell In[6]. Make the edit")],
)
def test_a_cell_that_has_run_again_goes_by_its_new_number_and_keeps_its_new_text(shell, capsys, again, advice):
    run_cells(shell, IMPORTS, NET, BUILD, LOAD, OPTIMIZER, again, STEP)
    assert advice in fix(shell, capsys)
    assert_trains_loaded_model(shell)


HOOK = """def steer(layer, inputs, output):
    output = output.exp()
    output += 1
    return output
model.register_forward_hook(steer);"""
LINEAR = "model = nn.Linear(2, 2)"


def test_a_hook_gets_its_new_body_each_time_that_it_is_registered(shell, capsys):
    run_cells(shell, IMPORTS, LINEAR, LOAD, HOOK, HOOK, OPTIMIZER, STEP)
    fix(shell, capsys)
    assert_trains_loaded_model(shell)


def test_an_old_hook_gives_way_to_the_one_that_the_user_has_fixed(shell, capsys):
    run_cells(shell, IMPORTS, LINEAR, LOAD, HOOK, HOOK.replace("output += 1", "output = output + 1"), OPTIMIZER, STEP)
    assert last_report().to_dict()["findings"][0]["outdated"]["is_function"]
    fix(shell, capsys)
    assert list(shell.ev("model._forward_hooks").values()) == [shell.ev("steer")]
    assert_trains_loaded_model(shell)


WITH_HELPER = NET.replace("y += 1", "y = self.shifted(y)") + "\n    def shifted(self, y):\n        return y + 1"


@pytest.mark.parametrize("fixed", [FIXED_NET, WITH_HELPER])
def test_a_model_gets_the_methods_of_a_class_that_the_user_has_fixed(shell, handed, capsys, fixed):
    run_cells(shell, IMPORTS, NET, BUILD, LOAD, OPTIMIZER, fixed, STEP)
    (finding,) = last_report().to_dict()["findings"]
    assert (finding["fixes"], finding["outdated"]["variable"], finding["outdated"]["run_again"]) == ([], "model", [])
    fix(shell, capsys)
    assert handed == []
    assert_trains_loaded_model(shell)


def test_the_fixed_cell_may_be_run_before_the_magic(shell, capsys):
    run_cells(shell, IMPORTS, NET, BUILD, LOAD, OPTIMIZER, STEP)
    run(shell, FIXED_NET)
    fix(shell, capsys)
    assert_trains_loaded_model(shell)


def test_several_findings_are_fixed_together_or_by_number(shell, handed, capsys):
    cell = "%%autograd_check --text\ny, z = w.exp(), w.tanh()\ny += 1\nz *= 2\n(y * z).sum().backward()"
    setup = IMPORTS + "w = torch.ones(3, requires_grad=True)"
    run_cells(shell, setup, cell)
    fix(shell, capsys)
    assert handed == [cell.replace("y += 1", "y = y + 1").replace("z *= 2", "z = z * 2")]
    run_cells(shell, setup, cell)
    second = last_report().to_dict()["findings"][0]["fixes"][1]
    assert "`%autograd_fix 2`" in str(last_report())
    assert_reads(
        fix(shell, capsys, "2"),
        """\
autograd_fix: Clone the result of `tanh`, so that later lines change only the copy. Cell In[5], line
N - y, z = w.exp(), w.tanh() + y, z = w.exp(), w.tanh().clone() done: No weight was changed, and
nothing was trained. next: The new cell below replaces Cell In[5]. Paste the new code into Cell
In[5], or a restart loses the fix. Then run the fixed cell. The report has 1 other problem. Check
the cell again for the remaining fixes.""",
    )
    assert second["edits"][0]["new"] in handed[-1]


RECURRENT = """%%autograd_check --text
for _ in range(3):
    state = model(state).tanh(){}
    loss = state.sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    optimizer.zero_grad()"""


@pytest.mark.parametrize("view", ["", ".view(2)"])
def test_state_loses_the_graph_of_the_failed_run(shell, handed, capsys, view):
    setup = f"{LINEAR}\n{OPTIMIZER}\nstate = torch.ones(2)\nfeatures = model(state)"
    run_cells(shell, IMPORTS, setup, RECURRENT.format(view))
    values = shell.ev("state").tolist()
    assert_reads(
        fix(shell, capsys),
        """\
autograd_fix: Detach `state` at the end of each iteration. Cell In[3], line N -
loss.backward(retain_graph=True) + loss.backward() optimizer.step() + state = state.detach() done:
Detached `state` from the failed run. The values are the same. No weight was changed, and nothing
was trained. next: The new cell below replaces Cell In[3]. Paste the new code into Cell In[3], or a
restart loses the fix. Then run the fixed cell.""",
    )
    assert shell.ev("state").tolist() == values
    assert shell.ev("features").grad_fn is not None, "a graph from before the check may be needed"
    assert not any(each.grad is not None and each.grad.any() for each in shell.ev("model").parameters())
    run(shell, handed[-1]).raise_error()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A file of the user's, as Windows saves it."""
    path = tmp_path / "my_layers.py"
    path.write_bytes(f"# coding: latin-1\nfrom torch import nn  # é\n{NET}".replace("\n", "\r\n").encode("latin-1"))
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    yield path
    del sys.modules["my_layers"]


def test_a_file_is_written_and_takes_effect_at_once(shell, handed, capsys, module):
    before = module.read_bytes()
    run_cells(shell, IMPORTS + "from my_layers import Net", BUILD, LOAD, OPTIMIZER, STEP)
    assert "my_layers.py" in fix(shell, capsys)
    assert module.read_bytes() == before.replace(b"y += 1", b"y = y + 1")
    assert (handed, os.listdir(module.parent).count("my_layers.py")) == ([], 1)
    assert_trains_loaded_model(shell)


def test_a_file_that_has_changed_is_left_alone(shell, module):
    run_cells(shell, IMPORTS + "from my_layers import Net", BUILD, OPTIMIZER, STEP)
    code, edited = shell.ev("Net.forward.__code__"), module.read_bytes() + b"\r\n# mine"
    module.write_bytes(edited)
    assert "has changed" in refusal(shell)
    assert (module.read_bytes(), shell.ev("Net.forward.__code__")) == (edited, code)


def test_a_class_that_has_been_defined_again_is_left_alone(shell, handed):
    run_cells(shell, IMPORTS, NET, BUILD, OPTIMIZER, STEP)
    run(shell, NET.replace("exp", "tanh"))
    assert_reads(
        refusal(shell),
        """\
nothing was changed, because Cell In[6] has defined `Net` again since the report. Check the cell
again for a new report""",
    )
    assert handed == []


def test_what_cannot_be_applied_gets_a_clear_error(shell, capsys):
    run_cells(shell, IMPORTS, NET, BUILD, OPTIMIZER, STEP)
    assert_reads(refusal(shell, "9"), """there is no fix 9: the last report has fixes 1 to 2""")
    assert_reads(refusal(shell, "0"), """there is no fix 0: the last report has fixes 1 to 2""")
    assert "`%autograd_fix 2`" in refusal(shell, "best")
    fix(shell, capsys)
    assert_reads(
        refusal(shell), """the last report has no fix left to apply: run the cell under `%%autograd_check` again"""
    )


SCALED = """class Net(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.shift = nn.Parameter(torch.ones(2)) * torch.tensor(0.1)
    def forward(self, x):
        return super().forward(x) + self.shift"""
TWICE = "%%autograd_check --text\nfor _ in range(2):\n    model(x).sum().backward()\n    optimizer.step()"


@pytest.mark.parametrize("build", ["model = Net()", "model = Net()\nmodel.weight.sum().backward()"])
def test_a_rebuild_lists_every_cell_that_touched_the_model_and_says_what_is_lost(shell, capsys, build):
    pretrain = "def pretrain():\n    model.bias.data.fill_(1)"
    earlier = [SCALED, "x = torch.ones(2)", build, LOAD, "print(model)", pretrain, "pretrain()", OPTIMIZER]
    run_cells(shell, IMPORTS, *earlier, TWICE)
    assert (numbers(first_fix()["run_again"]), first_fix()["loses"]) == ([2, 4, 5, 8, 9, 10], ["model"])
    assert_reads(
        fix(shell, capsys),
        """\
autograd_fix: Compute `self.shift` inside `nn.Parameter(...)`, so that `model.shift` gets gradients.
Cell In[2], line N - self.shift = nn.Parameter(torch.ones(2)) * torch.tensor(0.1) + self.shift =
nn.Parameter(torch.ones(2) * torch.tensor(0.1)) done: New code in `Net.__init__`. Set the gradients
of the unfinished step to zero. No weight was changed, and nothing was trained. next: The new cell
below replaces Cell In[2]. Paste the new code into Cell In[2], or a restart loses the fix. The cells
will build `model` again with new weights, so save any trained weights first. Run these cells again,
in order: the fixed Cell In[2], Cell In[4], Cell In[5], Cell In[8], Cell In[9] and Cell In[10].""",
    )


def test_a_class_whose_constructor_has_changed_needs_a_rebuild(shell):
    old = BLOCK.removesuffix("\nmodel = Net()")
    load = LOAD.replace("model", "model.layers[0]")
    run_cells(shell, IMPORTS, old, "model = Net()", load, OPTIMIZER, old.replace("nn.ReLU(True)", "nn.GELU()"), STEP)
    outdated = last_report().to_dict()["findings"][0]["outdated"]
    assert (numbers(outdated["run_again"]), outdated["loses"]) == ([3, 4, 5, 7], ["model"])


def test_a_layer_is_switched_if_the_user_has_removed_its_flag(shell, capsys):
    old = BLOCK.removesuffix("\nmodel = Net()")
    load = LOAD.replace("model", "model.layers[0]")
    run_cells(shell, IMPORTS, old, "model = Net()", load, OPTIMIZER, old.replace("ReLU(True)", "ReLU()"), STEP)
    fix(shell, capsys)
    assert_trains_loaded_model(shell, weight="model.layers[0].weight")
