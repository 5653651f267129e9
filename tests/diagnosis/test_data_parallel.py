"""A model that runs as replicas on two devices is diagnosed as it is on one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_clean, assert_marked, failing, findings, the_finding
from torch import nn
from torch._utils import ExceptionWrapper

import inplace_magic

BROKEN_VIEW = "has been modified inplace"


class Broadcast(torch.autograd.Function):
    """As on GPUs, the first device gets the tensors themselves, and the second gets copies."""

    @staticmethod
    def forward(ctx, *tensors):
        return (*tensors, *(tensor.clone() for tensor in tensors))

    @staticmethod
    def backward(ctx, *gradients):
        half = len(gradients) // 2
        return tuple(map(torch.add, gradients[:half], gradients[half:]))


class OnTwoThreads(nn.Module):
    """The steps of `nn.DataParallel`, whose own broadcast refuses the CPU."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        parameters = list(self.module.parameters())
        copies = iter(Broadcast.apply(*parameters))
        replicas = [replica_of(self.module, {each: next(copies) for each in parameters}) for _ in range(2)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(run_replica, replicas, x.chunk(2)))
        for result in results:
            if isinstance(result, ExceptionWrapper):
                result.reraise()
        return torch.cat(results)


def replica_of(module, copies):
    replica = module._replicate_for_data_parallel()
    for name, child in module.named_children():
        setattr(replica, name, replica_of(child, copies))
    for name, parameter in module.named_parameters(recurse=False):
        setattr(replica, name, copies[parameter])
    return replica


def run_replica(replica, x):
    try:
        return replica(x)
    except RuntimeError:
        return ExceptionWrapper(where="in replica 0 on device 0")


class Net(nn.Module):
    def __init__(self, inplace=False):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.ReLU(inplace))
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.body(x))  # <- consumer, mutation


@pytest.fixture(params=["cpu", "cuda"])
def replicated(request):
    """Wraps a model, and gives a batch for it."""
    if request.param == "cpu":
        return lambda model: (OnTwoThreads(model), torch.randn(8, 3))
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return lambda model: (nn.DataParallel(model.cuda(), device_ids=[0, 1]), torch.randn(8, 3, device="cuda"))


def test_a_stale_parameter(replicated):
    model, x = replicated(Net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with failing(BROKEN_VIEW) as run:
        out = model(x)
        out.sum().backward(retain_graph=True)
        optimizer.step()  # <- mutation
        out.square().sum().backward()
    finding = the_finding(run, kind="stale_parameter")
    assert finding["tensor"]["label"] == "model.module.head.weight"
    assert finding["consumer"]["module"] == "model.module.head"
    assert finding["carrier"]["name"] == "out"
    assert finding["tensor"]["current_version"] == finding["tensor"]["saved_version"] + 1


def test_the_layers_of_replicas_have_the_models_names(replicated):
    model, x = replicated(Net(inplace=True))
    with failing() as run:
        model(x).sum().backward()
    finding = the_finding(run, kind="activation")
    assert finding["consumer"]["module"] == "model.module.body.1"
    assert finding["mutation"]["module"] == "model.module.body.2"


def test_a_write_to_a_parameter_in_a_replica(replicated):
    class Clipped(nn.Linear):
        def forward(self, x):
            self.weight.clamp_(-1, 1)  # <- mutation
            return super().forward(x)

    model, x = replicated(Clipped(3, 1))
    with failing("in replica") as run:
        model(x)
    (finding,) = findings(run, "related")
    assert finding["kind"] == "leaf_inplace"
    assert_marked(finding, "mutation")


def test_correct_training(replicated):
    model, x = replicated(Net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with inplace_magic.check() as run:
        for _ in range(2):
            model(x).sum().backward()
            optimizer.step()
    assert_clean(run)
