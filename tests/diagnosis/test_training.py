"""What learned from what: the rows of a report, the all-clear, and the notes that follow from the record."""

import gc
import json
import textwrap
import weakref

import pytest
import torch
from snapshots import assert_reads
from support import IMPORTS, applied, first_fix, mlp, run_cells

from inplace_magic import Report, check, last_report

SETUP = """
import copy
body, head, critic = nn.Linear(3, 4), nn.Linear(4, 1), nn.Linear(4, 1)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
x = torch.randn(5, 3)
"""
LOSS = "loss = head(body(x)).square().mean()"
FITTED = "loss = F.mse_loss(head(body(x)), x[:, :1])"
STEP = "opt.zero_grad()\nloss.backward()\nopt.step()"


def loop(*parts, passes=4):
    body = "\n".join(textwrap.dedent(part).strip("\n") for part in parts)
    return f"for i in range({passes}):\n" + textwrap.indent(body, "    ")


def checked(shell, cell, setup=""):
    assert run_cells(shell, IMPORTS + SETUP + textwrap.dedent(setup), f"%%autograd_check --text\n{cell}") is None
    report = last_report().to_dict()
    assert (report["outcome"], report["incomplete"]) == ("clean", False)
    return report


def rows_of(report):
    rows = {name: row for row in report["training"] for name in row["parameters"]}
    assert len(rows) == sum(len(row["parameters"]) for row in report["training"]), "a parameter is in two rows"
    return rows


def story(report, name):
    row = rows_of(report)[name]
    return row["status"], row["optimizer"], row["loss_names"], row["updates"]


def text():
    return " ".join(str(last_report()).split())


GAN = loop(
    """
    fake = body(x)
    critic_opt.zero_grad()
    critic_loss = critic(fake.detach()).mean()
    critic_loss.backward()
    critic_opt.step()
    opt.zero_grad()
    loss = -critic(fake).mean()
    loss.backward()
    opt.step()
    """
)
LEARNS = ("learned", "opt", ["loss"], 4)
SCALED = "opt.zero_grad()\nscaler.scale(loss).backward()\nscaler.step(opt)\nscaler.update()"
SCALER = "scaler = torch.amp.GradScaler('cpu')\n"
FUSED = "opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1, fused=True)\n"
BY_HAND = "loss.backward()\nfor p in [*body.parameters(), *head.parameters()]:\n    {}\n    p.grad{}"
UPDATED = ("updated", None, ["loss"], 4)

