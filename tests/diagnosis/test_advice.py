"""Advice that is fitted to the program: in its names, at its lines, and only for what it does."""

import pytest
from snapshots import assert_reads, message_of
from support import first_fix, run_cells

from inplace_magic import last_report

SETUP = """
import torch
from torch import nn
body, head, x = nn.Linear(3, 3), nn.Linear(3, 3), torch.randn(5, 3)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
"""
HOLDER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = {}
        self.out = nn.Linear(3, 1)
    def forward(self, x):
        return self.out(self.hidden[{}](x))
"""
BUILD = "net = Net()\nopt = torch.optim.SGD(net.parameters(), lr=0.1)"


def checked(shell, cell, *setup):
    run_cells(shell, SETUP, *setup, f"%%autograd_check\n{cell}")
    return last_report()


def trained(shell, loss, *setup):
    loop = f"for i in range(3):\n    opt.zero_grad()\n    h = body(x)\n    {loss}.sum().backward()\n    opt.step()"
    return checked(shell, loop, *setup)


@pytest.mark.parametrize(
    ("rounded", "operand"),
    [("torch.round(h)", "h"), ("h.sign()", "h"), ("torch.floor(h * 4 + 1)", "(h * 4 + 1)"), ("body(x).round()", None)],
)
def test_the_input_of_a_flat_op_is_named_if_it_can_be_repeated(shell, rounded, operand):
    (note,) = trained(shell, f"head({rounded})").to_dict()["notes"]
    assert note["operand"] == operand


def test_the_advice_for_a_flat_op_makes_the_layer_learn(shell):
    (advice,) = message_of(trained(shell, "head(torch.round(h * 4))")).advice
    _, replacement = advice.split("`")[1:4:2]
    report = trained(shell, f"head({replacement})").to_dict()
    assert report["notes"] == []
    assert {row["status"] for row in report["training"]} == {"learned"}


@pytest.mark.parametrize(
    ("container", "key", "is_dict"),
    [
        ("[nn.Linear(3, 3) for _ in range(2)]", "0", False),
        ("{'a': nn.Linear(3, 3)}", "'a'", True),
        ("{0: nn.Linear(3, 3)}", "0", None),
        ("[nn.Linear(3, 3), torch.tanh]", "0", None),
        ("[[nn.Linear(3, 3)]]", "0][0", None),
    ],
)
def test_a_plain_container_is_shown_if_torch_can_take_it_as_it_is(shell, container, key, is_dict):
    (note,) = trained(shell, "net(x)", HOLDER.format(container, key), BUILD).to_dict()["notes"]
    shown = note["plain_container"]
    assert note["cause"] == "unregistered"
    if is_dict is None:
        assert shown is None
    else:
        assert (shown["site"]["code"], shown["is_dict"]) == (f"self.hidden = {container}", is_dict)


def test_a_class_that_is_mended_already_is_not_blamed(shell):
    old, new = (HOLDER.format(each, 0) for each in ("[nn.Linear(3, 3)]", "nn.ModuleList([nn.Linear(3, 3)])"))
    (note,) = trained(shell, "net(x)", old, BUILD, new).to_dict()["notes"]
    assert note["plain_container"] is None


def test_the_line_that_expands_is_shown(shell):
    (finding,) = checked(shell, "rows = body(x[0]).expand(5, 3)\nrows += x").to_dict()["findings"]
    assert (finding["consumer"]["site"]["line"], finding["mutation"]["site"]["line"]) == (2, 3)


def test_a_comparison_and_a_choice_get_their_own_advice(shell):
    def advice(result):
        return message_of(checked(shell, f"({result}).float().sum().backward()")).advice[0]

    assert_reads(
        advice("body(x) > 0"),
        """\
Compute the loss from the values that `body(x) > 0` compares. Use the comparison only to report
results, such as accuracy.""",
    )
    assert_reads(
        advice("body(x).argmax(1)"),
        """\
Compute the loss from the scores that `body(x).argmax(1)` chooses from, as `cross_entropy` expects.
If the model itself must choose, multiply the chosen output by its softmax probability.""",
    )
    assert_reads(
        advice("body(x).long()"),
        """Compute the loss from the values as they are before this line turns them into whole numbers.""",
    )


@pytest.mark.parametrize(("builds", "loses"), [("", []), ("body = nn.Linear(3, 3)\n", ["body"])])
def test_a_fix_knows_the_weights_that_the_checked_cell_builds_again(shell, builds, loses):
    checked(shell, f"{builds}y = body(x).exp()\ny += 1\ny.sum().backward()")
    assert first_fix()["loses"] == loses
