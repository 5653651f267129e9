"""`--verify` says only what it has measured."""

import textwrap

import pytest
import torch
from IPython.utils.capture import capture_output
from snapshots import message_of
from support import BROKEN, W, first_fix, leaf, run_cells, the_finding

from inplace_magic import check, last_report
from inplace_magic._facts.serial import from_data
from inplace_magic._render.messages import unverified
from inplace_magic._render.messages.remedies import remedy_among
from inplace_magic._verify.obstacles import Obstacle
from inplace_magic._verify.search.room import require_room


@pytest.mark.usefixtures("warm_workers")
def test_progress_names_the_fix(shell):
    with capture_output() as captured:
        run_cells(shell, "import torch\n" + W, "%autograd_check on --verify", BROKEN)
    shell.run_cell("%autograd_check off")
    assert f"1 of 3: {first_fix()['summary']}" in captured.stderr
    assert first_fix()["gradients"] == "same"


@pytest.mark.parametrize(
    ("setup", "cell", "reason"),
    [
        (
            "import threading\nparts = {'feeder': threading.Thread()}",
            "parts['feeder'].is_alive()\n" + BROKEN,
            "in a test run, line 2 of Cell In[2] uses `parts`, whose Thread cannot be copied",
        ),
        (
            "w = w.sin()",
            BROKEN,
            "line 4 of Cell In[2] needs gradients through `w`, whose graph was built before the check",
        ),
        ("", "w.sum().backward()\nw -= w.grad\nundefined", "line 4 of Cell In[2] raises NameError"),
        ("import os\nours = os.getpid()", f"if os.getpid() == ours:\n{textwrap.indent(BROKEN, '  ')}", "not come back"),
    ],
)
def test_what_stands_in_the_way_is_named(verified_findings_of, setup, cell, reason):
    fixes = verified_findings_of(cell, W + setup)[0]["fixes"]
    assert fixes
    assert all(fix["gradients"] is None and fix["trial"] is None and reason in fix["unverified"] for fix in fixes)
    assert reason in message_of(last_report()).remedies[0].verdict


def test_code_that_is_not_repeatable_runs_clean_and_gets_a_hint(verified_findings_of):
    cell = BROKEN.replace("y.sum()", "(y * torch.tensor(np.random.default_rng().random(3))).sum()")
    fix = verified_findings_of(cell, W)[0]["fixes"][0]
    assert (fix["gradients"], fix["trial"]["doubt"]) == (None, "unseeded")
    assert "Seed" in str(last_report())


@pytest.mark.usefixtures("few_trials")
def test_a_slow_search_ends_at_the_first_verified_fix(verified_findings_of):
    first, *others = verified_findings_of(BROKEN, W)[0]["fixes"]
    assert (first["gradients"], {fix["unverified"] for fix in others}) == ("same", {unverified.NOT_TRIED})


def standings():
    """How each fix of the last report is coloured."""
    diagnosis = from_data(last_report().to_dict())
    return [remedy_among(fix, diagnosis).standing for fix in diagnosis.findings[0].fixes]


def hiding(write):
    return f"y = w.sigmoid()\n{write}\n(y - 1).square().sum().backward()"


def test_only_the_fix_with_the_true_gradient_is_green(verified_findings_of):
    right, hidden = verified_findings_of(hiding("y.data *= 5"), W)[0]["fixes"]
    assert (right["edits"][0]["new"], right["trial"]["has_true_gradient"]) == ("y = y * 5", True)
    assert (hidden["gradients"], hidden["trial"]["doubt"]) == (None, "stays_hidden")
    assert standings() == ["verified", "unverified"]


@pytest.mark.parametrize(
    ("write", "doubt"),
    [
        ("y.data[0] *= 5", "stays_hidden"),
        ("y.detach().mul_(5)", "stays_hidden"),
        ("with torch.no_grad():\n    y *= 5", "stays_hidden"),
        ("y.detach().numpy()[:] *= 5", "hidden_write"),
    ],
)
def test_no_way_of_hiding_a_write_is_verified(verified_findings_of, write, doubt):
    assert {fix["trial"]["doubt"] for fix in verified_findings_of(hiding(write), W)[0]["fixes"]} == {doubt}


@pytest.mark.parametrize("write", ["y.data *= 5", "y.detach().numpy()[:] *= 5"])
def test_a_hidden_write_that_no_gradient_goes_through_is_no_doubt(verified_findings_of, write):
    cell = f"y = w.sigmoid()\nloss = y.sum()\n{write}\nloss.backward()"
    assert verified_findings_of(cell, W)[0]["fixes"][0]["gradients"] == "same"


