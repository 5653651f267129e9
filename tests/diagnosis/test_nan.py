"""With `--nan`, the line that made the first NaN or infinity, or was first given one, ends in `# <- mutation`."""

import pytest
import torch
from snapshots import assert_reads, message_of
from support import IMPORTS, assert_clean, assert_marked, failing, findings, leaf, run_cells

from inplace_magic import check, last_report

SETUP = """
w, x = torch.ones(3, requires_grad=True), torch.tensor([0.0, 1.0, 2.0])
table = torch.tensor([[1.0, 2.0, 3.0], [4.0, torch.nan, 6.0]])
mask = torch.tensor([[0.0, 0.0, -torch.inf], [-torch.inf] * 3])
spoiled = nn.Parameter(torch.full((3,), torch.nan))
sunk = nn.Parameter(torch.full((3,), -torch.inf))
"""

# For each: the cell up to `y`, the finding's detail and tensor, and whether a clamp is offered.
CASES = {
    "zero by zero": ("z = w * x / x  # <- mutation\ny = z * w", "forward", "z", False),
    "in place": ("z = x.clone()\nz /= x  # <- mutation\nz += 1\ny = z * w", "forward", "z", False),
    "an infinity first": ("z = (w * 100).exp()  # <- mutation\ny = z / z.sum()", "forward", "z", False),
    "log of zero": ("z = (w * x).log()  # <- mutation\ny = z * x", "forward", "z", True),
    "log of a negative": ("z = (w - 3).log()  # <- mutation\ny = z * w", "forward", "z", False),
    "an unused branch": ("z = (w - x).sqrt()  # <- mutation\ny = torch.where(w > x, z, 0)", "forward", "z", False),
    "a masked row": ("s = w + mask\nz = s.softmax(-1)  # <- mutation\ny = z * w", "forward", "z", False),
    "a harmless mask": (
        "p = (w + mask[0]).softmax(-1)\nz = p.sqrt()  # <- mutation\ny = z * w",
        "gradient",
        "z",
        True,
    ),
    "an infinite gradient": ("s = (w - 1).square()\nz = s.sqrt()  # <- mutation\ny = z * 2", "gradient", "z", True),
    "data": ("row = table[1]  # <- mutation\ny = (row * w).tanh()", "input", "table", False),
    "a parameter": ("z = spoiled * w  # <- mutation\ny = z.tanh()", "parameter", "spoiled", False),
    "an infinite parameter": ("z = sunk * x  # <- mutation\ny = z.tanh()", "parameter", "sunk", False),
}


@pytest.mark.parametrize("name", CASES)
def test_where_a_nan_began(shell, name):
    cell, detail, label, has_clamp = CASES[name]
    assert "nan values" in run_cells(shell, IMPORTS + SETUP, f"%%autograd_check --nan\n{cell}\ny.sum().backward()")
    (finding,) = last_report().to_dict()["findings"]
    assert_marked(finding, "mutation")
    assert (finding["detail"], finding["tensor"]["label"], bool(finding["fixes"])) == (detail, label, has_clamp)


@pytest.mark.parametrize(
    "use",
    [lambda p: torch.distributions.Bernoulli(p, validate_args=True), lambda p: torch.nn.BCELoss()(p, torch.ones(3))],
)
def test_an_op_that_refuses_nan_in_the_forward_pass(use):
    with pytest.raises((RuntimeError, ValueError)), check(nan=True) as run:
        scores = (-leaf(3).exp()).log()  # <- mutation
        use(scores.sigmoid())
    assert_marked(findings(run, "related")[0], "mutation")


def test_nan_is_reported_only_on_request():
    with check() as run:
        (leaf(3) * 0).pow(2).sum().sqrt().backward()
    assert_clean(run)


def test_a_mask_that_does_no_harm_is_no_finding():
    with check(nan=True) as run:
        leaf(3).masked_fill(torch.tensor([True, False, False]), -torch.inf).softmax(0)[1].backward()
    assert_clean(run)


def test_an_infinite_gradient_that_a_step_turns_into_nan():
    weight = torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    with failing("nan values", nan=True) as run:
        for _ in range(2):
            shifted = weight + 0
            shifted.sqrt().sum().backward()  # <- mutation
            optimizer.step()
    assert_marked(findings(run, "related")[0], "mutation")
    assert_reads(
        message_of(run.report).headline, """the gradient of `shifted.sqrt()` was infinite, and then `weight` held NaN"""
    )


def test_torchs_own_anomaly_mode_leaves_the_forward_unobserved():
    with pytest.warns(UserWarning), torch.autograd.detect_anomaly(), failing("nan values") as run:
        (leaf(3) * torch.nan).sqrt().sum().backward()
    (finding,) = findings(run, "related")
    assert (finding["detail"], finding["fixes"]) == (None, [])


@pytest.mark.parametrize("term", ["(w - 3).log().sum()", "w[:0].mean()"])
def test_a_nan_loss_with_finite_gradients(shell, term):
    cell = f"%%autograd_check --nan\nterm = {term}  # <- note\n(w.sum() + term).backward()"
    assert run_cells(shell, IMPORTS + SETUP, cell) is None
    (note,) = last_report().to_dict()["notes"]
    assert note["kind"] == "nan_loss"
    assert note["site"]["code"].endswith("# <- note")


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_divergence_is_blamed_on_the_first_overflow(is_by_hand):
    weight, data = torch.ones(1, requires_grad=True), torch.arange(100.0)
    optimizer = torch.optim.SGD([weight], lr=1)
    with failing("nan values", nan=True) as run:
        for _ in range(50):
            optimizer.zero_grad()
            error = weight * data
            error.square().mean().backward()  # <- mutation
            if is_by_hand:
                weight.data -= weight.grad
            else:
                optimizer.step()
    (finding,) = findings(run, "related")
    assert_marked(finding, "mutation")
    assert (finding["detail"], finding["mutation"]["op"]) == ("forward", "square")


def train_with_a_scaler(loss_of, steps):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 2)).half()
    weight = torch.ones(4, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.1), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    for _ in range(steps):
        optimizer.zero_grad()
        scaler.scale(loss_of(model(weight.half())).float()).backward()
        scaler.step(optimizer)
        scaler.update()
    return weight.tolist(), scaler.get_scale()


def test_an_overflow_that_a_scaler_expects_does_not_stop_the_run():
    with check(nan=True) as run:
        checked = train_with_a_scaler(torch.sum, steps=8)
    assert_clean(run)
    assert checked == train_with_a_scaler(torch.sum, steps=8)


@pytest.mark.parametrize(("dtype", "steps"), [(torch.float32, 1), (torch.float16, 21)])
def test_a_nan_that_no_scale_prevents(dtype, steps):
    def loss_of(output):
        zero = output.to(dtype) * 0
        return zero.sqrt().sum()  # <- mutation

    with failing("nan values", nan=True) as run:
        train_with_a_scaler(loss_of, steps)
    assert_marked(findings(run, "related")[0], "mutation")