# For each: the setup, the cell, and the story of `body.weight`.
STORIES = {
    "plain": ("", loop(LOSS, STEP), LEARNS),
    "a GAN": ("", GAN, LEARNS),
    "zeros": ("", loop(LOSS, "opt.zero_grad(set_to_none=False)\nloss.backward()\nopt.step()"), LEARNS),
    "clipping": ("", loop(LOSS, "loss.backward()\nnn.utils.clip_grad_norm_(body.parameters(), 1)\nopt.step()"), LEARNS),
    "fused": (FUSED, loop(LOSS, STEP), LEARNS),
    "a scaler": (SCALER, loop(LOSS, SCALED), ("learned", "opt", ["scaler.scale(loss)"], 4)),
    "accumulation": (
        "",
        loop(LOSS, "loss.backward()\nif i % 2:\n    opt.step()\n    opt.zero_grad()"),
        ("learned", "opt", ["loss"], 2),
    ),
    "two losses": (
        "",
        loop(LOSS, "opt.zero_grad()\nloss.backward()\nsize = body(x).norm()\nsize.backward()\nopt.step()"),
        ("learned", "opt", ["loss", "size"], 4),
    ),
    "a loss that is cleared by hand": (
        "",
        loop(
            "size = body(x).norm()\nsize.backward()\nfor p in body.parameters():\n    p.grad.data.zero_()",
            LOSS,
            "loss.backward()\nopt.step()\nopt.zero_grad()",
        ),
        LEARNS,
    ),
    "a closure": (
        "def closure():\n    opt.zero_grad()\n    " + LOSS + "\n    loss.backward()\n    return loss",
        loop("opt.step(closure)"),
        LEARNS,
    ),
    "a helper": (
        "def update(optimizer, value):\n    optimizer.zero_grad()\n    value.backward()\n    optimizer.step()",
        loop(LOSS, "update(opt, loss)"),
        LEARNS,
    ),
    "a reentrant checkpoint": (
        "from torch.utils.checkpoint import checkpoint\nx.requires_grad_()",
        loop("loss = head(checkpoint(body, x, use_reentrant=True)).sum()", STEP),
        LEARNS,
    ),
    "a step in a hook": (
        "opt = torch.optim.SGD([body.weight], lr=0.1)\nhead.eval()\n"
        "def step(_):\n    opt.step()\n    opt.zero_grad()\n"
        "body.weight.register_post_accumulate_grad_hook(step)",
        loop(LOSS, "loss.backward()"),
        LEARNS,
    ),
    "by hand": ("del opt", loop(LOSS, BY_HAND.format("p.data -= 0.1 * p.grad", ".zero_()")), UPDATED),
    "by assignment": ("del opt", loop(LOSS, BY_HAND.format("p.data = p.data - 0.1 * p.grad", " = None")), UPDATED),
    "frozen": ("body.requires_grad_(False)", loop(LOSS, STEP), ("frozen", "opt", [], 0)),
    "frozen between others": (
        "body.requires_grad_(False)\nx.requires_grad_()\nopt = torch.optim.SGD(head.parameters(), lr=0.1)",
        loop(LOSS, STEP),
        ("frozen", None, [], 0),
    ),
    "no_grad": (
        "",
        loop("with torch.no_grad():\n    h = body(x)\nloss = head(h).sum()", STEP),
        ("grad_off", "opt", [], 0),
    ),
    "detached": (
        "opt = torch.optim.SGD(head.parameters(), lr=0.1)",
        loop("loss = head(body(x).detach()).sum()", STEP),
        ("cut", None, [], 0),
    ),
    "left out by inputs": (
        "",
        loop(LOSS, "opt.zero_grad()\nloss.backward(inputs=[head.weight])\nopt.step()"),
        ("no_gradient", "opt", [], 0),
    ),
    "in no optimizer": (
        "opt = torch.optim.SGD(head.parameters(), lr=0.1)",
        loop(LOSS, STEP),
        ("no_optimizer", None, [], 0),
    ),
    "in no optimizer, from a later pass": (
        "opt = torch.optim.SGD(head.parameters(), lr=0.1)",
        loop("loss = head(body(x) if i else torch.ones(4)).sum()", STEP),
        ("no_optimizer", None, [], 0),
    ),
    "frozen, and loaded at the end": (
        "body.requires_grad_(False)",
        loop(LOSS, STEP) + "\nbody.load_state_dict(body.state_dict())",
        ("frozen", "opt", [], 0),
    ),
    "a moving average": (
        "body.requires_grad_(False)",
        loop(LOSS, STEP, "body.weight.mul_(0.9)"),
        ("updated", "opt", [], 0),
    ),
    "two losses through one line": (
        "",
        loop(
            "loss, other = body(x).sum(), critic.weight.sum()",
            "for value, optimizer in ((other, critic_opt), (loss, opt)):\n    value.backward()\n    optimizer.step()",
        ),
        LEARNS,
    ),
    "zero at most steps": ("", loop("loss = head(body(x)).sum() * (i == 2)", STEP), LEARNS),
    "a rate of zero": ("opt.param_groups[0]['lr'] = 0", loop(LOSS, STEP), ("zero_rate", "opt", ["loss"], 4)),
    "fused steps that overflow": (
        SCALER + FUSED,
        loop("loss = head(body(x)).sum() * (1e38 if i < 3 else 1e-3)", SCALED),
        ("learned", "opt", ["scaler.scale(loss)"], 1),
    ),
    "no step": ("", f"{LOSS}\nloss.backward()", ("not_stepped", "opt", [], 0)),
    "weight zero": ("", loop("loss = 0 * head(body(x)).sum()", STEP), ("zero_gradient", "opt", ["loss"], 4)),
}


