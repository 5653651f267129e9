"""The first fix is the edit that a person would make, and it holds up when run."""

import textwrap

import cures
import pytest
from snapshots import assert_reads
from support import IMPORTS

from inplace_magic import last_report

X = "w = torch.randn(3, 3, requires_grad=True)\nx = torch.randn(3, 3)\n"
GAN = """
G = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
D = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
opt_g, opt_d = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
x = torch.randn(5, 2)
"""


@pytest.fixture
def first_fix(shell):
    """Returns the lines that it adds, and whether the fixed code then learns what the forward pass implies."""

    def run(cell, setup=X):
        program = cures.Program(IMPORTS + textwrap.dedent(setup), "\n" + textwrap.dedent(cell).strip("\n"))
        fixed, (fix, *_) = cures.cured(shell, program)
        old = [line for edit in fix["edits"] for line in edit["old"].split("\n")]
        new = [line for edit in fix["edits"] for line in edit["new"].split("\n")]
        return [line.strip() for line in new if line not in old], cures.verdict(shell, fixed, program)

    return run


@pytest.mark.parametrize(
    ("write", "fixed"),
    [
        ("y -= x + 1  # é, kept", "y = y - (x + 1)  # é, kept"),
        ("y += 2 * x", "y = y + 2 * x"),
        ("y /= (x * x + 1)", "y = y / (x * x + 1)"),
        ("y **= 2", "y = y ** 2"),
        ("y.add_(1).clamp_( max = 2 )", "y = y.add(1).clamp( max = 2 )"),
        ("y = y.mul_(2).sin()", "y = y.mul(2).sin()"),
        ("torch.relu_(y)", "y = torch.relu(y)"),
        ("y = F.leaky_relu(y, 0.1, inplace=True)", "y = F.leaky_relu(y, 0.1)"),
        ("F.dropout(y, inplace=True, p=0.5)", "y = F.dropout(y, p=0.5)"),
        ("y[x > 0] = 0", "y = y.clone()"),
        ("y[:, 0] += 1", "y = y.clone()"),
        ("y.fill_diagonal_(0)", "y = y.clone()"),
        ("z = 1; y += z", "z = 1; y = y + z"),
        ("if True: y += 1", "if True: y = y + 1"),
    ],
)
def test_at_the_write(first_fix, write, fixed):
    assert first_fix(f"y = w.sigmoid()\n{write}\n(y * x).sum().backward()") == ([fixed], "same")


@pytest.mark.parametrize(
    "write",
    [
        "row = y[0]\nrow += 1",
        "alias = y\nalias *= 2\nalias.sum()",
        "for row in y.detach():\n    row *= 2",
        "def bump(t):\n    t += 1\n    return t\nbump(y)",
        "with torch.no_grad():\n    y += 1",
    ],
)
def test_a_write_that_other_names_rely_on_stays_in_place(first_fix, write):
    assert first_fix(f"y = w.sigmoid()\n{write}\n(y * y).sum().backward()") == (["y = w.sigmoid().clone()"], "same")


def test_a_view_that_the_write_has_made_unusable_is_no_obstacle(first_fix):
    assert first_fix("y = w.sigmoid()\nrows = list(y)\ny.t().mul_(2)\n(y * y).sum().backward()")[1] == "same"


def test_a_list_that_holds_the_tensor(first_fix):
    cell = "outputs = []\ny = w.exp()\noutputs.append(y)\ny += 1\n(y * outputs[0]).sum().backward()"
    assert first_fix(cell) == (["y = w.exp().clone()"], "same")


@pytest.mark.parametrize(
    ("setup", "fixed"),
    [
        ("net = nn.Sequential(nn.ReLU(True), nn.Linear(3, 3), nn.Tanh(), nn.ReLU(True))", "nn.Tanh(), nn.ReLU())"),
        (
            "def block():\n    return nn.Sequential(nn.Sigmoid(), nn.ELU(0.5, inplace=True))\n"
            "net = nn.Sequential(nn.Linear(3, 3), block(), block())",
            "nn.ELU(0.5))",
        ),
        (
            "class Net(nn.Module):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            "        self.other, layers = nn.ReLU(inplace=True), []\n"
            "        for _ in range(2):\n"
            "            layers += [nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True)]\n"
            "        self.layers = nn.ModuleList(layers)\n"
            "    def forward(self, x):\n"
            "        for layer in self.layers:\n"
            "            x = layer(x)\n"
            "        return x\n"
            "net = nn.Sequential(Net(), Net())",
            "nn.Sigmoid(), nn.ReLU()]",
        ),
    ],
)
def test_inplace_true_goes_where_the_layer_is_built(first_fix, setup, fixed):
    (line,), verdict = first_fix("net(x).sum().backward()", X + setup)
    assert (line[-len(fixed) :], verdict) == (fixed, "same")


