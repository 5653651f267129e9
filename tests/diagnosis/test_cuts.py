"""Torch's errors for a cut graph. The line to blame ends in `# <- cut`, and logging stands all around it."""

import gc
import textwrap
import weakref

import pytest
import torch
from snapshots import assert_reads, message_of
from support import failing, leaf, mlp, run_cells

from inplace_magic import Report, check, last_report

NO_GRAPH = "does not require grad"
SETUP = """
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.body(x).tanh())

net, teacher = Net(), Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
x, y, labels = torch.randn(5, 3), torch.randn(5, 2), torch.randint(2, (5,))
"""
LOGGING = "logged = net(x).detach().mean().item()\nhits = (net(x).argmax(1) == labels).sum().item()\n"

# For each way to cut a loss off, the kind of cut and the lines that compute `loss`.
LOSSES = {
    "detach": ("detach", "out = net(x).detach()  # <- cut\nloss = F.mse_loss(out, y)"),
    "detach in place": ("detach", "loss = net(x).sum()\nloss.detach_()  # <- cut"),
    "data": ("detach", "out = net(x).data  # <- cut\nloss = (out - y).square().mean()"),
    "Variable": ("detach", "loss = Variable(net(x).sum())  # <- cut"),
    "item": ("number", "value = net(x).sum().item()  # <- cut\nloss = torch.tensor(value)"),
    "a sum of items": (
        "number",
        """
        total = 0
        for row in x:
            total += net(row).sum().item()  # <- cut
        loss = torch.tensor(total / len(x))
        """,
    ),
    "items on an object": (
        "number",
        """
        class Agent:
            scores = []
            def act(self, row):
                self.scores.append(net(row)[0].item())  # <- cut
        agent = Agent()
        for row in x:
            agent.act(row)
        loss = torch.tensor(agent.scores).sum()
        """,
    ),
    "tolist": ("number", "rows = net(x).tolist()  # <- cut\nloss = torch.tensor(rows).sum()"),
    "a legacy constructor": ("number", "loss = torch.Tensor([net(x).sum(), net(x).mean()]).sum()  # <- cut"),
    "NumPy": (
        "numpy",
        """
        def error(out):
            array = out.detach().numpy()  # <- cut
            return np.abs(array - y.numpy()).mean(0), out.sum().item()
        errors, shown = error(net(x))
        loss = torch.from_numpy(errors).sum()
        """,
    ),
    "a tensor of tensors": (
        "new_tensor",
        "parts = [net(row).sum() for row in x]\nloss = torch.tensor(parts).sum()  # <- cut",
    ),
    "argmax": ("no_derivative", "guess = net(x).argmax(1)  # <- cut\nloss = F.mse_loss(guess.float(), labels.float())"),
    "the indices of max": (
        "no_derivative",
        "_, guess = net(x).max(1)  # <- cut\nloss = (guess - labels).float().sum()",
    ),
    "a comparison": ("no_derivative", "guess = net(x) > 0  # <- cut\nloss = F.l1_loss(guess.float(), y)"),
    "a cast": ("no_derivative", "whole = net(x).long()  # <- cut\nloss = whole.float().sum()"),
    "no_grad": ("grad_off", "with torch.no_grad():\n    out = net(x)  # <- cut\nloss = F.mse_loss(out, y)"),
    "a decorator": ("grad_off", "run = torch.no_grad()(net)\nout = run(x)  # <- cut\nloss = out.sum()"),
    "no_grad under autocast": (
        "grad_off",
        "with torch.autocast('cpu'), torch.no_grad():\n    out = net(x)  # <- cut\nloss = out.float().sum()",
    ),
    "a sample": ("grad_off", "loss = torch.distributions.Normal(net(x), 1).sample().sum()  # <- cut"),
    "a reentrant checkpoint": ("checkpoint", "loss = checkpoint(net, x, use_reentrant=True).sum()  # <- cut"),
    "inference mode": ("inference", "with torch.inference_mode():\n    out = net(x)  # <- cut\nloss = out.sum()"),
    "frozen": ("frozen", "net.requires_grad_(False)\nout = net(x)  # <- cut\nloss = out.sum()"),
    "a gradient": (
        "gradient",
        "(slope,) = torch.autograd.grad(net(x.requires_grad_()).sum(), x)  # <- cut\nloss = slope.square().sum()",
    ),
    "a buffer": (
        "detach",
        "table = torch.zeros(2, 5, 2)\nout = net(x).detach()  # <- cut\ntable[0] = out\nloss = table.sum()",
    ),
    "beside a target": (
        "detach",
        "target = net(x + 1).detach()\nout = net(x).detach()  # <- cut\nloss = F.mse_loss(out, target)",
    ),
    "beside a teacher": (
        "grad_off",
        "target = teacher(x).detach()\nwith torch.no_grad():\n    out = net(x)  # <- cut\nloss = (target - out).sum()",
    ),
    "with the arguments swapped": ("detach", "out = net(x).detach()  # <- cut\nloss = F.mse_loss(y, out)"),
    "after a target that comes first": (
        "detach",
        "target = teacher(x).detach()\nout = net(x).detach()  # <- cut\nloss = F.mse_loss(target, out)",
    ),
    "through NumPy, beside a teacher": (
        "numpy",
        "out = net(x).detach().numpy()  # <- cut\nloss = (torch.tensor(out * 2) - teacher(x).detach()).sum()",
    ),
    "before a frozen critic": (
        "detach",
        "critic = nn.Linear(2, 1).requires_grad_(False)\nout = net(x).detach()  # <- cut\nloss = critic(out).sum()",
    ),
    "after a shape was borrowed": (
        "detach",
        "zero = torch.zeros_like(net(x)).to(net(x))\nout = net(x).detach()  # <- cut\nloss = (zero + out).sum()",
    ),
}


