"""The errors that people meet while fixing the in-place one."""

import pytest
import torch
from support import assert_clean, assert_marked, failing, findings, leaf, mlp
from torch import nn

from inplace_magic import check


def related(run, kind, detail=None):
    (finding,) = findings(run, "related")
    assert (finding["kind"], finding["detail"]) == (kind, detail)
    assert_marked(finding, "mutation")
    assert f"error[{kind.replace('_', '-')}]" in str(run.report)
    return finding


def test_a_freed_graph_names_the_backward_that_freed_it():
    trunk, other = mlp(), mlp()
    with failing("second time") as run:
        shared = trunk(torch.randn(2, 3))
        other(torch.randn(2, 3)).sum().backward()
        shared.mean().backward()  # <- mutation
        other(torch.randn(2, 3)).sum().backward()
        shared.pow(2).sum().backward()
    assert related(run, "freed_graph")["tensor"]["label"] == "shared"
    assert "+ shared.mean().backward(retain_graph=True)" in str(run.report)
    assert "console_main" not in str(run.report)  # the launcher of pytest is not the user's code


def test_a_graph_freed_late_in_a_loop():
    with failing("second time") as run:
        for step in range(9):
            hidden = leaf(3).exp()
            hidden.sum().backward()  # <- mutation
            if step == 5:
                hidden.mean().backward()
    assert related(run, "freed_graph")["mutation"]["site"]["visit"] == 6


def test_the_same_loss_twice():
    with failing("second time") as run:
        loss = leaf(3).exp().sum()
        loss.backward()  # <- mutation
        loss.backward()
    assert related(run, "freed_graph", "same_loss")["tensor"]["label"] == "loss"


def test_it_says_when_retain_graph_would_bring_on_the_in_place_error():
    cell, hidden = nn.GRUCell(3, 3), torch.zeros(1, 3)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    hidden = cell(torch.randn(1, 3), hidden)
    with failing("second time") as run:
        for _ in range(2):
            hidden = cell(torch.randn(1, 3), hidden)
            hidden.sum().backward()  # <- mutation
            optimizer.step()
    finding = related(run, "freed_graph")
    assert (finding["stepped_between"], finding["carrier"]["name"]) == ("optimizer.step()", "hidden")


def test_a_graph_freed_before_the_check():
    loss = leaf(3).exp().sum()
    loss.backward()
    with failing("second time") as run:
        loss.backward()
    (finding,) = findings(run, "related")
    assert (finding["kind"], finding["mutation"]["site"]) == ("freed_graph", None)


def test_a_leaf():
    model = mlp()
    with failing("leaf") as run:
        for parameter in model.parameters():
            parameter.zero_()  # <- mutation
    assert related(run, "leaf_inplace")["tensor"]["label"] == "model.0.weight"


def test_a_view_of_a_leaf():
    weight = leaf(3)
    with failing("leaf") as run:
        weight[0] = 1  # <- mutation
    assert related(run, "leaf_inplace", "view")["tensor"]["label"] == "weight"


@pytest.mark.parametrize("pieces", [lambda x: x.chunk(2), lambda x: x.split(1), torch.unbind])
def test_one_of_several_views(pieces):
    with failing("multiple views") as run:
        first, _ = pieces(leaf(2, 3) + 1)
        first += 1  # <- mutation
    assert related(run, "view_inplace", "multiple")["tensor"]["label"] == "first"


def test_a_write_to_the_base_that_torch_notices_later():
    with failing("multiple views") as run:
        whole = leaf(2, 3) + 1
        first, _ = whole.unbind()
        whole *= 2  # <- mutation
        first.sum()
    assert related(run, "view_inplace", "multiple")["noticed"]["code"] == "first.sum()"


def test_the_output_of_a_custom_function():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)

    with failing("custom Function") as run:
        Reverse.apply(leaf(3) + 1).relu_()  # <- mutation
    related(run, "view_inplace", "function")


def test_a_backward_hook():
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
    model[0].register_full_backward_hook(lambda *_: None)
    with failing("BackwardHook") as run:
        model(leaf(2, 3))  # <- mutation
    assert related(run, "view_inplace", "hook")["mutation"]["module"] == "model.1"


def test_a_view_made_without_gradients():
    with failing("no_grad mode") as run:
        whole = leaf(2, 3) + 1
        with torch.no_grad():
            row = whole[0]
        row += 1  # <- mutation
    related(run, "view_inplace", "no_grad")


def test_overlapping_source_and_target():
    with failing("single memory location") as run:
        queue = torch.arange(5.0)
        queue[1:] = queue[:-1]  # <- mutation
    related(run, "overlap", "partial")


def test_an_inference_tensor_that_an_op_must_save():
    with failing("Inference tensors") as run:
        with torch.inference_mode():
            features = torch.randn(3)
        leaf(3) * features  # <- mutation
    assert related(run, "inference_tensor", "saved")["tensor"]["label"] == "features"


def test_a_broken_view_that_backward_is_the_first_to_use():
    with failing("multiple views") as run:
        whole = leaf(2) * 2
        first, _ = whole.unbind()
        whole.add_(1)  # <- mutation
        first.backward()
    related(run, "view_inplace", "multiple")


def test_a_forbidden_write_that_the_program_handles_is_no_finding():
    with check() as run:
        weight = leaf(3)
        with pytest.raises(RuntimeError):
            weight += 1
        weight.sum().backward()
    assert_clean(run)
