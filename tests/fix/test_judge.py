"""No edit is offered that damages the training, and one that changes it says for which layers."""

import textwrap

import cures
import pytest
from snapshots import assert_reads
from support import IMPORTS

from inplace_magic import last_report

MODELS = """
x = torch.randn(4, 4)
source, cell, head = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)) for _ in range(3))
opt = torch.optim.SGD([*source.parameters(), *cell.parameters(), *head.parameters()], lr=0.1)
"""
UPDATE = ["opt.zero_grad()", "loss.backward()", "opt.step()"]
SHIFTED = """
class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        {}
    def forward(self, x):
        return self.layer(x) + self.shift
x = torch.randn(4, 4)
"""
BUILD = "model = Shifted()\nopt = torch.optim.SGD(model.parameters(), lr=0.1)\n"


def loop(*body):
    return "\n    ".join(["for _ in range(3):", *body, *UPDATE])


def new_lines(fix):
    return [line.strip() for edit in fix["edits"] for line in edit["new"].split("\n") if line not in edit["old"]]


@pytest.fixture
def finding_of(findings_of):
    return lambda cell, setup=MODELS: findings_of(cell, setup)[0]


@pytest.mark.parametrize(
    "cell",
    [
        "h = x\n" + loop("loss = head(h).sum()", "h = source(x)"),
        "h = source(x)\n" + loop("h = cell(h)", "loss = h.sum()"),
        "bank = [x]\n" + loop("loss = head(bank[-1]).sum()", "bank.append(source(x))"),
    ],
    ids=["only through the next pass", "only in the first pass", "only through a list"],
)
def test_the_only_route_to_a_layer_is_not_detached(finding_of, cell):
    finding = finding_of(cell)
    assert [line for fix in finding["fixes"] for line in new_lines(fix) if "detach" in line] == []
    assert finding["avoided"] == ["with a `.detach()`, `source` would stop learning"]


def test_a_first_state_that_an_outer_loop_renews_goes_on_learning(finding_of):
    inner = "h = source(x)\n" + loop("h = cell(h)", "loss = h.sum()")
    fix = finding_of("for sequence in range(2):\n" + textwrap.indent(inner, "    "))["fixes"][0]
    assert (new_lines(fix), fix["grade"]) == (["h = h.detach()"], "changes")
    assert_reads(
        fix["effect"],
        """\
Detaching is the usual way to carry values over: it keeps them, but forgets how they were computed.
`loss` still trains `cell`, but no longer through earlier iterations. `loss` no longer trains
`source` through earlier iterations.""",
    )


def test_a_first_state_that_is_no_parameter_may_be_cut_off(finding_of):
    cell = "h = torch.zeros(4, 4, requires_grad=True)\nfor _ in range(2):\n    h = cell(h)\n    h.sum().backward()"
    assert new_lines(finding_of(cell, MODELS + "del opt")["fixes"][0]) == ["h = h.detach()"]


def test_the_report_says_why_it_does_not_detach_beside_another_fix(finding_of):
    finding = finding_of("z = source(x)\n" + loop("loss = head(z).sum()"))
    assert new_lines(finding["fixes"][0]) == ["z = source(x)"]
    assert "avoid: With a `.detach()`, `source` would get no gradient from `loss`." in str(last_report())


@pytest.mark.parametrize(
    ("calls", "removed"),
    [
        ("loss.backward()\nloss.backward()", "second"),
        ("scaler.scale(loss).backward()\nscaler.scale(loss).backward()", "second"),
        ("back(loss)\nprint(1)\nback(loss)", "second"),
        ("loss.backward()\ntotal = loss + cell(x).sum()\ntotal.backward()", "first"),
    ],
)
def test_a_loss_counts_once(finding_of, calls, removed):
    setup = MODELS + "scaler = torch.amp.GradScaler('cpu', init_scale=2.0)\ndef back(loss):\n    loss.backward()"
    finding = finding_of(f"loss = head(x).sum()\n{calls}\nopt.step()", setup)
    assert [fix["summary"] for fix in finding["fixes"]] == [f"Remove the {removed} `backward()` of this loss."]
    assert finding["avoided"] == ["with `retain_graph=True`, `loss` would count twice in the gradients of `head`"]


@pytest.mark.parametrize(
    "cell",
    [
        "loss = head(x).sum()\ntorch.autograd.grad(loss, head[0].weight)\nloss.backward()",
        "y = head(x)\ny.backward(x)\nprint(1)\ny.backward(-x)",
        "loss = head(x).sum()\nloss.backward()\nprint(head[0].bias.grad)\nopt.zero_grad()\nloss.backward()",
    ],
    ids=["the first leaves no gradient", "other weights", "cleared between"],
)
def test_the_graph_is_kept_where_nothing_counts_twice(finding_of, cell):
    (line,) = new_lines(finding_of(cell)["fixes"][0])
    assert "retain_graph=True" in line


@pytest.mark.parametrize("is_built_in_check", [True, False])
@pytest.mark.parametrize(
    ("made", "fixed"),
    [
        ("nn.Parameter(torch.ones(4)) * 0.1", "nn.Parameter(torch.ones(4) * 0.1)"),
        ("nn.Parameter(torch.ones(4)).double().sin().float()", "nn.Parameter(torch.ones(4).double().sin().float())"),
    ],
)
def test_an_op_on_a_new_parameter_moves_inside(shell, made, fixed, is_built_in_check):
    setup, cell = IMPORTS + SHIFTED.format(f"self.shift = {made}"), loop("loss = model(x).sum()")
    program = (
        cures.Program(setup, f"\n{BUILD}{cell}") if is_built_in_check else cures.Program(setup + BUILD, f"\n{cell}")
    )
    _, (fix,) = cures.cured(shell, program)
    assert (new_lines(fix), fix["restores"]) == ([f"self.shift = {fixed}"], True)


