"""`--keep-going` gives each backward the values that its forward saved."""

import torch
from support import leaf, the_finding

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