def test_a_straight_through_write_is_shown_in_both_forms(verified_findings_of):
    hidden, visible = verified_findings_of(hiding("y.data.floor_()"), W)[0]["fixes"]
    assert (hidden["trial"]["doubt"], visible["trial"]["stopped"]) == ("stays_hidden", ["w"])
    assert standings() == ["unverified", "changes"]


NET = """
    net, head = nn.Linear(3, 3), nn.Linear(3, 1)
    optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1)
    x = torch.ones(2, 3)
"""


def test_a_term_of_weight_zero_does_not_make_a_truncation_correct(verified_findings_of):
    cell = """
        state = x
        for step in range(3):
            state = net(0 * state + x).tanh()
            optimizer.zero_grad()
            head(state).sum().backward(retain_graph=True)
            optimizer.step()
    """
    fix = verified_findings_of(cell, NET)[0]["fixes"][0]
    assert (fix["gradients"], fix["trial"]["doubt"], standings()[0]) == (None, "may_change", "changes")


@pytest.mark.parametrize(("indent", "gradients", "doubt"), [("", "same", None), ("    ", None, "one_step")])
def test_an_unrelated_error_leaves_a_verdict_unless_it_ends_the_first_step(
    verified_findings_of, indent, gradients, doubt
):
    fix = verified_findings_of(f"for _ in range(3):\n{textwrap.indent(BROKEN, '    ')}{indent}undefined", W)[0][
        "fixes"
    ][0]
    assert (fix["gradients"], fix["trial"]["doubt"]) == (gradients, doubt)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("head(a).sum().backward()", {"learning": ["head", "net"]}),
        ("(a + head(a).detach()).sum().backward()", {"learning": ["net"], "idle": ["head"]}),
        (
            "loss = head(a).sum(); loss.backward(retain_graph=True)\n    (2 * loss).backward()",
            {"learning": ["head", "net"], "doubled": ["head", "net"]},
        ),
    ],
)
def test_with_no_reference_the_trials_record_is_judged(verified_findings_of, body, expected):
    cell = f"for _ in range(3):\n    a, b = net(x).chunk(2)\n    a.mul_(2)\n    {body}\n    optimizer.step()"
    trial = verified_findings_of(cell, NET)[0]["fixes"][0]["trial"]
    assert {key: trial[key] for key in ("learning", "idle", "stopped", "doubled") if trial[key]} == expected


def test_a_problem_that_the_reference_cannot_see_gets_a_verdict(verified_findings_of):
    cell = "loss = (w * w.exp()).sum()\nw.data = w.data + 1\nloss.backward()"
    assert verified_findings_of(cell, W)[0]["fixes"][0]["gradients"] == "same"


def test_trials_that_would_not_fit_are_refused():
    before = {"cpu": 1 << 60}
    with pytest.raises(Obstacle, match="GB is free"):
        require_room(before, copy_size=1 << 60)
    require_room(before, copy_size=1)


def test_a_fix_that_uncovers_the_next_bug(verified_findings_of):
    first, second = verified_findings_of(
        "y = w.exp()\ny[0] = 1\ny.sum().backward()\nz = w.tanh()\nz *= 2\nz.sum().backward()", W
    )
    assert (first["uncovered"], second["uncovered"]) == (False, True)
    assert first["fixes"][0]["trial"]["with_later_fixes"] == 1
    assert [second[role]["site"]["line"] for role in ("consumer", "mutation", "backward")] == [5, 6, 7]
    (edit,) = second["fixes"][0]["edits"]
    assert (edit["line"], edit["new"], second["fixes"][0]["gradients"]) == (6, "z = z * 2", "same")


def test_an_uncovered_bug_is_told_in_the_users_lines_even_where_a_fix_has_moved_them(verified_findings_of):
    setup = """
        G, D = (nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)) for _ in range(2))
        opt_g, opt_d = torch.optim.Adam([*G.parameters()]), torch.optim.Adam(D.parameters())
    """
    cell = """
        for step in range(2):
            score = D(G(torch.ones(2))).sum()
            g = score.exp()
            if step: g += 1
            opt_d.zero_grad()
            score.backward(retain_graph=True)
            opt_d.step()
            opt_g.zero_grad()
            g.backward()
            opt_g.step()
    """
    _, uncovered = verified_findings_of(cell, setup)
    lines = ["", "%%autograd_check", *map(str.strip, cell.strip().split("\n"))]
    assert (uncovered["backward"]["site"]["line"], uncovered["backward"]["site"]["code"]) == (10, "g.backward()")
    for event in uncovered["timeline"]:
        assert event["site"]["code"] == lines[event["site"]["line"]]
        assert "inputs=" not in event["label"]


