"""Tensors go by the names that the user gave them."""

import collections
import dataclasses

import pytest
import torch
from support import failing, leaf, mlp, the_finding
from torch import nn


def spoil(tensor):
    loss = (leaf(*tensor.shape) * tensor).sum()  # <- consumer
    tensor.detach().zero_()  # <- mutation
    loss.backward()


@dataclasses.dataclass(slots=True)
class Slotted:
    state: object


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda t: {"memory": [0, t]}, "holder['memory'][1]"),
        (lambda t: collections.deque([t]), "holder[0]"),
        (Slotted, "holder.state"),
        (lambda t: Pair(0, t), "holder.second"),
    ],
)
def test_containers(wrap, path):
    tensors = iter([torch.ones(3)] * 2)
    holder = wrap(next(tensors))  # noqa: F841
    with failing() as run:
        spoil(next(tensors))
    assert path in the_finding(run)["tensor"]["names"]


def test_every_path_is_listed_shortest_first():
    encoder = mlp()
    model = nn.ModuleDict({"encoder": encoder})  # noqa: F841
    with failing() as run:
        spoil(encoder[0].weight.T)
    tensor = the_finding(run)["tensor"]
    assert tensor["names"] == ["tensor", "encoder.0.weight", "model.encoder.0.weight"]
    assert (tensor["label"], tensor["shape"], tensor["saved_view"]) == ("encoder.0.weight", [4, 3], "transpose")


def test_no_code_of_the_users_runs():
    ran = []

    class Touchy(dict):
        loaded = property(lambda self: ran.append("property"))
        __class__ = property(lambda self: ran.append("class"))
        __getattr__ = __iter__ = __len__ = __repr__ = __bool__ = items = lambda self, *_: ran.append("method")
        __eq__ = __hash__ = None

    touchy = Touchy(weights=torch.ones(3))
    with failing() as run:
        spoil(dict.__getitem__(touchy, "weights"))
    assert "touchy['weights']" in the_finding(run)["tensor"]["names"]
    assert ran == []


def test_the_slice_that_was_hit_and_the_one_that_was_saved():
    with failing() as run:
        grid = torch.ones(4, 5)
        loss = (leaf(2, 5) * grid[1:3]).sum()  # <- consumer
        grid.T[2].zero_()  # <- mutation
        loss.backward()
    finding = the_finding(run)
    assert (finding["tensor"]["saved_region"], finding["mutation"]["region"]) == ("[1:3]", "[:, 2]")
    assert not finding["mutation"]["disjoint"]


def test_the_exact_expression_is_underlined_after_wide_characters():
    with failing() as run:
        größe = ("é", leaf(3).exp())[1]  # <- consumer
        größe += 1  # <- mutation
        größe.sum().backward()
    site = the_finding(run)["consumer"]["site"]
    assert site["code"][slice(*site["underline"])] == "leaf(3).exp()"


def test_a_large_data_set_does_not_use_up_the_search():
    records = [{"tokens": [[number] for number in range(50)]} for _ in range(2_000)]
    trainer = {"records": records, "model": nn.Sequential(nn.Sequential(nn.Sequential(nn.Linear(3, 3))))}
    with failing() as run:
        loss = trainer["model"](leaf(2, 3)).sum()  # <- consumer
        trainer["model"][0][0][0].weight.detach().zero_()  # <- mutation
        loss.backward()
    assert the_finding(run)["tensor"]["names"] == ["trainer['model'].0.0.0.weight"]