@pytest.mark.parametrize("name", STORIES)
def test_the_story_of_a_parameter(shell, name):
    setup, cell, expected = STORIES[name]
    report = checked(shell, cell, setup)
    assert story(report, "body.weight") == expected
    assert report["notes"] == []


def test_a_spill_that_is_cleared_is_no_loss_of_the_critics(shell):
    report = checked(shell, GAN)
    assert story(report, "critic.weight") == ("learned", "critic_opt", ["critic_loss"], 4)
    assert [site["code"] for site in rows_of(report)["critic.weight"]["losses"]] == ["critic_loss.backward()"]


@pytest.mark.parametrize(("setup", "step"), [("", STEP), (SCALER, SCALED), (SCALER + FUSED, SCALED)])
def test_the_norm_is_that_of_the_gradient_which_the_step_used(shell, setup, step):
    row = rows_of(checked(shell, loop(LOSS, step), setup))["body.weight"]
    gradients = [shell.ev(f"{name}.grad") for name in row["parameters"]]
    assert row["gradient_norms"] == pytest.approx([float(each.norm()) for each in gradients])
    assert row["gradient_norm"] == pytest.approx(float(torch.cat([each.flatten() for each in gradients]).norm()))


def test_a_plain_tensor_that_is_updated_by_hand(shell):
    cell = loop("loss = (x @ w).square().sum()\nloss.backward()\nwith torch.no_grad():\n    w -= 0.01 * w.grad")
    report = checked(shell, cell, "w = torch.ones(3, requires_grad=True)\nx.requires_grad_()")
    assert list(rows_of(report)) == ["w"]
    assert story(report, "w") == UPDATED


def test_a_compiled_step_counts_as_an_update(shell):
    cell = loop(LOSS, "opt.zero_grad()\nloss.backward()\nstep()")
    report = checked(shell, cell, "step = torch.compile(opt.step, backend='eager')")
    assert report["notes"] == []
    assert rows_of(report)["body.weight"]["updates"] == 4


def test_the_all_clear_says_what_trained_and_what_did_not(shell):
    cell = loop("with torch.no_grad():\n    h = body(x)\nloss = (head(h) - critic(h)).square().sum()", STEP)
    checked(shell, cell, "critic.requires_grad_(False)")
    assert_reads(
        text(),
        """\
autograd_check: OK, no overwritten values in 4 backward passes. Trained: `head` (4 steps of `opt` on
`loss`). Not trained (fine if you meant that): `body` (ran under `no_grad` on line N); `critic`
(frozen).""",
    )


def test_the_all_clear_says_that_nothing_trained(shell):
    checked(shell, f"{LOSS}\nloss.backward()")
    assert_reads(
        text(),
        """\
autograd_check: OK, no overwritten values in 1 backward pass. No optimizer stepped, so nothing was
trained.""",
    )


def test_a_model_that_is_gone_has_its_rows_and_is_not_kept(tmp_path):
    def train():
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        (model(torch.randn(2, 3)).sum() * torch.inf).backward()
        optimizer.step()
        return weakref.ref(model[0].weight)

    with check() as run:
        weight = train()
        gc.collect()
        assert weight() is None
    (row,) = json.loads(json.dumps(run.report.to_dict(), allow_nan=False))["training"]
    assert row["parameters"] == ["model.0.weight", "model.0.bias", "model.2.weight", "model.2.bias"]
    run.report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").to_dict() == run.report.to_dict()


