"""Training that raises nothing. Where it cannot be working, the line to look at ends in `# <- note`."""

import textwrap

import pytest
import torch
from snapshots import summary_of
from support import mlp, run_cells

from inplace_magic import Report, check, last_report

SETUP = """
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

model = nn.ModuleDict({"body": nn.Linear(3, 4), "head": nn.Linear(4, 1), "spare": nn.Linear(4, 1)})
body, head, spare = model.values()
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
x, y = torch.randn(5, 3), torch.randn(5, 1)
"""


def loop(forward, end="loss.backward()\noptimizer.step()", start="optimizer.zero_grad()"):
    body = "\n".join(textwrap.dedent(part).strip("\n") for part in (start, forward, end))
    return "for step in range(4):\n" + textwrap.indent(body, "    ")


PLAIN = "loss = F.mse_loss(head(body(x)), y)"
MARKED_STEP = "loss.backward()\noptimizer.step()  # <- note"

# For each, the cause and the cell.
BROKEN = {
    "detach": ("cut", loop("h = body(x).detach()  # <- note\nloss = head(h).sum()")),
    "data": ("cut", loop("loss = F.linear(body(x), head.weight.data).sum()  # <- note")),
    "NumPy": (
        "cut",
        loop("array = body(x).detach().numpy()  # <- note\nloss = head(torch.from_numpy(array * 2)).sum()"),
    ),
    "a term as a number": (
        "cut",
        loop(f"{PLAIN}\nextra = spare(body(x)).sum().item()  # <- note\nloss = loss + extra / 2"),
    ),
    "item": ("cut", loop(f"{PLAIN}\nloss = torch.tensor(loss.item(), requires_grad=True)  # <- note")),
    "requires_grad": ("cut", loop("loss = head(body(x)).detach().sum()  # <- note\nloss.requires_grad = True")),
    "Variable": ("cut", loop(f"{PLAIN}\nloss = Variable(loss, requires_grad=True)  # <- note")),
    "a generator's loss": (
        "cut",
        "critic, maker = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (head, body))\n"
        + loop(
            """
            fake = body(x)
            head(fake.detach()).sum().backward()
            critic.step()
            score = head(fake.detach())  # <- note
            """,
            end="(-score.sum()).backward()\nmaker.step()",
            start="model.zero_grad()",
        ),
    ),
    "the loss after its optimizer's zero_grad": (
        "cut",
        "critic, maker = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (head, body))\n"
        + loop(
            """
            fake = body(x)
            head(fake.data).sum().backward()  # <- note
            critic.zero_grad()
            head(fake.detach()).sum().backward()
            """,
            end="maker.step()\ncritic.step()",
            start="maker.zero_grad()",
        ),
    ),
    "a generator under no_grad": (
        "cut",
        "critic, maker = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (head, body))\n"
        + loop(
            """
            with torch.no_grad():
                fake = body(x)  # <- note
            head(fake).sum().backward()
            critic.step()
            """,
            end="(-head(fake).sum()).backward()\nmaker.step()",
            start="model.zero_grad()",
        ),
    ),
    "a sample for a decoder": (
        "cut",
        loop("code = torch.distributions.Normal(body(x), 1).sample()  # <- note\nloss = head(code).sum()"),
    ),
    "a sample for a critic": (
        "cut",
        "optimizer = torch.optim.SGD(body.parameters(), lr=0.1)\n"
        + loop("action = torch.distributions.Normal(body(x), 1).sample()  # <- note\nloss = head(action).sum()"),
    ),
    "an index": ("cut", loop("codes = body(x).argmax(1)  # <- note\nloss = head(torch.eye(4)[codes]).sum()")),
    "a threshold, and nothing else": (
        "cut",
        loop("guess = head(body(x)) > 0  # <- note\nloss = guess.float().sum().requires_grad_()"),
    ),
    "requires_grad after no_grad": (
        "cut",
        loop("with torch.no_grad():\n    loss = head(body(x)).sum()  # <- note\nloss.requires_grad = True"),
    ),
    "requires_grad on a frozen model": (
        "cut",
        "model.requires_grad_(False)\n" + loop("loss = head(body(x)).sum()  # <- note\nloss.requires_grad = True"),
    ),
    "zero_grad": ("cleared", loop(PLAIN, "loss.backward()\noptimizer.zero_grad()  # <- note\noptimizer.step()", "")),
    "the model's zero_grad": (
        "cleared",
        loop(PLAIN, "loss.backward()\nmodel.zero_grad()  # <- note\noptimizer.step()", ""),
    ),
    "zeros": ("cleared", loop(PLAIN, "loss.backward()\noptimizer.zero_grad(False)  # <- note\noptimizer.step()", "")),
    "the step first": ("cleared", loop(PLAIN, "optimizer.step()\nloss.backward()", "optimizer.zero_grad()  # <- note")),
    "an earlier model": (
        "other_parameters",
        "body, head = nn.Linear(3, 4), nn.Linear(4, 1)\n" + loop(PLAIN, MARKED_STEP),
    ),
    "a new head behind no_grad": (
        "other_parameters",
        "head = model['head'] = nn.Linear(4, 1)\n"
        + loop("with torch.no_grad():\n    h = body(x)\nloss = head(h).sum()", MARKED_STEP),
    ),
    "a new head on a frozen model": (
        "other_parameters",
        "model.requires_grad_(False)\nhead = model['head'] = nn.Linear(4, 1)\n" + loop(PLAIN, MARKED_STEP),
    ),
    "a new head": ("replaced", "head = model['head'] = nn.Linear(4, 1)\n" + loop(PLAIN, MARKED_STEP)),
}

