"""`--keep-going` gives each backward the values that its forward saved."""

import pytest
import torch
from support import assert_clean, leaf, the_finding

from inplace_magic import check


def test_keep_going_leaves_noise_that_an_op_saves_before_it_draws_it():
    weight = torch.full((4,), -1.0, requires_grad=True)
    with check(keep_going=True):
        result = torch.nn.RReLU()(weight)
        result.sum().backward()
    assert torch.equal(weight.grad, -result.detach())


def test_keep_going_knows_a_silently_stale_weight_for_a_parameter():
    layer = torch.nn.Linear(3, 1)
    with check(keep_going=True) as run:
        loss = layer(leaf(2, 3)).sum()  # <- consumer
        layer.weight.data.mul_(2)  # <- mutation
        loss.backward()
    the_finding(run, "silent", "stale_parameter")


class Coupling(torch.autograd.Function):
    """A reversible block. All blocks share one pair of rows, which each backward restores for the block before."""

    @staticmethod
    def forward(ctx, rows, side):
        ctx.side = side
        rows.data[side] += rows.data[1 - side].sin()
        result = rows.detach()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, gradient):
        rows, side, gradient = ctx.saved_tensors[0].data, ctx.side, gradient.clone()
        rows[side] -= rows[1 - side].sin()
        gradient[1 - side] += gradient[side] * rows[1 - side].cos()
        return gradient, None


@pytest.mark.parametrize("keep_going", [False, True])
@pytest.mark.parametrize("width", [3, 20_000])
def test_a_reversible_network_is_correct(width, keep_going):
    def gradient(x):
        rows = x * 1
        for block in range(6):
            rows = Coupling.apply(rows, block % 2)
        return torch.autograd.grad(rows.sum(), x)[0]

    x = leaf(2, width)
    with check(keep_going=keep_going) as run:
        checked = gradient(x)
    assert_clean(run)
    assert torch.equal(checked, gradient(x))