def finding_of(shell, cell, setup=""):
    with torch.enable_grad():  # which a cell may turn off
        assert run_cells(shell, SETUP + setup, "%%autograd_check --text\n" + cell)
    report = last_report().to_dict()
    assert (report["outcome"], report["incomplete"], report["notes"]) == ("related", False, [])
    (finding,) = report["findings"]
    assert finding["kind"] == "no_gradient"
    return finding


@pytest.mark.parametrize("name", LOSSES)
def test_the_line_where_the_losss_values_left_the_graph(shell, name):
    kind, lines = LOSSES[name]
    finding = finding_of(shell, f"{LOGGING}{textwrap.dedent(lines)}\n{LOGGING}loss.backward()")
    assert finding["mutation"]["site"]["code"].endswith("# <- cut")
    assert [cut["kind"] for cut in finding["cuts"]] == [kind]
    assert_reads(
        message_of(last_report()).warnings[0],
        """Do not set `loss.requires_grad = True`: that hides the error, and the model learns nothing.""",
    )
    assert "net.head.weight" in last_report().to_dot() or "net.head.bias" in str(finding["cuts"][0]["behind"])


def test_the_line_that_turned_gradients_off_is_shown_too(shell):
    cell = "def evaluate():\n    torch.set_grad_enabled(False)\nevaluate()\nnet(x).sum().backward()"
    assert finding_of(shell, cell)["cuts"][0]["switch"]["code"] == "torch.set_grad_enabled(False)"


def test_a_call_that_turns_gradients_off_inside(shell):
    finding_of(shell, "torch.distributions.Normal(net(x), 1).sample().sum().backward()")
    assert "`rsample()`" in str(last_report())


def test_gradients_that_were_off_before_the_check(shell):
    cell = "with torch.enable_grad():\n    pass\nnet(x).sum().backward()"
    assert finding_of(shell, cell, setup="torch.set_grad_enabled(False)")["cuts"][0]["switch"] is None
    assert "torch.set_grad_enabled(True)" in str(last_report())