MEANT = {
    "a head that never runs": loop(PLAIN),
    "frozen": "body.requires_grad_(False)\n" + loop(PLAIN),
    "frozen and detached": "body.requires_grad_(False)\n" + loop("loss = head(body(x).detach()).sum()"),
    "no_grad": loop("with torch.no_grad():\n    h = body(x)\nloss = head(h).sum()"),
    "no_grad, with an optimizer of its own": (
        "optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (body, head)]\n"
        + loop(
            "with torch.no_grad():\n    h = body(x)\nloss = head(h).sum()",
            "loss.backward()\nfor each in optimizers:\n    each.step()",
        )
    ),
    "soft targets by hand": loop("loss = -(spare(body(x)).detach().softmax(0) * head(body(x)).log_softmax(0)).sum()"),
    "a cut for some steps": loop("h = body(x)\nloss = head(h.detach() if step < 3 else h).sum()"),
    "a cut until the last step is over": loop("loss = head(body(x).detach()).sum()") + f"\n{PLAIN}\nloss.backward()",
    "accumulation": loop(PLAIN, "loss.backward()\nif step % 2:\n    optimizer.step()\n    optimizer.zero_grad()", ""),
    "a step before training": "optimizer.zero_grad()\noptimizer.step()\n" + loop(PLAIN),
    "skipped steps": "scaler = torch.amp.GradScaler('cpu', init_scale=3e38)\n"
    + loop(PLAIN, "scaler.scale(loss * 1e9).backward()\nscaler.step(optimizer)\nscaler.update()"),
    "a head that is only logged": loop(f"shown = spare(body(x)).mean().item()\n{PLAIN}\nprint(shown, loss.item())"),
    "a head that gives a target": loop("loss = F.mse_loss(head(body(x)), spare(body(x)).detach())"),
    "a target that comes first": loop("loss = F.mse_loss(spare(body(x)).detach(), head(body(x)))"),
    "a target in a loss by hand": loop("loss = (head(body(x)) - spare(body(x)).detach()).square().mean()"),
    "a teacher in eval mode": "spare.eval()\n" + loop("loss = (head(body(x)) * spare(body(x)).detach()).sum()"),
    "a head that gives a mask": loop("loss = (head(body(x)) * (spare(body(x)) > 0)).sum()"),
    "a codebook that is made anew": loop(
        "code = spare(body(x)).detach()\nspare.weight, spare.bias = (nn.Parameter(p * 1) for p in spare.parameters())\n"
        "loss = (head(body(x)) * code).sum()"
    ),
    "a codebook that is made anew after the step": loop(
        "loss = (head(body(x)) * spare(body(x)).detach()).sum()",
        "loss.backward()\noptimizer.step()\n"
        "spare.weight, spare.bias = (nn.Parameter(p * 1) for p in spare.parameters())",
    ),
    "a sample under no_grad": loop(
        "with torch.no_grad():\n    code = torch.distributions.Normal(body(x), 1).sample()\nloss = head(code).sum()"
    ),
    "master weights whose gradients are refilled": (
        "masters = [p.detach().clone().requires_grad_() for p in head.parameters()]\n"
        "for m in masters:\n    m.grad = torch.zeros_like(m)\n"
        "optimizer = torch.optim.SGD(masters, lr=0.1)\n"
        + loop(
            f"{PLAIN}\nloss.backward()\nfor m, p in zip(masters, head.parameters()):\n    m.grad.data.copy_(p.grad)",
            end="optimizer.step()",
            start="model.zero_grad()",
        )
    ),
    "a critic that has not started": (
        "critic, maker = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (head, body))\n"
        + loop(PLAIN, "loss.backward()\nmaker.step()\ncritic.zero_grad()\ncritic.step()", "maker.zero_grad()")
    ),
    "an optimizer that only drives a schedule": (
        "optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)\n" + loop(PLAIN)
    ),
    "a layer that is dropped": (
        "model['norm'] = nn.LayerNorm(4)\n"
        "optimizer = torch.optim.SGD([*model.norm.parameters(), *head.parameters()], lr=0.1)\n"
        "del model['norm']\n" + loop(PLAIN)
    ),
    "a sweep whose last model diverges": """
def train(lr):
    layer = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=lr)
    for _ in range(20):
        optimizer.zero_grad()
        F.mse_loss(layer(x), y).backward()
        optimizer.step()
for lr in (0.01, 1e9):
    train(lr)
""",
    "a moving average through data": loop(
        "loss = (head(body(x)) * spare(body(x)).detach()).sum()",
        "loss.backward()\noptimizer.step()\nfor old, new in zip(spare.parameters(), head.parameters()):\n"
        "    old.data.lerp_(new.data, 0.1)",
    ),
    "a moving average by assignment": loop(
        "loss = (head(body(x)) * spare(body(x)).detach()).sum()",
        "loss.backward()\noptimizer.step()\nfor old, new in zip(spare.parameters(), head.parameters()):\n"
        "    old.data = 0.9 * old.data + 0.1 * new.data",
    ),
    "a copy at the end": loop("loss = (head(body(x)) * spare(body(x)).detach()).sum()")
    + "\nspare.load_state_dict(head.state_dict())",
    "a backward in two parts": loop(
        "h = body(x)\ncut = h.detach().requires_grad_()\nhead(cut).sum().backward()",
        "h.backward(cut.grad)\noptimizer.step()",
    ),
    "gradients that are put back": loop(
        PLAIN,
        """
        loss.backward()
        kept = [p.grad.clone() for p in head.parameters()]
        optimizer.zero_grad(set_to_none=False)
        for p, gradient in zip(head.parameters(), kept):
            p.grad.data.copy_(gradient)
        optimizer.step()
        """,
    ),
    "a body that is left out of the optimizer": (
        "optimizer = torch.optim.SGD([*head.parameters(), *spare.parameters()], lr=0.1)\n" + loop(PLAIN)
    ),
    "an optimizer for each head": (
        "optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (spare, head)]\n"
        + loop(PLAIN, "loss.backward()\nfor each in optimizers:\n    each.step()", "model.zero_grad()")
    ),
    "a closure": """
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(head(body(x)), y)
    loss.backward()
    return loss
optimizer.step(closure)
""",
    "master weights": "masters = [p.detach().clone().requires_grad_() for p in head.parameters()]\n"
    "optimizer = torch.optim.SGD(masters, lr=0.1)\n"
    + loop(
        PLAIN, "loss.backward()\nfor m, p in zip(masters, head.parameters()):\n    m.grad = p.grad\noptimizer.step()"
    ),
    "a new model for each fold": "for fold in range(5):\n"
    + textwrap.indent(
        "body, head = nn.Linear(3, 4), nn.Linear(4, 1)\n"
        "optimizer = torch.optim.SGD([*body.parameters(), *head.parameters(), *spare.parameters()], lr=0.1)\n"
        + loop(PLAIN),
        "    ",
    ),
}