@pytest.mark.parametrize("retain", ["retain_graph=True", ""])
@pytest.mark.parametrize(
    ("layer", "start", "forward", "fixed"),
    [
        ("LSTM", "state = None", "out, state = rnn(x, state)", ["state = tuple(t.detach() for t in state)"]),
        ("LSTMCell", "h = c = x", "h, c = rnn(x, (h, c))\n    out = h", ["c = c.detach()", "h = h.detach()"]),
        ("GRUCell", "h = x", "out = rnn(x, h)\n    h = out", ["h = h.detach()"]),
    ],
)
def test_a_carried_state(first_fix, layer, start, forward, fixed, retain):
    setup = X + f"rnn = nn.{layer}(3, 3)\nopt = torch.optim.SGD(rnn.parameters(), lr=0.1)"
    body = [forward, "opt.zero_grad()", f"out.sum().backward({retain})", "opt.step()"]
    cell = "\n    ".join([f"{start}\nfor _ in range(3):", *body])
    assert first_fix(cell, setup)[0] == ["out.sum().backward()"] * bool(retain) + fixed


def test_a_state_is_detached_only_in_the_passes_that_have_a_backward(findings_of):
    cell = """
        h = x
        for t in range(4):
            new = G(h)
            if t % 2:
                new.sum().backward()
                opt_g.step()
            h = new
    """
    (edit,) = findings_of(cell, GAN)[0]["fixes"][0]["edits"]
    assert edit["new"] == "        opt_g.step()\n        new = new.detach()"


def test_a_fake_batch_that_the_first_loss_should_not_go_through(first_fix):
    cell = """
        fake = G(x)
        d_loss = D(fake).mean() - D(x).mean()
        opt_d.zero_grad()
        d_loss.backward()
        opt_d.step()
        opt_g.zero_grad()
        (-D(fake).mean()).backward()
        opt_g.step()
    """
    assert first_fix(cell, GAN)[0] == ["d_loss = D(fake.detach()).mean() - D(x).mean()"]


def test_two_cures_that_are_different_algorithms_are_both_offered(verified_findings_of):
    cell = """
        score = D(G(x)).mean()
        opt_d.zero_grad()
        score.backward(retain_graph=True)
        opt_d.step()  # the critic first
        opt_g.zero_grad()
        (-score).backward()
        opt_g.step()
    """
    together, in_turn = verified_findings_of(cell, GAN)[0]["fixes"]
    assert together["edits"][0]["new"].endswith(
        "backward(inputs=list(G.parameters()))\nopt_d.step()  # the critic first"
    )
    assert (together["gradients"], in_turn["gradients"]) == ("same", "different")
    assert in_turn["trial"]["parameter"].startswith("G.")
    assert (together["grade"], in_turn["grade"]) == ("keeps", "changes")


def test_a_step_is_not_delayed_past_its_own_zero_grad(findings_of):
    cell = """
        first, second = D(x).mean(), D(-x).mean()
        first.backward()
        opt_d.step()
        opt_d.zero_grad()
        second.backward()
        opt_d.step()
    """
    summaries = [fix["summary"] for fix in findings_of(cell, GAN)[0]["fixes"]]
    assert summaries == ["Compute `second` after the update."]


def test_a_target_is_detached_and_not_computed_again(verified_findings_of):
    cell = """
        target = D(-x)
        for _ in range(2):
            opt_d.zero_grad()
            F.mse_loss(D(x), target).backward(retain_graph=True)
            opt_d.step()
    """
    (fix,) = verified_findings_of(cell, GAN)[0]["fixes"]
    assert fix["edits"][0]["new"].strip() == "F.mse_loss(D(x), target.detach()).backward()"


def test_batch_norm_statistics(first_fix):
    cell = "loss = norm.eval()(w).square().sum()\nnorm.train()(x)\nloss.backward()"
    assert first_fix(cell, X + "norm = nn.BatchNorm1d(3)") == ([], "same")


def test_a_write_within_a_checkpoint(verified_findings_of):
    setup = X + "def block(t):\n    y = t.sigmoid()\n    y *= 2\n    return y * t"
    cell = "torch.utils.checkpoint.checkpoint(block, w, use_reentrant=False).sum().backward()"
    fix = verified_findings_of(cell, setup + "\nimport torch.utils.checkpoint")[0]["fixes"][0]
    assert (fix["edits"][0]["new"].strip(), fix["gradients"]) == ("y = y * 2", "same")


