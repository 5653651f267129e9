"""Causes that the blamed line does not show: a frozen weight, `max_norm`, a reset of the weights, an old sum."""

import pytest
import torch
import torch.nn.functional as F
from snapshots import assert_reads, message_of
from support import failing, leaf, mlp, the_finding
from torch import nn


def text_of(run):
    return " ".join(str(run.report).split())


def test_a_layer_overwrites_because_of_its_flag():
    model = nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True))
    with failing() as run:
        model(leaf(3)).sum().backward()
    assert_reads(
        message_of(run.report).excerpts[1].notes[0],
        """because of `inplace=True`, the ReLU overwrites the saved tensor in place""",
    )


def test_a_weight_that_is_frozen_after_its_step_is_a_parameter():
    model, scale = mlp(), leaf(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with failing() as run:
        output = model(torch.randn(2, 3))  # <- consumer
        output.sum().backward(retain_graph=True)
        optimizer.step()  # <- mutation
        model.requires_grad_(False)
        (output * scale).sum().backward()
    the_finding(run, kind="stale_parameter")


def test_a_plain_tensor_that_is_frozen_after_its_update_is_a_parameter():
    weight, x = leaf(3), leaf(3)
    with failing() as run:
        loss = (weight * x).sum()  # <- consumer
        weight.requires_grad_(False)
        weight -= 1  # <- mutation
        loss.backward()
    the_finding(run, kind="stale_parameter")


def test_a_weight_that_was_always_frozen_is_a_parameter():
    teacher = nn.Linear(3, 3).requires_grad_(False)
    with failing() as run:
        loss = teacher(leaf(2, 3)).sum()  # <- consumer
        teacher.weight.mul_(0.99)  # <- mutation
        loss.backward()
    the_finding(run, kind="stale_parameter")


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, rows: table(rows),
        lambda table, rows: F.embedding(rows, table.weight, max_norm=1.0),
        lambda table, rows: F.embedding_bag(rows, table.weight, max_norm=1.0),
    ],
)
def test_a_lookup_that_writes_is_put_down_to_max_norm(look_up):
    table = nn.Embedding(5, 3, max_norm=1.0)
    with failing() as run:
        scores = leaf(2, 3) @ table.weight.T
        (scores.sum() + look_up(table, torch.tensor([[0, 1]])).sum()).backward()
    assert_reads(
        message_of(run.report).excerpts[1].notes[0],
        """because `max_norm` is set, this lookup also rescales rows of `table.weight` in place""",
    )


def load(model, start):
    model.load_state_dict(start)  # <- mutation


def copy_each(model, start):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(start[name])  # <- mutation


@pytest.mark.parametrize("reset", [load, copy_each])
def test_after_a_reset_of_the_weights_the_advice_is_to_take_the_gradients_first(reset):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with failing() as run:
        losses = []
        for x in torch.randn(2, 2, 3):
            model(x).sum().backward()
            optimizer.step()
            losses += [model(row).sum() for row in x]  # <- consumer
            reset(model, start)
        sum(losses).backward()
    assert the_finding(run, kind="stale_parameter")["mutation"]["is_reset"]
    assert_reads(
        message_of(run.report).advice[0],
        """\
Take the gradients before the weights are replaced, with `torch.autograd.grad(loss, parameters)`.
For several losses, add up those gradients. Put each sum in its parameter's `.grad` before `step()`.
If `losses` is meant as a constant, just write `losses.detach()`.""",
    )


@pytest.mark.parametrize("updates_before", [0, 1])
def test_an_update_that_is_written_with_copy_is_no_reset(updates_before):
    with failing() as run:
        model = mlp()
        for number in range(updates_before + 1):
            loss = model(torch.randn(2, 3)).sum()  # <- consumer
            loss.backward(retain_graph=True)
            copy_each(model, {name: each - each.grad for name, each in model.named_parameters()})
            if number == updates_before:
                loss.backward()
    assert not the_finding(run, kind="stale_parameter")["mutation"]["is_reset"]


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3))

    def forward(self, x):
        energy = self.weight.square().sum()
        return x - energy


def carrier_of(run):
    (finding,) = run.report.to_dict()["findings"]
    return finding["carrier"]["name"]


def spoil(model):
    with torch.no_grad():
        model.weight += 1


def test_an_old_sum_is_not_named_after_a_layers_local():
    model = Centred()
    with failing() as run:
        total = 0
        for x in torch.randn(2, 3):
            total = total + model(x).mean()
        spoil(model)
        total.backward()
    assert carrier_of(run) == "total"


def test_an_old_loss_is_not_named_after_a_helpers_local():
    def penalty(model):
        squares = model.weight.square()
        return squares.sum()

    model = Centred()
    with failing() as run:
        loss = 2 * penalty(model)
        spoil(model)
        loss.backward()
    assert carrier_of(run) == "loss"


def test_an_old_loss_is_named_after_its_term():
    model = Centred()
    with failing() as run:
        centred = model(torch.randn(3))
        loss = centred.sum()
        spoil(model)
        loss.backward()
    assert carrier_of(run) == "centred"
