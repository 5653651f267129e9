"""Libraries wrap models and optimizers, call back into the user's code, and update parameters by themselves."""

import functools
import importlib
import sys

import pytest
import torch
from snapshots import assert_reads, message_of
from support import failing, leaf, mlp, the_finding
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import ActivationWrapper

LIBRARY = """
import torch

class Trainer:
    def __init__(self, parameters):
        self._optimizers = [torch.optim.SGD(parameters, lr=0.1)]

    def step(self):
        self._optimizers[0].step()

class Handle(torch.optim.Optimizer):
    def __init__(self, optimizer):
        self._optimizer = optimizer

    def step(self):
        self._optimizer.step()

class Precision(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, *args, **kwargs):
        return self.module(*args, **kwargs)

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.act = torch.nn.ReLU(inplace=True)

    def forward(self, x, *args):
        return self.act(x)

def call(function):
    return function()

def descend(parameters):
    with torch.no_grad():
        torch._foreach_add_(parameters, 0.1)
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """An installed package."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "trainers.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("trainers")
    del sys.modules["trainers"]


def test_a_wrapped_model_goes_by_its_wrappers_name():
    class Passing(ActivationWrapper):
        def forward(self, x):
            return self._checkpoint_wrapped_module(x)  # <- consumer

    decoder = Passing(mlp())
    with failing() as run:
        loss = decoder(leaf(2, 3)).sum()
        decoder[2].weight.detach().zero_()  # <- mutation
        loss.backward()
    finding = the_finding(run)
    assert (finding["tensor"]["label"], finding["consumer"]["module"]) == ("decoder.2.weight", "decoder.2")


def test_a_wrapper_did_not_do_the_work_of_the_users_layer(library):
    model = library.Precision(nn.Sequential(nn.Sigmoid(), nn.ReLU(inplace=True)))
    with failing() as run:
        model(leaf(3)).sum().backward()  # <- consumer # <- mutation
    assert the_finding(run)["mutation"]["site"]["library"] is None


def test_a_librarys_own_layer_keeps_its_line_within_a_wrapper(library):
    model = library.Precision(library.Block())
    with failing() as run:
        hidden = leaf(3).exp()  # <- consumer
        model(hidden).sum().backward()  # <- mutation
    assert the_finding(run)["mutation"]["site"]["library"]["code"] == "return self.act(x)"


def test_the_users_own_private_layer_stays_in_the_name():
    model = nn.Module()
    model._head = nn.Linear(3, 1)
    with failing() as run:
        loss = model._head(leaf(2, 3)).sum()  # <- consumer
        model._head.weight.detach().zero_()  # <- mutation
        loss.backward()
    assert the_finding(run)["tensor"]["label"] == "model._head.weight"


def test_a_wrapped_optimizer_goes_by_its_wrappers_name(library):
    model = mlp()
    dec_opt = library.Handle(torch.optim.SGD(model.parameters(), lr=0.1))
    with failing() as run:
        loss = model(leaf(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        dec_opt.step()  # <- mutation
        loss.backward()
    assert the_finding(run)["mutation"]["optimizer"] == "dec_opt"


def test_an_optimizer_that_a_library_keeps_goes_by_what_the_line_calls_it(library):
    model = mlp()
    trainer = library.Trainer(model.parameters())

    def update():
        d_opt = library.Handle(trainer._optimizers[0])
        d_opt.step()  # <- mutation

    with failing() as run:
        loss = model(leaf(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        update()
        loss.backward()
    assert the_finding(run)["mutation"]["optimizer"] == "d_opt"


class OwnOptimizer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self, closure):
        closure()


@pytest.mark.parametrize("kind", [torch.optim.Adam, OwnOptimizer])
def test_a_callbacks_write_during_a_step_is_not_the_steps(library, kind):
    model = mlp()
    optimizer = kind(model.parameters())

    def callback():
        loss = model(leaf(2, 3)).sum()  # <- consumer
        with torch.no_grad():
            model[2].weight.clamp_(-1, 1)  # <- mutation
        loss.backward()

    with failing() as run:
        optimizer.step(functools.partial(library.call, callback))
    mutation = the_finding(run)["mutation"]
    assert (mutation["op"], mutation["optimizer"]) == ("clamp_", None)


def test_a_librarys_own_optimizer_updates_a_parameter(library):
    model = mlp()
    with failing() as run:
        loss = model(leaf(2, 3)).sum()  # <- consumer
        library.descend(list(model.parameters()))  # <- mutation
        loss.backward()
    assert the_finding(run, kind="stale_parameter")["mutation"]["site"]["library"]
    assert_reads(
        message_of(run.report).excerpts[1].notes[0], """this call overwrites `model.2.weight` with its new value"""
    )
    assert_reads(
        message_of(run.report).advice[0],
        """\
Compute `loss` after the update, starting from the forward pass. Or move its `backward()` before the
update, and pass `inputs=` the parameters that `loss` should train.""",
    )
    assert len(message_of(run.report).advice) == 1