def notes_of(shell, cell, flags="", earlier=""):
    assert run_cells(shell, SETUP + earlier, f"%%autograd_check --text {flags}\n{cell}") is None
    report = last_report().to_dict()
    assert (report["outcome"], report["incomplete"]) == ("clean", False)
    return report["notes"]


@pytest.mark.parametrize("name", BROKEN)
def test_training_that_cannot_be_working(shell, name):
    cause, cell = BROKEN[name]
    (note,) = notes_of(shell, cell, flags="--strict")
    assert (note["kind"], note["cause"]) == ("no_gradient", cause)
    assert note["site"]["code"].endswith("# <- note")
    assert str(last_report()).startswith("note[no-gradient]: ")


@pytest.mark.parametrize("name", MEANT)
def test_what_is_meant_gets_no_note(shell, name):
    assert notes_of(shell, MEANT[name]) == []


def test_only_the_parameters_that_never_learn_are_named(shell):
    cell = loop("h = body(x)\nloss = head(h).sum() * spare(h).detach().sum()")
    (note,) = notes_of(shell, cell)
    assert note["parameters"] == note["cuts"][0]["behind"]
    assert (note["parameters"]["names"], note["parameters"]["count"]) == (["spare.weight", "spare.bias"], 2)


def test_a_part_that_an_earlier_cell_trained_may_be_cut_off(shell):
    assert notes_of(shell, BROKEN["detach"][1], earlier=loop(PLAIN)) == []