HOLDER = """
class Net(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.hidden, self.out = container([nn.Linear(3, 3), nn.Linear(3, 3)]), nn.Linear(3, 1)
    def forward(self, x):
        return self.out(self.hidden[1](self.hidden[0](x)))
net = {}
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""
NET = loop("loss = net(x).sum()", STEP)
ONLY_BODY = "opt = torch.optim.SGD(body.parameters(), lr=0.1)\n"
ONLY_HEAD = "opt = torch.optim.SGD(head.parameters(), lr=0.1)\n"

# For each: the setup, the cell, and the note's kind, cause and layers.
BROKEN = {
    "a plain list": (HOLDER.format("Net(list)"), NET, ("not_optimized", "unregistered", ["net.hidden"])),
    "a plain dict, within a model": (
        HOLDER.format("nn.Sequential(Net(lambda layers: dict(enumerate(layers))))"),
        NET,
        ("not_optimized", "unregistered", ["net.0.hidden"]),
    ),
    "a new head": (ONLY_BODY, loop(FITTED, STEP), ("not_optimized", "left_out", ["head"])),
    "unfrozen first": (
        ONLY_HEAD + "body.requires_grad_(False)",
        "body.requires_grad_(True)\n" + loop(LOSS, STEP),
        ("not_optimized", "left_out", ["body"]),
    ),
    "unfrozen later": (
        ONLY_HEAD + "body.requires_grad_(False)",
        loop("body.requires_grad_(i > 1)", LOSS, STEP),
        ("not_optimized", "left_out", ["body"]),
    ),
    "no brackets": ("", loop(LOSS, STEP.removesuffix("()")), ("discarded_gradient", None, ["body", "head"])),
    "no step, with weights that are clamped": (
        "",
        loop(LOSS, "opt.zero_grad()\nloss.backward()\nbody.weight.data.clamp_(-1, 1)"),
        ("discarded_gradient", None, ["body", "head"]),
    ),
    "the second model of a loop": (
        HOLDER.format("Net(nn.ModuleList)"),
        "for container in (nn.ModuleList, list):\n"
        + textwrap.indent(f"net = Net(container)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)\n{NET}", "    "),
        ("not_optimized", "unregistered", ["net.hidden[0]", "net.hidden[1]"]),
    ),
    "no step, with clipping": (
        "",
        loop(LOSS, "body.zero_grad()\nhead.zero_grad()\nloss.backward()\nnn.utils.clip_grad_norm_(body.weight, 1)"),
        ("discarded_gradient", None, ["body", "head"]),
    ),
    "cleared while accumulating": (
        "",
        loop(LOSS, "opt.zero_grad()\nloss.backward()\nif i % 3 == 2:\n    opt.step()", passes=9),
        ("discarded_gradient", None, ["body", "head"]),
    ),
    "the first of two losses": (
        "",
        loop("body(x).norm().backward()", LOSS, STEP),
        ("discarded_gradient", None, ["body"]),
    ),
    "round": ("", loop("loss = head(body(x).round()).sum()", STEP), ("no_gradient", "zero", ["body"])),
    "sign of a weight": (
        "",
        loop("loss = F.linear(body(x), head.weight.sign(), head.bias).sum()", STEP),
        ("no_gradient", "zero", ["head.weight"]),
    ),
    "spikes": ("", loop("loss = head((body(x) > 0).float()).sum()", STEP), ("no_gradient", "cut", [])),
    "the optimizer has the target network": (
        "opt = torch.optim.SGD(critic.parameters(), lr=0.1)\ndel critic_opt",
        loop("with torch.no_grad():\n    y = critic(torch.ones(4))\nloss = F.mse_loss(head(torch.ones(4)), y)", STEP),
        ("no_gradient", "other_parameters", []),
    ),
}

MEANT = {
    "a scoring network in eval mode": (ONLY_BODY + "head.eval()", loop(FITTED, STEP)),
    "a scoring network that was loaded": (ONLY_BODY + "head.load_state_dict(critic.state_dict())", loop(FITTED, STEP)),
    "a network that scores the data too": (
        ONLY_BODY,
        loop("loss = F.mse_loss(head(body(x)), head(torch.ones(5, 4)))", STEP),
    ),
    "a critic whose optimizer rests": (ONLY_BODY, loop(FITTED.replace("head", "critic"), STEP)),
    "a fixed critic": (ONLY_BODY, loop("loss = -head(body(x)).mean()", STEP)),
    "a hook on a result": ("", loop("h = body(x)\nh.register_hook(print)\nopt.zero_grad()\nhead(h).sum().backward()")),
    "a hook on a weight": ("body.weight.register_hook(print)", loop(LOSS, "opt.zero_grad()\nloss.backward()")),
    "a model in eval mode": ("body.eval()\nhead.eval()", loop(LOSS, "opt.zero_grad()\nloss.backward()")),
    "a teacher": (ONLY_BODY + "teacher = nn.Linear(3, 4)", loop("loss = F.mse_loss(body(x), teacher(x))", STEP)),
    "a teacher that is kept in a list": (HOLDER.format("Net(lambda layers: [each.eval() for each in layers])"), NET),
    "only the biases": ("opt = torch.optim.SGD([body.bias, head.bias], lr=0.1)", loop(FITTED, STEP)),
    "an adapter beside a layer that is not frozen": (
        "adapter = nn.Linear(3, 4)\nopt = torch.optim.SGD(adapter.parameters(), lr=0.1)",
        loop(FITTED.replace("body(x)", "body(x) + adapter(x)"), STEP),
    ),
    "an optimized input": (
        "x.requires_grad_()\nopt = torch.optim.SGD([x], lr=0.1)",
        loop(LOSS, STEP),
    ),
    "an attack": (
        "",
        loop("x = x.detach().requires_grad_()", LOSS, "opt.zero_grad()\nloss.backward()\nx = x + x.grad.sign()"),
    ),
    "gradients that are collected": (
        "",
        loop(LOSS, "opt.zero_grad()\nloss.backward()\nfisher = [p.grad**2 for p in body.parameters()]"),
    ),
    "gradients that a hook collects": (
        "seen = []\nhead.register_full_backward_hook(lambda layer, given, taken: seen.append(taken))",
        loop(LOSS, "opt.zero_grad()\nloss.backward()"),
    ),
    "steps that start late": ("", loop(LOSS, "opt.zero_grad()\nloss.backward()\nif i > 4:\n    opt.step()", passes=8)),
    "a timing loop": ("", loop(LOSS, "opt.zero_grad()\nloss.backward()") + "\n" + loop(LOSS, STEP)),
    "straight through": ("", loop("h = body(x)\nloss = head(h + (h.round() - h).detach()).sum()", STEP)),
    "a second way past round": ("", loop("h = body(x)\nloss = head(h.round()).sum() + 0 * h.sum()", STEP)),
    "a weight that starts at zero": ("nn.init.zeros_(head.weight)", f"{LOSS}\n{STEP}"),
    "a warm-up": ("", loop("h = body(x)\nif i < 100:\n    h = h.detach()\nloss = head(h).sum()", STEP)),
    "a warm-up on one line": ("", loop("h = body(x)\nloss = head(h.detach() if i < 100 else h).sum()", STEP)),
    "a detached term of weight zero": ("", loop("loss = head(torch.ones(4)) + 0.0 * body(x).detach().sum()", STEP)),
    "a term of weight zero behind a cut": ("", loop("loss = head.bias + 0 * head(body(x).detach()).sum()", STEP)),
    "a spare copy that diverges": (
        "spare = copy.deepcopy(body)\nspare_opt = torch.optim.SGD(spare.parameters(), lr=1e30)",
        loop("spare_opt.zero_grad()\nspare(x).square().sum().backward()\nspare_opt.step()") + "\n" + loop(LOSS, STEP),
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_what_cannot_be_meant(shell, name):
    setup, cell, expected = BROKEN[name]
    (note,) = checked(shell, cell, setup)["notes"]
    assert (note["kind"], note["cause"], sorted(note["parameters"]["layers"])) == expected
    assert text().startswith(f"note[{note['kind'].replace('_', '-')}]: ")


@pytest.mark.parametrize("name", MEANT)
def test_what_may_be_meant_is_only_a_fact(shell, name):
    setup, cell = MEANT[name]
    assert checked(shell, cell, setup)["notes"] == []


TWO_LOSSES = loop(
    """
    h = head(body(x)).expand(5, 4)
    loss, critic_loss = h.square().mean(), critic({}).mean()
    opt.zero_grad()
    loss.backward(retain_graph=True)
    {}
    critic_opt.zero_grad()
    critic_loss.backward({})
    {}
    critic_opt.step()
    """
)
STEPS_EARLY = TWO_LOSSES.format("h", "opt.step()", "", "")
OVERWRITES = loop("h = body(x).exp()\nh += 1\nloss = head(h).sum()", STEP)


def after_fixing(shell, broken, fixed):
    assert run_cells(shell, IMPORTS + SETUP, f"%%autograd_check --text\n{broken}")
    if callable(fixed):
        fixed = fixed(f"%%autograd_check --text\n{broken}").partition("\n")[2]
    shell.run_cell(f"%%autograd_check --text\n\n{fixed}", store_history=True).raise_error()
    return last_report().to_dict()


@pytest.mark.parametrize(
    ("broken", "fixed"),
    [
        (STEPS_EARLY, TWO_LOSSES.format("h", "", "inputs=list(critic.parameters())", "opt.step()")),
        (STEPS_EARLY, TWO_LOSSES.format("h.detach()", "opt.step()", "", "")),
        (STEPS_EARLY, lambda cell: applied(first_fix()["edits"], cell)),
        (OVERWRITES, OVERWRITES.replace("h += 1", "h = h + 1")),
    ],
)
def test_the_next_run_proves_a_fix(shell, broken, fixed):
    report = after_fixing(shell, broken, fixed)
    assert (report["notes"], report["trains_as_before"]) == ([], True)
    assert last_report().to_dict()["trains_as_before"]
    assert_reads(text().rpartition(". ")[2], """The same layers learn from the same losses as before the fix.""")


@pytest.mark.parametrize(
    ("broken", "fixed", "expected"),
    [
        (STEPS_EARLY, TWO_LOSSES.format("h", "", "", "opt.step()"), ("gained", "critic_loss", ["body", "head"])),
        (OVERWRITES, OVERWRITES.replace("h += 1", "h = h.detach() + 1"), ("lost", "loss", ["body"])),
        (
            STEPS_EARLY,
            TWO_LOSSES.format("h.detach()", "", "", "").replace("loss.backward(retain_graph=True)", ""),
            ("lost", "loss", ["body", "head"]),
        ),
    ],
)
def test_the_next_run_shows_what_a_fix_has_changed(shell, broken, fixed, expected):
    report = after_fixing(shell, broken, fixed)
    (note,) = report["notes"]
    assert note["kind"] == "changed_training"
    assert (note["cause"], note["loss"], note["parameters"]["layers"]) == expected
    assert not report["trains_as_before"]


@pytest.mark.parametrize(
    "fixed",
    [
        "body.requires_grad_(False)\n" + OVERWRITES,
        OVERWRITES.replace("loss.backward()", "loss.backward(retain_graph=True); loss.backward()"),
    ],
)
def test_the_next_run_does_not_vouch_for_a_frozen_layer_or_a_doubled_loss(shell, fixed):
    assert not after_fixing(shell, OVERWRITES, fixed.replace("h += 1", "h = h + 1"))["trains_as_before"]


def test_a_change_that_the_applied_fix_announced_is_no_news(shell):
    broken = "h = torch.zeros(5, 4)\n" + loop(
        "h = body(x) + head(h)\nloss = h.sum()\nopt.zero_grad()\nloss.backward(retain_graph=True)\nopt.step()"
    )

    def fix(cell):
        assert first_fix()["grade"] == "changes"
        return applied(first_fix()["edits"], cell)

    report = after_fixing(shell, broken, fix)
    assert (report["notes"], report["trains_as_before"]) == ([], False)


def test_other_parameters_are_not_compared(shell):
    assert run_cells(shell, IMPORTS + SETUP, f"%%autograd_check --text\n{STEPS_EARLY}")
    report = checked(shell, TWO_LOSSES.format("h", "", "", "opt.step()"))
    assert (report["notes"], report["trains_as_before"]) == ([], False)
