"""A gradient that is asked of a tensor which cannot have one. The line that made the tensor ends in `# <- made`."""

import pytest
from support import IMPORTS, applied, run_cells

from inplace_magic import last_report

pytestmark = pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")

SETUP = """
class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)
        self.scale = nn.Parameter(torch.ones(1).double()).float()  # <- made
    def forward(self, x):
        return self.layer(x) * self.scale
model, layer, x = Scaled(), nn.Linear(3, 1), torch.randn(5, 3)
early = torch.ones(3, requires_grad=True).double()  # <- made
points = torch.rand(5, 3)  # <- made
"""
W = "w = torch.ones(3, requires_grad=True)"

# For each: the cell, the note's cause, and the tensor.
NO_LEAF = {
    "scaled": (f"{W} * 0.1  # <- made\nw.sum().backward()\nw.grad", "not_leaf", "w"),
    "from an earlier cell": ("early.sum().backward()\nearly.grad", "not_leaf", "early"),
    "in a dict": (
        "p = {}\np['w'] = torch.ones(3, requires_grad=True) / 2  # <- made\np['w'].sum().backward()\np['w'].grad",
        "not_leaf",
        "p['w']",
    ),
    "refused": (f"{W}.double()  # <- made\ntorch.optim.SGD([w])", "not_leaf", "w"),
    "in a model": (
        "optimizer = torch.optim.SGD(model.parameters())\nmodel(x).sum().backward()\noptimizer.step()",
        "not_leaf",
        "model.scale",
    ),
    "rebound": (f"{W}\nfor _ in range(2):\n    w.sum().backward()\n    w = w - w.grad  # <- made", "rebound", "w"),
    "an item": ("layer(x).sum().backward()\nlayer.weight[0].grad  # <- made", "intermediate", None),
    "a layer's output": ("h = layer(x)  # <- made\nh.sum().backward()\nh.grad", "intermediate", "h"),
}
# For each: the cell, the finding's detail, and the tensor.
NOT_REQUIRED = {
    "in a function": (
        "def slope():\n    t = x * 2  # <- made\n    return torch.autograd.grad(layer(t).sum(), t)\nslope()",
        "not_required",
        "t",
    ),
    "from an earlier cell": ("torch.autograd.grad(layer(points).sum(), points)", "not_required", "points"),
    "under another name": (
        "def slope(u, v):\n    return torch.autograd.grad(u, v)\nslope(layer(points).sum(), points)",
        "not_required",
        "points",
    ),
    "frozen": (
        "layer.bias.requires_grad_(False)  # <- made\ntorch.autograd.grad(layer(x).sum(), [*layer.parameters()])",
        "frozen",
        "layer.bias",
    ),
    "integers": ("ids = torch.arange(3)  # <- made\ntorch.autograd.grad(layer(x[ids]).sum(), ids)", "integers", "ids"),
}


def report_of(shell, cell, setup=SETUP):
    run_cells(shell, IMPORTS + setup, f"%%autograd_check --text\n{cell}")
    report = last_report().to_dict()
    assert not report["incomplete"]
    return report


@pytest.mark.parametrize("name", NO_LEAF)
def test_a_tensor_that_is_no_leaf(shell, name):
    cell, cause, variable = NO_LEAF[name]
    (note,) = report_of(shell, cell)["notes"]
    assert (note["cause"], note["variable"], bool(note["fixes"])) == (cause, variable, cause == "not_leaf")
    assert note["site"]["code"].endswith("# <- made")


def test_the_edit_gives_the_tensor_a_gradient(shell):
    cell = NO_LEAF["scaled"][0]
    (note,) = report_of(shell, cell)["notes"]
    assert report_of(shell, applied(note["fixes"][0]["edits"], f"\n{cell}"))["notes"] == []
    assert shell.user_ns["w"].grad.tolist() == [1, 1, 1]


def test_the_picture_marks_the_tensor_that_is_no_leaf(shell):
    report_of(shell, NO_LEAF["scaled"][0])
    (marked,) = [line for line in last_report().to_dot().splitlines() if "overwritten" in line]
    assert "MulBackward0" in marked


def test_no_edit_moves_a_constraint_into_the_parameter(shell):
    (note,) = report_of(shell, "std = nn.Parameter(torch.zeros(3)).exp() * 2\nstd.sum().backward()\nstd.grad")["notes"]
    assert (note["cause"], note["op"], note["fixes"]) == ("not_leaf", "exp", [])


@pytest.mark.parametrize("lines", ["h.retain_grad()\nh.grad\nh.sum().backward()", "h.sum().backward()\nh.grad is None"])
def test_a_read_that_expects_none(shell, lines):
    assert report_of(shell, f"h = layer(x)\n{lines}")["notes"] == []


@pytest.mark.parametrize("name", NOT_REQUIRED)
def test_a_tensor_that_requires_no_grad(shell, name):
    cell, detail, label = NOT_REQUIRED[name]
    (finding,) = report_of(shell, cell)["findings"]
    assert (finding["kind"], finding["detail"], finding["tensor"]["label"]) == ("no_gradient", detail, label)
    assert finding["mutation"]["site"]["code"].endswith("# <- made")


def test_no_line_is_named_where_two_may_have_made_the_tensor(shell):
    cell = "t = x * 2\nif len(x):\n    t = x * 3\ntorch.autograd.grad(layer(t).sum(), t)"
    (finding,) = report_of(shell, cell)["findings"]
    assert (finding["tensor"]["label"], finding["mutation"]["site"], finding["fixes"]) == ("t", None, [])