@pytest.mark.parametrize(
    ("name", "earlier"),
    [("detach", f"{PLAIN}\nloss.backward()\noptimizer.step()"), ("item", loop(PLAIN)), ("zero_grad", loop(PLAIN))],
)
def test_earlier_steps_excuse_no_more_than_that(shell, name, earlier):
    cause, cell = BROKEN[name]
    assert [note["cause"] for note in notes_of(shell, cell, earlier=earlier)] == [cause]


@pytest.mark.parametrize(
    ("rebuild", "cause"),
    [
        ("body, head = nn.Linear(3, 4), nn.Linear(4, 1)", "other_parameters"),
        ("head = model['head'] = nn.Linear(4, 1)", "replaced"),
    ],
)
@pytest.mark.parametrize("cleared", ["optimizer", "head"])
def test_a_gradient_from_before_the_check_is_no_sign_of_learning(shell, rebuild, cause, cleared):
    cell = loop(PLAIN, f"loss.backward()\noptimizer.step()\n{cleared}.zero_grad()", start="")
    assert [note["cause"] for note in notes_of(shell, cell, earlier=f"{loop(PLAIN)}\n{rebuild}")] == [cause]


@pytest.mark.parametrize("name", MEANT)
def test_what_is_meant_gets_no_note_when_the_cell_runs_again(shell, name):
    assert notes_of(shell, MEANT[name], earlier=MEANT[name]) == []


def test_a_line_that_cuts_twice_is_shown_once(shell):
    cell = loop("loss = head(body(x).detach() + body(x + 1).data).sum()")
    assert len(notes_of(shell, cell)[0]["cuts"]) == 1


@pytest.mark.parametrize(
    ("name", "advice"), [("item", "`loss.requires_grad = True`"), ("detach", "`requires_grad_(False)`")]
)
def test_freezing_is_advised_only_where_something_else_learns(shell, name, advice):
    notes_of(shell, BROKEN[name][1])
    assert advice in " ".join(str(last_report()).split())


@pytest.mark.parametrize("update", ["optimizer.step()", "with torch.no_grad():\n    head.bias -= head.bias.grad"])
def test_parameters_that_end_as_nan(shell, update):
    cell = loop("loss = (head(body(x)) * 0).sqrt().sum()", f"loss.backward()\n{update}")
    assert [note["kind"] for note in notes_of(shell, cell)] == ["nan_parameters"]
    assert "`--nan`" in str(last_report())


def test_nan_that_is_undone_or_is_only_in_the_data(shell):
    cell = "best = copy.deepcopy(model.state_dict())\nx = (x * torch.nan).requires_grad_()\n"
    assert notes_of(shell, f"{cell}{loop(PLAIN)}\nmodel.load_state_dict(best)") == []


def train(spoil):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model[2](spoil(model[0](torch.randn(2, 3)))).sum().backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("spoil", "kind"), [(torch.detach, "no_gradient"), (lambda h: h * torch.nan, "nan_parameters")]
)
def test_a_model_that_is_gone_by_the_end(spoil, kind, capsys, tmp_path):
    with check() as run:
        train(spoil)
    assert [note["kind"] for note in run.report.to_dict()["notes"]] == [kind]
    assert capsys.readouterr().err == f"{run.report}\n"
    assert summary_of(run.report) is None
    run.report.save(tmp_path / "report.json")
    assert str(Report.load(tmp_path / "report.json")) == str(run.report)


def test_a_note_speaks_when_every_cell_is_checked(shell, capsys):
    run_cells(shell, SETUP, "%autograd_check on --text", BROKEN["detach"][1])
    assert "note[no-gradient]" in capsys.readouterr().out
