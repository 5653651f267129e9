"""Edits where the cause is away from the blamed line: in a flag, a helper's option, a caller or a reset."""

import re
import textwrap

import cures
import pytest
from snapshots import assert_reads
from support import IMPORTS

from inplace_magic._fix.editing.constant_branches import without_constant_branches

NET = "net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU(), nn.Linear(3, 1))\nx = torch.randn(4, 3)\n"
LOOP = "for _ in range(2):\n    net(x).sum().backward()"


def program_of(setup, cell):
    return cures.Program(IMPORTS + textwrap.dedent(setup), "\n" + textwrap.dedent(cell).strip("\n"))


@pytest.mark.parametrize(
    ("setup", "cell", "setter"),
    [
        ("net[2].inplace = True", LOOP, "net[2].inplace = True"),
        (
            "def lean(m):\n    if isinstance(m, (nn.ReLU, nn.ELU)):\n        m.inplace = True\nnet.apply(lean)",
            LOOP,
            "m.inplace = True",
        ),
        (
            "",
            "for _ in range(2):\n    for m in net:\n        m.inplace = True\n    net(x).sum().backward()",
            "m.inplace = True",
        ),
        ("net = nn.Sequential(net[0], net[1], nn.ReLU(True))\nnet[2].inplace = True", LOOP, "net[2].inplace = True"),
    ],
)
def test_the_line_that_switches_inplace_on_later_is_named(shell, setup, cell, setter):
    _, (fix,) = cures.cured(shell, program_of(NET + setup, cell))
    assert re.findall("`(.*?)`", fix["summary"])[1:3] == ["net[2]", setter]


@pytest.mark.parametrize(
    "other",
    [
        "for m in net:\n    if isinstance(m, nn.Dropout):\n        m.inplace = True",
        "for m in net:\n    if not isinstance(m, nn.ReLU):\n        m.inplace = True",
        "for m in net:\n    if type(m) == nn.Dropout:\n        m.inplace = True",
        "spare = nn.Sequential(nn.ReLU())\nfor m in spare.modules():\n    m.inplace = True",
        "spare = nn.ReLU()\nspare.inplace = True",
    ],
)
def test_a_line_that_switches_other_layers_is_not_named(shell, other):
    _, (fix,) = cures.cured(shell, program_of(NET.replace("ReLU()", "ReLU(True)") + other, LOOP))
    assert_reads(fix["summary"], """Remove `inplace=True` from the ReLU.""")


@pytest.mark.parametrize(
    ("written", "decided"),
    [
        ("if None:\n    a()\nb()  # kept", "b()  # kept"),
        ("if 0.5 is not None:\n    a()\nelse:\n    b()", "a()"),
        ("if 'sum' == 'mean':\n    a()\nelif c:\n    b()", "if c:\n    b()"),
        ("if None is not None and None > 0:\n    a()\nb()", "b()"),
        ("if not False and c:\n    a()", "if c:\n    a()"),
        ("if [net] is None:\n    a()\nb()", "b()"),
        ("a(b if True else c)", "a(b)"),
        ("for each in ():\n    a()\nb()", "b()"),
        ("with a:\n    if 0:\n        b()", "with a:\n    pass"),
        ("if c() and None:\n    a()", "if c() and None:\n    a()"),
    ],
)
def test_a_constant_branch_is_decided(written, decided):
    assert without_constant_branches(written.split("\n")) == decided.split("\n")


def test_a_helper_is_spelled_out_without_the_branches_that_its_call_does_not_take(shell):
    setup = """
        def learn(optimizer, loss, *, keep=False, scaler=None):
            optimizer.zero_grad()
            if scaler is not None:
                scaled = scaler.scale(loss)
                print(scaled)
            loss.backward(retain_graph=keep)
            optimizer.step()
        first, second, x = nn.Linear(3, 3), nn.Linear(3, 3), torch.randn(4, 3)
        opt_1, opt_2 = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (first, second))
        """
    cell = """
        y = second(first(x))
        one, other = y.sum(), y.square().sum()
        learn(opt_2, one, keep=True)
        learn(opt_1, other)
        """
    fixed, _ = cures.cured(shell, program_of(setup, cell))
    assert fixed.check.split("\n")[3:] == [
        "opt_2.zero_grad()",
        "one.backward(retain_graph=True)",
        "learn(opt_1, other)",
        "opt_2.step()",
    ]


def pieces_program(body, call):
    setup = f"def area(box):\n{textwrap.indent(body, '    ')}\nw = torch.randn(2, 2, requires_grad=True)"
    return program_of(setup, f"boxes = w * 1\n{call}\n(y + boxes).sum().backward()")


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("a, b = box.chunk(2)\na *= 2\nreturn (a * b).view(box.shape[1])", "    a = a * 2"),
        ("a, b = box.unbind()\nb.clamp_(min=0)\nreturn a * b", "    b = b.clamp(min=0)"),
    ],
)
def test_a_piece_that_only_feeds_the_result_becomes_a_new_tensor(shell, body, line):
    _, (fix,) = cures.cured(shell, pieces_program(body, "y = area(boxes)"))
    assert [edit["new"] for edit in fix["edits"]] == [line]
    assert fix["grade"] == "changes"


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("a, b = box.chunk(2)\na *= 2\nreturn box + a", "y = area(boxes)"),
        ("a, b = box.chunk(2)\na *= 2\nreturn a", "area(boxes)\ny = 0"),
        ("a, b = box.chunk(2)\na *= 2\nreturn b", "y = area(boxes)"),
    ],
)
def test_a_write_that_is_meant_for_the_whole_tensor_gets_no_edit(shell, body, call):
    (finding,) = cures.report_of(shell, pieces_program(body, call))["findings"]
    assert finding["fixes"] == []


@pytest.mark.parametrize(
    "query",
    [
        "total = total + net(x).square().mean()",
        "y = net(x)\n            total = total + y.square().mean()",
    ],
)
@pytest.mark.parametrize("tasks", ["for x in torch.randn(2, 4, 3):", "for x in torch.randn(1, 4, 3):"])
def test_a_loss_on_adapted_weights_keeps_its_adaptation(shell, tasks, query):
    setup = """
        class Gated(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.gate = nn.Linear(3, 3), nn.Parameter(torch.ones(3))
            def forward(self, x):
                return self.layer(x) * self.gate
        net = Gated()
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        """
    cell = f"""
        start, total = {{name: each.clone() for name, each in net.state_dict().items()}}, 0
        {tasks}
            opt.zero_grad()
            net(x).sum().backward()
            opt.step()
            {query}
            net.load_state_dict(start)
        opt.zero_grad()
        total.backward()
        opt.step()
        """
    program = program_of(setup, cell)
    fixed, _ = cures.cured(shell, program)
    assert cures.verdict(shell, fixed, program) == "same"


def test_a_single_loss_on_adapted_weights_is_not_computed_after_the_reset(shell):
    cell = """
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        start = {name: each.clone() for name, each in net.state_dict().items()}
        net(x).sum().backward()
        opt.step()
        query = net(x).square().mean()
        net.load_state_dict(start)
        opt.zero_grad()
        (query + net(x).mean()).backward()
        opt.step()
        """
    program = program_of(NET, cell)
    (finding,) = cures.report_of(shell, program)["findings"]
    fixed = [cures.with_fix(shell, program, fix) for fix in finding["fixes"]]
    assert [cures.verdict(shell, each, program) for each in fixed] == ["same"]