def test_a_model_is_not_built_again_in_the_loop(finding_of):
    setup = SHIFTED.format("self.raw = nn.Parameter(torch.ones(4)); self.shift = self.raw.exp()")
    (fix,) = finding_of(BUILD + loop("loss = model(x).sum()"), setup)["fixes"]
    assert new_lines(fix) == ["self.shift = self.raw.exp()"]


def test_a_cut_in_a_shared_function_comes_after_an_edit_to_the_loop(finding_of):
    setup = MODELS + textwrap.dedent("""
        first, second = (torch.optim.SGD(model.parameters(), lr=0.1) for model in (source, head))
        def mix(x):
            return source(x) * head(x)
    """)
    cell = "loss = mix(x).sum()\nsource(x).sum().backward()\nfirst.step()\nloss.backward()\nsecond.step()"
    narrow, wide, *_ = finding_of(cell, setup)["fixes"]
    assert new_lines(narrow) == ["loss.backward(inputs=list(head.parameters()))"]
    assert_reads(
        wide["effect"],
        """\
This loss then treats `source(x)` as a constant. This loss then gives no gradients to `source`. The
edit also affects any other code that calls `mix`.""",
    )


OWN_OPTIMIZERS = MODELS + textwrap.dedent("""
    del opt
    first, second = (torch.optim.SGD(model.parameters(), lr=0.1) for model in (cell, head))
    def fit(model, optimizer, z):
        model(z).sum().backward()
        optimizer.step()
""")
SHARED = "shared = torch.optim.SGD(source.parameters(), lr=0.1)"
TWO_HEADS = "z = source(x)\nfit(cell, first, z)\nfit(head, second, z)\n"


@pytest.mark.parametrize(
    ("setup", "ending"),
    [
        (SHARED, "shared.step()"),
        (SHARED, "source(x).sum().backward()\nshared.step()"),
        (SHARED + "\ndef finish():\n    shared.step()", "finish()"),
        ("", "for p in source.parameters():\n    p.data -= p.grad"),
    ],
    ids=["in the caller", "after another loss", "out of sight", "by hand"],
)
def test_a_trunk_that_is_updated_later_keeps_both_losses(finding_of, setup, ending):
    fixes = finding_of(TWO_HEADS + ending, OWN_OPTIMIZERS + setup)["fixes"]
    assert [new_lines(fix) for fix in fixes] == [["z = source(x)"], ["model(z).sum().backward(retain_graph=True)"]]


def test_a_generator_that_is_cleared_before_its_step_is_detached(finding_of):
    ending = "source.zero_grad()\nhead(source(x)).sum().backward()\nshared.step()"
    fix = finding_of(TWO_HEADS + ending, OWN_OPTIMIZERS + SHARED)["fixes"][0]
    assert new_lines(fix) == ["fit(cell, first, z.detach())"]


def test_a_kept_term_keeps_the_retained_graph(finding_of):
    setup = MODELS + "def run(x):\n    z = source(x).tanh()\n    return head(z), z\n"
    cell = """
        out, z = run(x)
        size = z.norm()
        error = out.square().sum()
        error.backward(retain_graph=True)
        only_head.step()
        only_head.zero_grad()
        (error + size).backward()
    """
    fixes = finding_of(cell, setup + "only_head = torch.optim.SGD(head.parameters(), lr=0.1)")["fixes"]
    (again,) = [fix for fix in fixes if "out, z = run(x)" in new_lines(fix)]
    assert [edit["old"].count("retain_graph") - edit["new"].count("retain_graph") for edit in again["edits"]] == [0]


def test_a_stray_detach_has_a_plain_cure_beside_an_unrelated_optimizer(finding_of):
    setup = MODELS + "spare = torch.optim.Adam(nn.Linear(2, 2).parameters())\nopt = torch.optim.SGD(head.parameters())"
    finding_of("head(x).detach().sum().backward()\nopt.step()", setup)
    assert " fix:   Remove `.detach()`, so that `head` gets gradients.\n" in str(last_report())


@pytest.mark.parametrize(
    ("cell", "fixed"),
    [
        ("t = wrap(a)\ny = w * t\na += 1\ny.sum().backward()", "t = torch.tensor(a)"),
        ("t = tools.from_numpy(a)\ny = w * t\na += 1\ny.sum().backward()", "y = w * t.clone()"),
        ("y = w.exp()\nrectify(y)\ny.sum().backward()", "y = torch.relu(y)"),
        ("y = tensor([w.sum(), w.mean()])\ny.sum().backward()", "y = torch.stack([w.sum(), w.mean()])"),
        (
            "u = w.tanh()\n(d,) = slope(u.sum(), w)\n(d - u).sum().backward()",
            "(d,) = slope(u.sum(), w, create_graph=True)",
        ),
    ],
)
def test_a_call_is_known_by_what_it_is(finding_of, cell, fixed):
    setup = """
        import types
        from torch import from_numpy as wrap, relu_ as rectify, tensor
        from torch.autograd import grad as slope
        tools = types.SimpleNamespace(from_numpy=lambda array: torch.from_numpy(array))
        a, w = np.ones(4, "float32"), torch.ones(4, requires_grad=True)
    """
    assert new_lines(finding_of(cell, setup)["fixes"][0]) == [fixed]