def test_layers_that_one_line_calls_are_cured_together(verified_findings_of):
    blocks = "nn.Linear(3, 3), nn.ReLU(), nn.Dropout(0.2, inplace=True),\n" * 2
    (finding,) = verified_findings_of("net(torch.ones(4, 3)).sum().backward()", f"net = nn.Sequential(\n{blocks})")
    (edit,) = finding["fixes"][0]["edits"]
    assert (edit["new"].count("Dropout(0.2)"), finding["fixes"][0]["gradients"]) == (2, "same")


def test_a_candidate_that_was_meant_to_change_nothing_is_dropped_if_it_does(verified_findings_of):
    """The callback sees the write, which no rule can know."""
    setup = W + "class Box:\n    def __init__(self, value):\n        self.read = lambda: value"
    cell = "y = w.exp()\nbox = Box(y)\ny += 1\n((y * box.read()).sum() * 1e-8).backward()"
    assert [fix["edits"][0]["new"] for fix in verified_findings_of(cell, setup)[0]["fixes"]] == ["y = w.exp().clone()"]


GPU_LIKE = """
    import os
    class AnyOrder(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x @ weight.to(x.dtype)
        @staticmethod
        def backward(ctx, gradient):
            order = np.random.default_rng().permutation(gradient.shape[1])
            return gradient[:, order] @ ctx.weight.T[order].to(gradient.dtype), None
    body = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())
    last, x = torch.randn(32, 10), torch.randn(64, 32)
    optimizer = torch.optim.Adam(body.parameters())
"""


@pytest.mark.parametrize("uses_autocast", [False, True])
def test_the_right_fix_survives_sums_in_any_order(verified_findings_of, uses_autocast):
    cell = f"""
        for _ in range(6):
            with torch.autocast("cpu", torch.bfloat16, enabled={uses_autocast}):
                hidden = body(x)
                hidden += x
            optimizer.zero_grad()
            AnyOrder.apply(hidden, last).square().mean().backward()
            optimizer.step()
    """
    assert verified_findings_of(cell, GPU_LIKE)[0]["fixes"][0]["gradients"] == "same"


def test_the_right_fix_survives_a_dropout_kernel_that_draws_another_mask(verified_findings_of, monkeypatch):
    monkeypatch.setattr(torch._VF, "dropout", torch._VF.dropout)
    setup = "net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Dropout(0.5, inplace=True))"
    cell = """
        torch._VF.dropout = lambda x, p, train: x * (torch.rand_like(x) > p) / (1 - p)
        net(torch.ones(4, 8)).sum().backward()
    """
    fix = verified_findings_of(cell, setup)[0]["fixes"][0]
    assert ("nn.Dropout(0.5)" in fix["edits"][0]["new"], fix["gradients"]) == (True, "same")


def test_a_late_failure_in_a_graph_from_the_first_step(verified_findings_of):
    cell = """
        old = w.exp()
        old += 1
        for step in range(40):
            (old if step == 30 else w).sum().backward()
    """
    assert verified_findings_of(cell, W)[0]["fixes"][0]["gradients"] == "same"


def test_magics_and_await(verified_findings_of):
    cell = "import asyncio\nawait asyncio.sleep(0)\n%time x = v + 1\n%precision 3\ndisplay(x)\n" + BROKEN
    assert verified_findings_of(cell, W + "v = 1")[0]["fixes"][0]["gradients"] == "same"


@pytest.mark.usefixtures("warm_workers")
def test_a_with_block_in_a_function():
    weight, calls = leaf(3), []
    with pytest.raises(RuntimeError), torch.no_grad(), check(verify=True) as run, torch.enable_grad():
        calls.append(1)
        y = weight.exp()  # <- consumer
        y += 1  # <- mutation
        return y.sum().backward()
    assert the_finding(run)["fixes"][0]["gradients"] == "same"
    assert (calls, weight.grad) == ([1], None)
    return None


@pytest.mark.parametrize("write", ["y.mul_(3)", "y.data.mul_(3)", "y.detach().numpy()[:] = 3", "pass"])
def test_a_large_save_keeps_its_values_once_the_program_has_let_go_of_it(write):
    """The reference frees the copies that it no longer needs."""
    weight = leaf(5000)
    with check(keep_going=True):
        y = weight.exp()
        loss = y.sum()
        exec(write)
        del y
        (loss + weight.sin().cos().sum() * 0).backward()
    assert torch.equal(weight.grad, weight.exp())