@pytest.mark.parametrize(
    ("cell", "fixed"),
    [
        (
            "w.sum().backward()\nw -= w.grad\nw -= 0.1 * w.grad",
            ["with torch.no_grad():", "w -= w.grad", "w -= 0.1 * w.grad"],
        ),
        ("y = w * 1\ny[1:] = y[:-1]\ny.sum().backward()", ["y[1:] = y[:-1].clone()"]),
        ("with torch.inference_mode():\n    t = x + 1\n(w * t).sum().backward()", ["(w * t.clone()).sum().backward()"]),
        ("y = w.exp()\ny.sum().backward()\nx += 1\ny.mean().backward()", ["y.sum().backward(retain_graph=True)"]),
        (
            "total = torch.tensor(0.0, requires_grad=True)\ntotal += w.norm()\ntotal.backward()",
            ["total = torch.tensor(0.0)"],
        ),
        ("out = torch.zeros(3, requires_grad=True)\nout[0] = w.sum()\nout.sum().backward()", ["out = torch.zeros(3)"]),
        ("w /= w.norm()\nw.sum().backward()", ["with torch.no_grad():", "w /= w.norm()"]),
        ("def shift(t):\n    t -= 1\n    return t\nshift(w).sum().backward()\nw.grad", ["t = t - 1"]),
        (
            "u = w.tanh()\ndu = torch.autograd.grad(u.sum(), w)[0]\n(du - u).sum().backward()",
            ["du = torch.autograd.grad(u.sum(), w, create_graph=True)[0]"],
        ),
    ],
)
def test_the_neighbouring_errors(first_fix, cell, fixed):
    assert first_fix(cell) == (fixed, None)


def test_an_edit_is_in_the_lines_that_the_user_typed(findings_of, shell):
    setup = X + "!true\ndef f():\n\ty = w.exp()\n\ty += 1\n\treturn y"
    fix = findings_of("\n\n    %env A=1\n    z = f().sigmoid()\n    z *= 2\n    z.sum().backward()", setup)
    assert fix[0]["fixes"][0]["edits"][0]["old"] == "z *= 2"
    assert fix[1]["fixes"][0]["edits"][0]["new"] == "\ty = y + 1"
    shell.run_cell("\n\n%%autograd_check\n  y = w.exp()\n  y[0] = 1\n  y.sum().backward()", store_history=True)
    (edit,) = last_report().to_dict()["findings"][0]["fixes"][0]["edits"]
    assert (edit["line"], edit["old"], edit["new"]) == (5, "  y[0] = 1", "  y = y.clone()\n  y[0] = 1")


def test_lists_that_an_episode_fills_are_emptied(first_fix):
    cell = """
        for episode in range(2):
            for step in range(3):
                scores.append(D(x).sum())
                rewards.append(step)
                log.append(step)
            opt_d.zero_grad()
            sum(score * reward for score, reward in zip(scores, rewards)).backward()
            opt_d.step()
    """
    assert first_fix(cell, GAN + "scores, rewards, log = [], [], []")[0] == ["rewards.clear()", "scores.clear()"]


def test_a_hook_that_writes_to_a_copy_returns_it(first_fix):
    cell = "def hook(layer, inputs, out):\n    out[0] = 0\nD[1].register_forward_hook(hook)\nD(x).sum().backward()"
    assert first_fix(cell, GAN) == (["out = out.clone()", "return out"], "same")


def test_consecutive_steps_are_one_problem(findings_of):
    cell = """
        score = D(G(x)).sum()
        score.backward(retain_graph=True)
        opt_g.step()
        opt_d.step()
        score.square().backward()
    """
    (finding,) = findings_of(cell, GAN)
    assert [site["code"] for site in finding["mutation"]["further_steps"]] == ["opt_g.step()"]
    assert finding["fixes"][0]["edits"][0]["new"].endswith("opt_d.step()\nscore = D(G(x)).sum()")


def test_state_on_a_lightning_module_is_detached_in_its_step(first_fix, tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    setup = """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.rnn, self.state = nn.GRU(2, 2), None
            def training_step(self, batch):
                outputs, self.state = self.rnn(batch, self.state)
                return outputs.sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        task = Task()
    """
    cell = "lightning.Trainer(max_epochs=1, barebones=True).fit(task, torch.utils.data.DataLoader(torch.ones(3, 2)))"
    assert first_fix(cell, setup)[0] == ["self.state = self.state.detach()"]


def test_a_saved_result_is_the_one_cloned_under_keep_going(findings_of):
    fixes = findings_of("y = w.exp()\ny += 1\ny.sum().backward()", X, "--keep-going")[0]["fixes"]
    assert [fix["edits"][0]["new"] for fix in fixes] == ["y = y + 1", "y = w.exp().clone()"]


def test_only_the_first_twenty_problems_get_edits(findings_of):
    mistakes = "".join(f"h{n} = w.exp()\nh{n} += 1\nloss = loss + h{n}.sum()\n" for n in range(22))
    found = findings_of(f"w, loss = torch.ones(3, requires_grad=True), 0\n{mistakes}loss.backward()")
    assert [bool(finding["fixes"]) for finding in found] == [True] * 20 + [False] * 2
    assert_reads(
        found[-1]["declined"], """only the first 20 problems get an edit. Fix those problems, and check again"""
    )


def test_a_deep_recursion_keeps_its_callers_and_its_fix(findings_of):
    cell = """
        def down(y, depth):
            if depth:
                return down(y.sin(), depth - 1)
            result = y.exp()
            result *= 2
            return result
        down(torch.ones(3, requires_grad=True), 120).sum().backward()
        """
    (finding,) = findings_of(cell)
    assert finding["mutation"]["site"]["callers"][0]["line"] == 4
    assert finding["fixes"]