def test_two_cuts_are_both_shown_and_get_no_edit(shell):
    finding = finding_of(shell, "a = net(x).detach()\nb = net(x + 1).detach()\n(a - b).sum().backward()")
    assert [cut["site"]["line"] for cut in finding["cuts"]] == [2, 3]
    assert finding["fixes"] == []
    assert_reads(
        message_of(last_report()).headline, """the loss has no gradient, because the graph is cut in 2 places"""
    )


def test_a_prediction_that_left_torch_comes_before_a_detached_baseline(shell):
    cell = "out = net(x)\nadvantage = y - out.detach()\nscores = out.tolist()\n"
    finding = finding_of(shell, cell + "(advantage * torch.tensor(scores)).sum().backward()")
    assert [cut["site"]["line"] for cut in finding["cuts"]] == [4, 3]
    assert finding["fixes"] == []


@pytest.mark.parametrize("difference", ["out - target", "target - out"])
@pytest.mark.parametrize("out", ["net(x).detach()", "torch.no_grad()(net)(x)", "(net(x) > 0).float()"])
def test_a_target_that_is_built_on_the_same_model_comes_last(shell, out, difference):
    cell = f"target = y + 0.9 * net(x + 1).detach()\nout = {out}\n({difference}).square().mean().backward()"
    assert [cut["site"]["line"] for cut in finding_of(shell, cell)["cuts"]] == [3, 2]


@pytest.mark.parametrize(
    ("lines", "are_targets"),
    [
        ("target = y + net(x).detach()\nloss = (earlier - target).sum()", True),
        ("loss = F.mse_loss(earlier, net(x).detach())", True),
        ("advantage = (y - net(x)).detach()\nloss = (earlier * advantage).sum()", False),
    ],
)
def test_a_cut_that_may_be_right_beside_one_that_was_not_observed(shell, lines, are_targets):
    setup = "earlier = teacher(x).detach()\nother = torch.optim.SGD(teacher.parameters(), lr=0.1)"
    finding = finding_of(shell, f"{lines}\nloss.backward()\nother.step()", setup)
    assert (finding["fixes"], finding["only_targets"]) == ([], are_targets)
    doubt = message_of(last_report()).notes[-1]
    if are_targets:
        assert_reads(
            doubt,
            """\
If these values are the target, this line is right. The line that stops the gradients of the
prediction was not observed. It may be in another cell.""",
        )
    else:
        assert_reads(
            doubt,
            """\
If the loss is meant to train `teacher.body.weight`, `teacher.body.bias` and 2 more, this line may
be right. The line that stops the gradients of those parameters was not observed. It may be in
another cell.""",
        )


def test_no_doubt_is_raised_where_both_sides_were_seen(shell):
    finding = finding_of(shell, "F.mse_loss(teacher(x).detach(), net(x).data).backward()")
    assert (finding["only_targets"], finding["unexplained"]["count"]) == (False, 0)


@pytest.mark.parametrize(("first", "blamed"), [("critic_opt", "detach"), ("optimizer", "frozen")])
def test_where_optimizers_take_turns_the_loss_is_for_the_other(shell, first, blamed):
    setup = "critic = nn.Linear(2, 1)\ncritic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)"
    cell = f"{first}.step()\ncritic.requires_grad_(False)\nfake = net(x).detach()\nloss = critic(fake)\n"
    finding = finding_of(shell, cell + "loss.sum().backward()", setup)
    assert [cut["kind"] for cut in finding["cuts"]] == [blamed]
    assert bool(finding["fixes"]) == (blamed == "detach")


@pytest.mark.parametrize("update", ["w = (w - w.grad).detach()", "with torch.no_grad():\n        w = w - w.grad"])
def test_an_update_that_makes_a_new_tensor(shell, update):
    cell = f"w = torch.ones(3, requires_grad=True)\nfor _ in range(2):\n    (x @ w).sum().backward()\n    {update}"
    finding = finding_of(shell, cell)
    assert "w.grad" in finding["mutation"]["site"]["code"]
    assert finding["fixes"] == []
    assert "`.requires_grad_()`" in str(last_report())


@pytest.mark.parametrize(
    "lines",
    [
        "loss = earlier.sum()",
        "loss = torch.tensor(0.0)",
        "with torch.no_grad():\n    target = net(x)\nloss = F.mse_loss(earlier, target)",
        "target = y + net(x).detach()\nloss = F.mse_loss(earlier, target)",
        "shown = net(x).sum().item()\nloss = torch.tensor(1.0 if shown > 0 else 2.0)",
        "stats = {'loss': earlier.sum(), 'shown': net(x).sum().item()}\nloss = stats['loss']",
    ],
)
def test_a_cut_that_was_not_observed_is_put_on_no_line(shell, lines):
    finding = finding_of(shell, f"{LOGGING}{lines}\nloss.backward()", setup="earlier = net(x).detach()")
    assert finding["mutation"]["site"] is None
    assert_reads(
        message_of(last_report()).headline,
        """`loss` has no gradient, and the line that causes this was not observed""",
    )


@pytest.mark.parametrize("wanted", ["x", "h"])
def test_a_cut_between_a_result_and_what_it_is_differentiated_by(shell, wanted):
    cell = f"""h = x.requires_grad_() * 2
scale = teacher(y @ x[:2].detach()).sum().item()
copy = h.detach()  # <- cut
torch.autograd.grad(net(copy).sum(), {wanted})"""
    finding = finding_of(shell, cell)
    assert finding["tensor"]["label"] == wanted
    assert finding["mutation"]["site"]["code"].endswith("# <- cut")
    assert finding["fixes"][0]["edits"][0]["new"] == "copy = h  # <- cut"


def test_a_leaf_that_was_made_of_a_view(shell):
    cell = "points = torch.rand(6).view(2, 3).requires_grad_()\nout = net(points.detach())\n"
    assert finding_of(shell, cell + "torch.autograd.grad(out.sum(), points)")["mutation"]["site"]["line"] == 3


def test_a_slice_that_the_forward_pass_never_used(shell):
    finding = finding_of(
        shell, "out = net(x.requires_grad_()).sum()\ncolumn = x[:, 0]\ntorch.autograd.grad(out, column)"
    )
    assert (finding["mutation"]["site"], finding["consumer"]["site"]["code"]) == (None, "column = x[:, 0]")


def test_the_error_of_an_unchecked_cell(shell):
    run_cells(shell, SETUP, "net(x).detach().sum().backward()")
    shell.run_cell("%autograd_check last")
    assert last_report().to_dict()["findings"][0]["mutation"]["site"] is None
    assert "%%autograd_check" in str(last_report())


def test_the_picture_and_the_saved_report(tmp_path):
    model = mlp()
    with failing(NO_GRAPH) as run:
        loss = model(torch.randn(2, 3)).detach().sum()
        loss.backward()
    for shown in ("weight", "cuts the graph", "no gradient", "loss"):
        assert shown in run.report.to_dot()
    run.report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").to_html() == run.report.to_html()


def test_the_picture_leads_to_the_tensor_that_is_asked_for():
    model, points = mlp(), leaf(2, 3)
    with failing("used in the graph") as run:
        torch.autograd.grad((model(points).detach() + model(torch.ones(3))).sum(), points)
    assert "points [2, 3]" in run.report.to_dot()


def test_a_detached_tensor_keeps_no_graph_alive():
    with check():
        saved = leaf(3).exp()
        memory = weakref.ref(saved.untyped_storage())
        kept = (saved * saved).detach()
        del saved
        gc.collect()
        assert memory() is None
    assert not kept.requires_grad


def test_cut_tensors_and_parameters_can_still_be_swapped():
    model = mlp()
    with check():
        out = model(torch.randn(2, 3)).detach()
        torch.utils.swap_tensors(out, torch.zeros(2, 1))
        torch.utils.swap_tensors(model[0].weight, torch.nn.Parameter(torch.ones(4, 3)))
    assert (out.sum(), model[0].weight.sum()) == (0, 12)
